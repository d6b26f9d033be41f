"""Embeds the texts of all waiting requests together."""

import asyncio
import base64
from collections import deque
from itertools import islice

from tenon._core import QueueFull
from tenon.language._description import Json
from tenon.language._encoder import BATCH_POSITIONS, Encoder, batches
from tenon.language._prompts import Array

MAX_TEXTS = 2048  # in one request, as at OpenAI
_MAX_WAITING_TEXTS = 4 * MAX_TEXTS


class Batcher:
    """A run takes whatever came during the one before, so no request waits for company."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._waiting: deque[tuple[list[int], asyncio.Future[Array]]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._totals = {"steps": 0, "prompt_tokens": 0}

    def statistics(self) -> dict[str, int]:
        return {"waiting": len(self._waiting)} | self._totals

    async def embed(self, prompts: list[list[int]]) -> list[Array]:
        if len(self._waiting) + len(prompts) > _MAX_WAITING_TEXTS:
            raise QueueFull(f"the queue is full: {len(self._waiting)} texts are waiting")
        futures = [asyncio.get_running_loop().create_future() for _ in prompts]
        self._waiting.extend(zip(prompts, futures, strict=True))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            return list(await asyncio.gather(*futures))
        except asyncio.CancelledError:
            self._waiting = deque(entry for entry in self._waiting if not entry[1].done())
            raise

    async def _work(self) -> None:
        while self._waiting:
            prompts = next(batches([p for p, _ in islice(self._waiting, BATCH_POSITIONS)]))
            futures = [self._waiting.popleft()[1] for _ in prompts]
            try:
                vectors = await asyncio.to_thread(self._encoder._embed_batch, prompts)
            except Exception as error:
                for future in futures:
                    if not future.done():
                        future.set_exception(RuntimeError(error))  # the fault is not a client's
                continue
            self._totals["steps"] += 1
            self._totals["prompt_tokens"] += sum(map(len, prompts))
            for future, vector in zip(futures, vectors, strict=True):
                if not future.done():
                    future.set_result(vector)


def embedding_list(vectors: list[Array], encoding: str, name: str, tokens: int) -> Json:
    def encoded(vector: Array) -> object:
        if encoding == "float":
            return vector.tolist()
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()

    data = [
        {"object": "embedding", "index": index, "embedding": encoded(vector)}
        for index, vector in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": name, "usage": usage}
