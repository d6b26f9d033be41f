"""A decoder with its text. All that happens for each token is in the C++ engine."""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar, overload

from tenon import _core
from tenon._core import Error, QueueFull
from tenon._model import Model
from tenon.language._prompts import Array, Prompt, is_one_prompt, tokens_of
from tenon.language._results import Completion, Stream, completion_of
from tenon.language._text import Messages, Text

_Options = TypeVar("_Options")


def option_names(options: object) -> list[str]:
    return [name for name in dir(options) if not name.startswith("_")]


def _filled(options: _Options, given: Mapping[str, Any]) -> _Options:
    for name, value in given.items():
        if name.startswith("_") or not hasattr(options, name):
            known = ", ".join(option_names(options))
            raise Error(f"unknown option {name}; the options are: {known}")
        try:
            if value is not None:
                setattr(options, name, value)
        except TypeError:
            raise Error(f"option {name} cannot be {value!r:.80}") from None
    return options


def _generation_options(given: Mapping[str, Any]) -> _core.GenerationOptions:
    options = _core.GenerationOptions()
    if all(given.get(name) is None for name in ("top_k", "top_p", "seed")):
        options.temperature = 0
    stop = given.get("stop")
    return _filled(options, {**given, "stop": [stop] if isinstance(stop, str) else stop})


class LanguageModel:
    """Requests from any number of threads share its batches. docs/language.md has the options."""

    def __init__(self, compiled: Model, **options: Any) -> None:
        self.compiled = compiled
        self._text = Text.of_metadata(compiled.metadata)
        self._options = _filled(_core.EngineOptions(), options)
        (logits,) = [output for output in compiled.outputs if output.name == "logits"]
        size = int(logits.shape[-1])
        description = self._text.description
        ends = sorted({token for token in description.end_tokens if 0 <= token < size})
        self._engine = _core.Engine(compiled._model, description.pieces[:size], ends, self._options)

    @property
    def context(self) -> int:
        """The most tokens of a prompt and its answer together."""
        return self._engine.context()

    @property
    def vocabulary_size(self) -> int:
        return self._engine.vocabulary_size()

    @property
    def max_requests(self) -> int:
        """The most that may be running or waiting. One more raises `QueueFull`."""
        return self._options.max_running + self._options.max_waiting

    @property
    def chat_template(self) -> str | None:
        return self._text.description.chat_template

    @property
    def recommended_options(self) -> dict[str, Any]:
        """The sampling that the model's generation_config.json asks for."""
        return dict(self._text.description.sampling)

    def encode(self, prompt: Prompt) -> list[int]:
        """The tokens that `generate` makes of this prompt."""
        return tokens_of(prompt, self._text, self.vocabulary_size)

    def encode_chat(self, messages: Messages, **variables: Any) -> list[int]:
        """The tokens that `chat` makes of these messages. The keywords go to the template."""
        return self._text.encode_chat(messages, variables)

    def decode(self, tokens: Sequence[int] | Array) -> str:
        """Their text, without special tokens."""
        return self._text.decode(self.encode(tokens) if len(tokens) else [])

    @overload
    def generate(self, prompts: str | Sequence[int], **options: Any) -> Completion: ...
    @overload
    def generate(self, prompts: Sequence[Prompt], **options: Any) -> list[Completion]: ...
    @overload
    def generate(self, prompts: Array, **options: Any) -> Any: ...
    def generate(self, prompts: Any, **options: Any) -> Completion | list[Completion]:
        """Continues a list of prompts together, or one alone."""
        settings = _generation_options(options)
        if is_one_prompt(prompts):
            return self._complete([self.encode(prompts)], settings)[0]
        return self._complete([self.encode(prompt) for prompt in prompts], settings)

    def stream(self, prompt: Prompt, **options: Any) -> Stream:
        """An iterator with a `Piece` for each token."""
        return Stream(self._submit(self.encode(prompt), options))

    @overload
    def chat(
        self, messages: Messages, *, stream: Literal[False] = False, **options: Any
    ) -> Completion: ...
    @overload
    def chat(self, messages: Messages, *, stream: Literal[True], **options: Any) -> Stream: ...
    def chat(
        self,
        messages: Messages,
        *,
        stream: bool = False,
        template_variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Completion | Stream:
        """The assistant's next message, after dicts with a "role" and a "content"."""
        prompt = self._text.encode_chat(messages, template_variables or {})
        options = self._chat_options() | options
        return self.stream(prompt, **options) if stream else self.generate(prompt, **options)

    def logits(self, tokens: Prompt) -> Array:
        """f32[len(tokens), vocabulary]"""
        return self._engine.logits(self.encode(tokens))

    def statistics(self) -> dict[str, int]:
        """The requests and the pages of the cache now, and the tokens so far."""
        return self._engine.statistics()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .tenon file, which holds the tokenizer and the chat template too."""
        self.compiled.save(path)

    def close(self) -> None:
        """Cancels every request, and frees the cache."""
        self._engine.close()
        self._text.close()

    def __enter__(self) -> "LanguageModel":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _chat_options(self) -> dict[str, Any]:
        """A message is a text of its own, whereas a completion continues its prompt."""
        return {"drop_leading_space": self._text.description.has_leading_space}

    def _submit(self, prompt: list[int], options: Mapping[str, Any]) -> _core.Generation:
        return self._engine.submit(prompt, _generation_options(options))

    def _complete(
        self, prompts: list[list[int]], options: _core.GenerationOptions
    ) -> list[Completion]:
        results: list[Completion] = []
        started: deque[_core.Generation] = deque()
        try:
            while len(results) < len(prompts):
                try:
                    for index in range(len(results) + len(started), len(prompts)):
                        started.append(self._engine.submit(prompts[index], options))
                except QueueFull:
                    if not started:  # otherwise one of our own makes room
                        raise
                results.append(completion_of(started[0].wait_for_all()))
                started.popleft()
        finally:
            for generation in started:
                generation.cancel()
        return results
