"""The process that renders a chat template. It reads and writes one line of JSON at a time.

Jinja's sandbox keeps a template from Python's internals, but not from looping for ever or filling
the memory. The kernel's limits on this process do that. It imports nothing of Tenon's.
"""

import json
import resource
import signal
import sys
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

CPU_SECONDS = 3
MEMORY_BYTES = 512 << 20
# What a template may add to the messages, in characters.
OWN_TEXT = 1 << 20


class GenerationBlock(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter would escape the text for HTML."""
    if unknown := layout.keys() - {"indent", "separators", "sort_keys"}:
        raise TemplateError(f"tojson has no option {min(unknown)}")
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


@cache
def compiled(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationBlock, loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    return environment.from_string(source)


def answer(request: str) -> dict[str, str]:
    try:
        source, variables = json.loads(request)
        text = compiled(source).render(variables)
    except MemoryError:
        return {"error": "it needs too much memory"}
    except Exception as error:
        return {"error": str(error)[:1000]}
    if len(text) > 4 * len(request) + OWN_TEXT:
        return {"error": "it makes too much text"}
    return {"text": text}


def main() -> None:
    inherited, _ = resource.getrlimit(resource.RLIMIT_AS)
    if inherited == resource.RLIM_INFINITY or inherited > MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    for request in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal ends the process
        print(json.dumps(answer(request)), flush=True)


if __name__ == "__main__":
    main()
