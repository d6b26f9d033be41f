"""Turns text and conversations into tokens."""

import json
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from tenon._core import Error
from tenon.language._description import Description, Json, describe_files, parsed, reading
from tenon.language._gguf import describe_gguf
from tenon.language._special_tokens import SpecialTokens
from tenon.language._template import ChatTemplate

Messages = Sequence[Mapping[str, Any]]
_METADATA_KEY = "language.text"


def _built(definition: Json) -> Any:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(json.dumps(definition))
        # From version 1 on, a Tokenizer is only the definition.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # the library raises Exception itself
        raise Error(f"cannot build the model's tokenizer: {error}") from None


def _encoded(tokenizer: Any, text: str, add_special_tokens: bool) -> list[int]:
    try:
        # Unlike `encode`, this lets other threads run in every version.
        return list(tokenizer.encode_batch([text], add_special_tokens=add_special_tokens)[0].ids)
    except Exception as error:
        raise Error(f"cannot tokenise the text: {error}") from None


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise Error(f"expected text, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"the text has a lone surrogate at character {error.start}") from None
    return text


def _joined_parts(parts: Sequence[Any]) -> str:
    texts = []
    for part in parts:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": str(kind)} if kind != "text":
                raise Error(f'content of the type "{kind[:40]}" is not supported, only "text"')
            case _:
                raise Error('each part of a content must be {"type": "text", "text": ...}')
    return "".join(texts)


def _plain_message(message: object) -> Json:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise Error('each message must be a dict with a "role" and a "content"')
    plain = {key: value for key, value in message.items() if value is not None}
    if isinstance(plain.get("content"), list | tuple):
        plain["content"] = _joined_parts(plain["content"])
    if not isinstance(plain.get("content", "" if plain.get("tool_calls") else None), str):
        raise Error('the "content" of a message must be text, or a list of parts')
    return plain


def _masked(value: Any, specials: SpecialTokens) -> Any:
    if isinstance(value, str):
        return specials.mask(_checked(value))
    if isinstance(value, Mapping):
        return {specials.mask(_checked(key)): _masked(value[key], specials) for key in value}
    if isinstance(value, list | tuple):
        return [_masked(item, specials) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    raise Error(f"a message holds only what JSON can, not {type(value).__name__}")


class Text:
    """Any thread may use it. The tokenizer is built when it is first needed."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self._building = threading.Lock()  # held to read the cached properties
        source = description.chat_template
        self._template = None if source is None else ChatTemplate(source)

    @staticmethod
    def of_metadata(metadata: Mapping[str, str]) -> "Text":
        stored = parsed(metadata, _METADATA_KEY)
        if "gguf" in stored:
            return Text(describe_gguf(stored["gguf"]))
        return Text(describe_files(stored.get("files", {})))

    @cached_property
    def _definition(self) -> Json:
        return self.description.make_tokenizer()

    @cached_property
    def _tokenizer(self) -> Any:
        return _built(self._definition)

    @cached_property
    def _special_tokens(self) -> SpecialTokens:
        with reading("the tokenizer"):
            return SpecialTokens(self._definition)

    @cached_property
    def _tokenizer_of_aliases(self) -> Any:
        return _built(self._special_tokens.tokenizer_of_aliases())

    def encode(self, text: str) -> list[int]:
        """With the tokens that the model wants around a text. Special names are special here."""
        with self._building:
            tokenizer = self._tokenizer
        tokens = _encoded(tokenizer, _checked(text), add_special_tokens=True)
        bos = self.description.named_tokens.get("bos_token")
        if bos and text.startswith(bos):
            own = _encoded(tokenizer, text, add_special_tokens=False)
            if tokens[: len(own) + 1] == own[:1] + own:
                return tokens[1:]
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        pieces = self.description.pieces
        text = b"".join(pieces[token] for token in tokens if 0 <= token < len(pieces))
        start = b" " if self.description.has_leading_space else b""
        return text.removeprefix(start).decode(errors="replace")

    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        """The prompt for the assistant's next message. `variables` are for the template."""
        if self._template is None:
            raise Error("this model has no chat template, so it can only continue a text")
        if not isinstance(messages, list | tuple) or not messages:
            raise Error("the messages must be a list of at least one")
        self._template.start()
        with self._building:
            tokenizer, specials = self._tokenizer, self._special_tokens
        try:
            given = _masked(
                {**variables, "messages": list(map(_plain_message, messages))}, specials
            )
        except RecursionError:
            raise Error("the messages are nested too deeply") from None
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        text = self._template.render(defaults | given | self.description.named_tokens)
        if specials.has_masks(text):
            text = specials.with_aliases(text)
            with self._building:
                tokenizer = self._tokenizer_of_aliases
        return _encoded(tokenizer, text, add_special_tokens=False)

    def close(self) -> None:
        if self._template is not None:
            self._template.close()
