"""The subcommands that the `tenon` program hands to this package, as `tenon-language`."""

import argparse
import io
import os
import signal
import sys
from pathlib import Path
from typing import Any

from tenon._core import Error
from tenon.language._load import load, locate
from tenon.language._model import LanguageModel
from tenon.language._terminal import progress, say

_Options = dict[str, tuple[type, str]]
_MODEL_OPTIONS: _Options = {
    "precision": (str, "model; or bf16, int8 or int4 for the operands of products"),
    "kv_cache": (str, "the type of the keys and values: f16, int8 or f32"),
    "threads": (int, "default: the CPUs that this process may use"),
    "context": (int, "the most tokens of a prompt and its answer. Default: the model's"),
    "cache_bytes": (int, "the most memory for keys and values. Default: half of what is free"),
}
_QUEUE_OPTIONS: _Options = {
    "max_running": (int, "the most requests in a batch. Default: 32"),
    "max_waiting": (int, "the most requests that wait, before 429. Default: 256"),
}
_SAMPLING_OPTIONS: _Options = {
    "max_tokens": (int, "the longest answer. Default: to the end of the context"),
    "temperature": (float, "0 takes the likeliest token. Default: the model's, or 0"),
    "top_k": (int, "sample among this many tokens"),
    "top_p": (float, "sample among the likeliest tokens that have this much probability"),
    "repetition_penalty": (float, "above 1, tokens that have appeared are less likely"),
    "seed": (int, "default: a random one"),
}
_INTERRUPTED = 128 + signal.SIGINT


def _given(arguments: argparse.Namespace, options: _Options) -> dict[str, Any]:
    return {name: value for name in options if (value := getattr(arguments, name)) is not None}


def _load(arguments: argparse.Namespace, options: _Options) -> Any:
    path = locate(arguments.model)
    settings = _given(arguments, options)
    if arguments.no_cache and path.suffix != ".tenon":
        settings["cache"] = False
    with progress("loading the model, which is compiled the first time"):
        return load(path, **settings)


def _chat(arguments: argparse.Namespace) -> None:
    from tenon.language._chat import Conversation, chat

    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    model = _load(arguments, _MODEL_OPTIONS)
    if not isinstance(model, LanguageModel):
        raise Error(f"{arguments.model} is an encoder, which `tenon serve` can serve")
    with model:
        sampling = _given(arguments, _SAMPLING_OPTIONS)
        chat(Conversation(model, arguments.system, sampling), arguments.message)


def _serve(arguments: argparse.Namespace) -> None:
    try:
        from tenon.language import server
    except ModuleNotFoundError as error:
        raise Error(
            f"`tenon serve` needs the package's extra `serve` ({error}):"
            " pip install fastapi uvicorn prometheus_client"
        ) from None
    key = arguments.api_key or os.environ.get("TENON_API_KEY") or None
    # A path would tell every client about this machine.
    path = Path(os.path.abspath(arguments.model))  # noqa: PTH100
    name = arguments.name or (path.name if os.path.exists(path) else arguments.model)  # noqa: PTH110
    settings = server.Settings(name, key, arguments.max_body_bytes, (arguments.model,))
    with server.bind(arguments.host, arguments.port, has_key=key is not None) as socket:
        server.run(_load(arguments, _MODEL_OPTIONS | _QUEUE_OPTIONS), settings, socket)


def _add_command(commands: Any, name: str, summary: str, example: str, options: _Options) -> Any:
    parser = commands.add_parser(
        name,
        description=summary,
        epilog=f"Example:\n  tenon {name} HuggingFaceTB/SmolLM2-135M-Instruct{example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    forms = "OWNER/NAME on the hub, with :Q8_0 to pick a GGUF file; a folder; a .gguf or a .tenon"
    parser.add_argument("model", metavar="MODEL", help=forms)
    for option, (kind, text) in (_MODEL_OPTIONS | options).items():
        metavar = {str: "NAME", int: "N", float: "X"}[kind]
        parser.add_argument("--" + option.replace("_", "-"), type=kind, help=text, metavar=metavar)
    parser.add_argument("--no-cache", action="store_true", help="do not use the compile cache")
    return parser


def _parsers() -> dict[str, argparse.ArgumentParser]:
    commands = argparse.ArgumentParser(prog="tenon").add_subparsers()
    chat = _add_command(commands, "chat", "Talk to a language model", "", _SAMPLING_OPTIONS)
    chat.add_argument(
        "message",
        metavar="MESSAGE",
        nargs="?",
        help="answer only this, or for - all of standard input. Default: each line is a message",
    )
    chat.add_argument("--system", metavar="TEXT", help="the system message")
    chat.set_defaults(run=_chat)

    summary = "Serve a language model or an encoder with OpenAI's API"
    serve = _add_command(commands, "serve", summary, " --port 8000", _QUEUE_OPTIONS)
    serve.add_argument("--host", default="127.0.0.1", help="any but a loopback needs an API key")
    serve.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    serve.add_argument("--api-key", metavar="KEY", help="default: $TENON_API_KEY, which is safer")
    serve.add_argument("--name", help="the model's name in requests")
    serve.add_argument(
        "--max-body-bytes", type=int, default=4 << 20, metavar="N", help="default: 4 MiB"
    )
    serve.set_defaults(run=_serve)

    fetch = commands.add_parser("fetch", description="Print a model's path, for `tenon compile`")
    fetch.add_argument("model", metavar="MODEL")
    fetch.set_defaults(run=lambda arguments: print(locate(arguments.model), end=""))
    return dict(commands.choices)


def main() -> int:
    parsers = _parsers()
    if len(sys.argv) < 2 or sys.argv[1] not in parsers:
        say("this program is a part of `tenon chat` and `tenon serve`")
        return 2
    # A subparser alone lets options come between MODEL and MESSAGE.
    arguments = parsers[sys.argv[1]].parse_intermixed_args(sys.argv[2:])
    try:
        arguments.run(arguments)
    except Error as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
