"""What a model says about its text, in one form whether it came from a folder or a GGUF file."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tenon._core import Error

Json = dict[str, Any]
_NAMED_TOKENS = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def _no_tokenizer() -> Json:
    raise Error("this model has no tokenizer, so it takes only token numbers")


@dataclass
class Description:
    # As in a tokenizer.json. It is made only for text, so that a model whose tokenizer is refused
    # still takes token numbers.
    make_tokenizer: Callable[[], Json] = _no_tokenizer
    # The bytes that each token adds to an answer. A special token adds none.
    pieces: list[bytes] = field(default_factory=list)
    # Whether a space at the start of a text only marks the start of a word.
    has_leading_space: bool = False
    end_tokens: list[int] = field(default_factory=list)
    chat_template: str | None = None
    # "bos_token" and the like, for the template.
    named_tokens: dict[str, str] = field(default_factory=dict)
    # The options of generation that the model's author recommends.
    sampling: Json = field(default_factory=dict)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """A model's files are untrusted, so any value in them may be missing or of the wrong type."""
    try:
        yield
    except Error:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise Error(f"{what} is malformed: {type(error).__name__}: {error}") from None


def parsed(files: Mapping[str, str], name: str) -> Json:
    with reading(name):
        return {**json.loads(files.get(name, "{}"))}


def added_token(number: int, content: str, **flags: bool) -> Json:
    return {"id": number, "content": content} | dict.fromkeys(_TOKEN_FLAGS, False) | flags


def _byte_alphabet() -> dict[int, int]:
    """Byte-level BPE writes a visible byte as itself, and numbers the others from U+0100."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    alphabet = {byte: 0xFFFD if byte in hidden else byte for byte in range(0x100)}
    return alphabet | {0x100 + index: byte for index, byte in enumerate(hidden)}


def byte_level_pieces(tokens: list[str]) -> list[bytes]:
    alphabet = _byte_alphabet()
    pieces = []
    for token in tokens:
        try:
            pieces.append(token.translate(alphabet).encode("latin-1"))
        except UnicodeEncodeError:  # an added token, which is written as it is
            pieces.append(token.encode())
    return pieces


def fallback_pieces(tokens: list[str]) -> list[bytes]:
    single_bytes = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(0x100)}
    return [single_bytes.get(token) or token.encode() for token in tokens]


def _decoded(tokens: list[str], decoder: Json | None) -> tuple[list[bytes], bool]:
    """Each token's bytes, and whether the decoder drops a space at the start of the text."""
    steps = decoder.get("decoders", [decoder]) if decoder else [{"type": "WordPiece"}]
    to_bytes: Callable[[list[str]], list[bytes]] | None = None
    has_leading_space = False
    for step in steps:
        match step:
            case {"type": "ByteLevel"}:
                to_bytes = byte_level_pieces
            case {"type": "ByteFallback"}:
                to_bytes = fallback_pieces
            case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                tokens = [token.replace(old, new) for token in tokens]
            case {"type": "Metaspace", "replacement": old}:
                tokens = [token.replace(old, " ") for token in tokens]
                has_leading_space = step.get("prepend_scheme") != "never"
            case {"type": "Strip", "content": " ", "start": 0 | 1 as start, "stop": 0}:
                has_leading_space = start == 1
            case {"type": "WordPiece"}:
                glue = step.get("prefix")
                tokens = [
                    token.removeprefix(glue) if glue and token.startswith(glue) else " " + token
                    for token in tokens
                ]
                has_leading_space = True
            case {"type": "Fuse"}:
                pass
            case _:
                raise Error(f"tokenizer.json: the decoder {json.dumps(step)} is not supported")
    return to_bytes(tokens) if to_bytes else [token.encode() for token in tokens], has_leading_space


def _numbers_by_token(tokenizer: Json) -> dict[str, int]:
    vocabulary = tokenizer["model"]["vocab"]
    if isinstance(vocabulary, list):  # Unigram's pairs of a token and its score
        vocabulary = {token: number for number, (token, _) in enumerate(vocabulary)}
    return {**vocabulary, **{token["content"]: token["id"] for token in tokenizer["added_tokens"]}}


def _tokens_in_order(numbers: dict[str, int]) -> list[str]:
    count = max(numbers.values(), default=-1) + 1
    if count > len(numbers) + (1 << 20) or min(numbers.values(), default=0) < 0:
        raise Error("tokenizer.json: the numbers of its tokens are out of range")
    tokens = [""] * count
    for token, number in numbers.items():
        tokens[number] = token
    return tokens


def _content_of(token: str | Json) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _add_configured_tokens(tokenizer: Json, config: Json, named: dict[str, str]) -> None:
    """tokenizer_config.json may add tokens to tokenizer.json, and make others special."""
    added = {token["content"]: token for token in tokenizer.get("added_tokens") or []}
    for number, token in (config.get("added_tokens_decoder") or {}).items():
        flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
        added.setdefault(token["content"], added_token(int(number), token["content"], **flags))
    tokenizer["added_tokens"] = list(added.values())
    extra = config.get("additional_special_tokens") or config.get("extra_special_tokens") or []
    extra = extra.values() if isinstance(extra, dict) else extra
    numbers = _numbers_by_token(tokenizer)
    for name in numbers.keys() & {*named.values(), *map(_content_of, extra)}:
        added.setdefault(name, added_token(numbers[name], name))["special"] = True
    tokenizer["added_tokens"] = sorted(added.values(), key=lambda token: token["id"])


def _chat_template(files: Mapping[str, str], config: Json) -> str | None:
    template = (
        files.get("chat_template.jinja")
        or config.get("chat_template")
        or parsed(files, "chat_template.json").get("chat_template")
    )
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return str(template) if template else None


def _sampling(generation: Json) -> Json:
    defaults = {"repetition_penalty": 1}
    if generation.get("do_sample"):
        defaults |= {"temperature": 1, "top_k": 50, "top_p": 1}
    return defaults | {key: generation[key] for key in defaults if generation.get(key) is not None}


def describe_files(files: Mapping[str, str]) -> Description:
    """From the contents of a Hugging Face folder's files, by name."""
    generation = parsed(files, "generation_config.json")
    config = parsed(files, "special_tokens_map.json") | parsed(files, "tokenizer_config.json")
    description = Description(sampling=_sampling(generation))
    with reading("eos_token_id"):
        for settings in (generation, parsed(files, "config.json")):
            ends: Any = settings.get("eos_token_id")
            if ends is not None:
                description.end_tokens += map(int, ends if isinstance(ends, list) else [ends])
    with reading("tokenizer_config.json"):
        named = {key: _content_of(config[key]) for key in _NAMED_TOKENS if config.get(key)}
        description.named_tokens = named
        description.chat_template = _chat_template(files, config)
    if "tokenizer.json" not in files:
        return description

    # Its own padding and truncation are left from training.
    tokenizer = parsed(files, "tokenizer.json")
    tokenizer.update(padding=None, truncation=None)
    description.make_tokenizer = lambda: tokenizer
    with reading("tokenizer.json"):
        _add_configured_tokens(tokenizer, config, named)
        numbers = _numbers_by_token(tokenizer)
        description.pieces, description.has_leading_space = _decoded(
            _tokens_in_order(numbers), tokenizer.get("decoder")
        )
        for token in tokenizer["added_tokens"]:
            if token["special"]:
                description.pieces[token["id"]] = b""
    if named.get("eos_token") in numbers:
        description.end_tokens.append(numbers[named["eos_token"]])
    return description
