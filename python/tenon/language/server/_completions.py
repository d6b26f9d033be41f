"""The choices of one request, and OpenAI's forms of them."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable

from tenon import _core
from tenon.language._description import Json
from tenon.language._model import LanguageModel
from tenon.language.server._errors import ApiError
from tenon.language.server._requests import ChatBody, GenerationBody

_Arrival = tuple[int, _core.GenerationEvent]


class Choices:
    """Submits them all or none. `close` gives up those that have not finished."""

    def __init__(
        self,
        model: LanguageModel,
        name: str,
        body: GenerationBody,
        prompts: list[list[int]],
        on_first_token: Callable[[float], None],
    ) -> None:
        self._body = body
        self._is_chat = isinstance(body, ChatBody)
        identity = ("chatcmpl-" if self._is_chat else "cmpl-") + secrets.token_hex(12)
        self._head = {"id": identity, "created": int(time.time()), "model": name}
        self._start, self._on_first_token = time.monotonic(), on_first_token
        self._loop = asyncio.get_running_loop()
        self._arrivals: list[_Arrival] = []
        self._has_arrivals = asyncio.Event()
        self._open: dict[int, _core.Generation] = {}
        self._last_events: dict[int, _core.GenerationEvent] = {}
        self._count = len(prompts) * body.n
        extra = model._chat_options() if self._is_chat else {}
        try:
            for index in range(self._count):
                prompt, choice = divmod(index, body.n)
                generation = model._submit(prompts[prompt], body.options(choice) | extra)
                self._loop.add_reader(generation.fileno(), self._take, index)
                self._open[index] = generation
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for index in list(self._open):
            self._release(index)

    async def whole(self) -> Json:
        texts: list[list[str]] = [[] for _ in range(self._count)]
        while arrivals := await self._next_arrivals():
            for index, event in arrivals:
                texts[index].append(event.text)
        choices = []
        for index, pieces in enumerate(texts):
            text = "".join(pieces)
            message = {"role": "assistant", "content": text, "refusal": None}
            content = {"message": message} if self._is_chat else {"text": text}
            choices.append(_choice(index, content, self._last_events[index].finish))
        kind = "chat.completion" if self._is_chat else "text_completion"
        return self._head | {"object": kind, "choices": choices, "usage": self._usage()}

    async def events(self) -> AsyncIterator[str]:
        """Those of a stream. All that have arrived go out in one write."""
        if self._is_chat:
            opening = {"delta": {"role": "assistant", "content": ""}}
            yield "".join(self._chunk([_choice(i, opening, None)]) for i in range(self._count))
        try:
            while arrivals := await self._next_arrivals():
                if chunks := "".join(self._chunks_of(*arrival) for arrival in arrivals):
                    yield chunks
        except ApiError as error:
            yield _event(error.body)
            return
        if self._body.stream_options.include_usage:
            yield self._chunk([], self._usage())
        yield "data: [DONE]\n\n"

    def _release(self, index: int) -> None:
        generation = self._open.pop(index)
        self._loop.remove_reader(generation.fileno())
        generation.cancel()

    def _take(self, index: int) -> None:
        for event in self._open[index].take():
            self._arrivals.append((index, event))
            self._has_arrivals.set()
            if event.generated_tokens == 1 and event.token is not None:
                self._on_first_token(time.monotonic() - self._start)
            if event.finish is not None:
                self._last_events[index] = event
                self._release(index)

    async def _next_arrivals(self) -> list[_Arrival]:
        """None after the last."""
        if self._open:
            await self._has_arrivals.wait()
        self._has_arrivals.clear()
        arrivals, self._arrivals = self._arrivals, []
        for _, event in arrivals:
            if event.token is None:
                raise ApiError(500, event.error or "the request was cancelled")
        return arrivals

    def _usage(self) -> Json:
        firsts = [self._last_events[index] for index in range(0, self._count, self._body.n)]
        prompt = sum(event.prompt_tokens for event in firsts)
        completion = sum(event.generated_tokens for event in self._last_events.values())
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(e.reused_tokens for e in firsts)},
        }

    def _chunks_of(self, index: int, event: _core.GenerationEvent) -> str:
        chunks = ""
        if event.text:
            content = {"delta": {"content": event.text}} if self._is_chat else {"text": event.text}
            chunks += self._chunk([_choice(index, content, None)])
        if event.finish:
            nothing: Json = {"delta": {}} if self._is_chat else {"text": ""}
            chunks += self._chunk([_choice(index, nothing, event.finish)])
        return chunks

    def _chunk(self, choices: list[Json], usage: Json | None = None) -> str:
        kind = "chat.completion.chunk" if self._is_chat else "text_completion"
        chunk = self._head | {"object": kind, "choices": choices}
        return _event(
            chunk | {"usage": usage} if self._body.stream_options.include_usage else chunk
        )


def _choice(index: int, content: Json, finish_reason: str | None) -> Json:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}


def _event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"
