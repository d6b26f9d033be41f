"""Notices that frozen weights have changed, without reading them on every call.

A tensor's version misses many writes: those of fused optimisers, of BatchNorm to its statistics,
through `.data`, and in inference mode. But a storage that is marked copy-on-write loses the mark
as soon as anything asks for its memory in order to write it. With no second owner it is never
copied, so the mark is a dirty bit. Some readers clear it too, so a digest has the last word.
"""

import functools
import hashlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tenon.pytorch.tensor_types import bytes_of

Tensor = Any


@dataclass
class _Watch:
    """Counts the times that a storage may have been written. All models that froze it share this,
    since the one that marks it again would otherwise hide the write from the rest."""

    touches: int = 0


_WATCHES: "weakref.WeakKeyDictionary[Any, _Watch]" = weakref.WeakKeyDictionary()


def _note_step(optimiser: Any, _args: object, _kwargs: object) -> None:
    for group in optimiser.param_groups:
        for weight in group["params"]:
            if torch._C._has_storage(weight) and (watch := _WATCHES.get(weight.untyped_storage())):
                watch.touches += 1


@functools.cache
def _watch_optimisers() -> None:
    register_optimizer_step_post_hook(_note_step)


def _start_watching(weight: Tensor) -> _Watch:
    watch = _WATCHES.setdefault(weight.untyped_storage(), _Watch())
    if not torch._C._is_cow_tensor(weight):
        try:
            torch._lazy_clone(weight.detach())  # the clone dies at once, and leaves the mark
            watch.touches += 1
        except RuntimeError:  # NumPy's memory, a mapped file or shared memory cannot be marked
            _watch_optimisers()
    return watch


def _digest(weight: Tensor) -> bytes:
    """Of a copy, since to export the weight's own memory would clear its mark."""
    return hashlib.sha256(bytes_of(weight)).digest()


class Snapshot:
    """Weights as they were frozen. It keeps none of the tensors alive."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._watch_from_now(weights)
        self._digests = list(map(_digest, weights))

    def matches(self, weights: Sequence[Tensor]) -> bool:
        stamps = self._stamps_of(weights)
        if stamps == self._stamps:
            return True
        for i, weight in enumerate(weights):
            if stamps[i] != self._stamps[i] and _digest(weight) != self._digests[i]:
                return False
        self._watch_from_now(weights)
        return True

    def _watch_from_now(self, weights: Sequence[Tensor]) -> None:
        # The storages are held, so that no other takes the address of one.
        self._storages = [weight.untyped_storage() for weight in weights]
        self._watches = list(map(_start_watching, weights))
        self._have_versions = [not weight.is_inference() for weight in weights]
        self._stamps = self._stamps_of(weights)

    def _stamps_of(self, weights: Sequence[Tensor]) -> list[tuple[int, ...]]:
        """Every call pays for this, so it calls no Python function for each weight."""
        is_marked = torch._C._is_cow_tensor
        address = torch._C._data_address  # `data_ptr` would count as a write
        return [
            (versioned and x._version, address(x), x.storage_offset(), is_marked(x), watch.touches)
            for x, versioned, watch in zip(weights, self._have_versions, self._watches, strict=True)
        ]
