"""What generation gives back."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tenon import _core
from tenon._core import Error


@dataclass(frozen=True)
class Completion:
    """An answer. Its tokens include the one that ended it, and its text does not."""

    text: str
    tokens: list[int]
    finish_reason: str  # "stop" or "length"
    prompt_tokens: int
    # Those of the prompt that were in the cache already.
    reused_tokens: int


def token_of(event: _core.GenerationEvent) -> int:
    if event.token is None:
        raise Error(event.error or "the request was cancelled")
    return event.token


def completion_of(events: Sequence[_core.GenerationEvent]) -> Completion:
    last = events[-1]
    return Completion(
        "".join(event.text for event in events),
        [token_of(event) for event in events],
        str(last.finish),
        last.prompt_tokens,
        last.reused_tokens,
    )


class Piece(str):
    """The text that one token adds, which is empty while a character or a stop string is open."""

    token: int
    # Set in the last piece.
    finish_reason: str | None

    @property
    def text(self) -> str:
        return str(self)

    @property
    def tokens(self) -> list[int]:
        return [self.token]


class Stream(Iterator[Piece]):
    """An answer as it is generated. Closing it, or dropping it, cancels the rest."""

    def __init__(self, generation: _core.Generation) -> None:
        self._generation = generation
        self._events: deque[_core.GenerationEvent] = deque()
        self._is_closed = False

    def __next__(self) -> Piece:
        if not self._events and not self._is_closed:
            self._events.extend(self._generation.wait())
        if not self._events or self._is_closed:
            raise StopIteration
        event = self._events.popleft()
        piece = Piece(event.text)
        piece.token, piece.finish_reason = token_of(event), event.finish
        return piece

    def close(self) -> None:
        self._is_closed = True
        self._generation.cancel()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
