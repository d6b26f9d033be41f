"""Runs a region on PyTorch's tensors, and its threads or stream. The first run compiles it."""

import functools
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch._dynamo.utils import get_static_address_type
from torch.utils.dlpack import to_dlpack

import tenon
from tenon.pytorch.devices import as_constant, as_tensor, compile_for, run_on
from tenon.pytorch.region import RANDOM_KEYS, Region
from tenon.pytorch.tensor_types import number_type
from tenon.pytorch.weights import Snapshot

Tensor = Any

_REMEMBERED_SIZES = 256
# Each change to frozen weights costs a compile.
_MAX_WEIGHT_CHANGES = 8


@dataclass(frozen=True)
class Settings:
    freeze: bool = False
    strict: bool = False
    on_compile: Callable[[tenon.Model], object] | None = None
    compiler: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class _Compiled:
    model: tenon.Model
    snapshot: Snapshot  # of the frozen weights
    passed: list[int]  # the positions of the inputs that are not constants


class Runner:
    """`constants` are the positions of the inputs that are the same tensors in every run."""

    def __init__(self, region: Region, constants: list[int], settings: Settings) -> None:
        self._region = region
        self._constants = constants
        self._settings = settings
        # The positions of the frozen inputs. None until the first run shows which are weights.
        self._weights: list[int] | None = None if settings.freeze else []
        # Dynamo gives all modules of one class the same graph, so a frozen model is kept for each
        # set of weights, for as long as they live.
        self._compiled: dict[tuple[int, ...], _Compiled] = {}
        self._changes = 0
        self._for_sizes = functools.lru_cache(_REMEMBERED_SIZES)(functools.partial(_bind, region))

    def run(self, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
        region = self._region
        compiled = self._compiled_for(tensors)
        symbols, layouts = self._for_sizes(numbers)
        stand_ins = self._stand_ins(tensors) if region.writes else {}
        inputs = {name: to_dlpack(tensor) for name, tensor in symbols.items()}
        for i in compiled.passed:
            port = region.inputs[i]
            inputs[port.name] = to_dlpack(port.stored(stand_ins.get(i, tensors[i])))
        if region.random_key_count:
            keys = torch.randint(2**32, [region.random_key_count], device=region.device)
            inputs[RANDOM_KEYS] = to_dlpack(keys)
        results, out = {}, {}
        for port, shape, strides in layouts:
            result = torch.empty_strided(
                shape, strides, dtype=port.type.dtype, device=port.type.device
            )
            results[port.name], out[port.name] = result, to_dlpack(port.stored(result))
        late = run_on(region.device, compiled.model, inputs, out, len(out) < len(region.outputs))
        for i, stand_in in stand_ins.items():
            tensors[i].data.copy_(stand_in)
        return [
            port.restored(as_tensor(late[port.name], port.type.dtype.to_real()))
            if port.is_late
            else results[port.name]
            for port in region.outputs
        ]

    def _stand_ins(self, tensors: Sequence[Tensor]) -> dict[int, Tensor]:
        """Copies of the written inputs that share their storage, or cannot be flattened."""
        # The storage's own `data_ptr` would count as a write to a frozen weight.
        storages = list(map(torch._C._data_address, tensors))
        users = Counter(storages)
        stand_ins = {}
        for i in self._region.writes.values():
            port = self._region.inputs[i]
            has_gaps = port.is_flat and not tensors[i].permute(port.order).is_contiguous()
            if users[storages[i]] > 1 or has_gaps:
                blank = torch.empty_permuted(
                    tensors[i].shape, port.order, dtype=port.type.dtype, device=port.type.device
                )
                stand_ins[i] = blank.copy_(tensors[i].detach())
        return stand_ins

    def _weights_among(self, tensors: Sequence[Tensor]) -> list[int]:
        return [
            i
            for i, tensor in enumerate(tensors)
            if (isinstance(tensor, torch.nn.Parameter) or get_static_address_type(tensor))
            and i not in self._region.writes.values()
            and not self._region.inputs[i].is_flat
        ]

    def _compiled_for(self, tensors: Sequence[Tensor]) -> _Compiled:
        if self._weights is None:
            self._weights = self._weights_among(tensors)
        if self._weights and self._changes >= _MAX_WEIGHT_CHANGES:
            message = "frozen weights keep changing, so they are now read on every call"
            warnings.warn(message, stacklevel=1)
            self._weights, self._compiled = [], {}
        weights = [tensors[i] for i in self._weights]
        key = tuple(map(id, weights))
        compiled = self._compiled.get(key)
        if compiled is None:
            for weight in weights:
                weakref.finalize(weight, Runner._forget, weakref.ref(self), key)
        elif not weights or compiled.snapshot.matches(weights):
            return compiled
        else:
            self._changes += 1
        fixed = {*self._weights, *self._constants}
        passed = [i for i in range(len(tensors)) if i not in fixed]
        model = self._compile(tensors, fixed)
        self._compiled[key] = compiled = _Compiled(model, Snapshot(weights), passed)
        return compiled

    @staticmethod
    def _forget(owner: "weakref.ref[Runner]", key: tuple[int, ...]) -> None:
        if (runner := owner()) is not None and runner._compiled.pop(key, None) is not None:
            runner._changes += 1

    def _compile(self, tensors: Sequence[Tensor], fixed: set[int]) -> tenon.Model:
        ports = self._region.inputs
        # An entry in the cache would hold the constants, and they go to disk only if asked.
        defaults = {"threads": torch.get_num_threads(), "cache": not fixed}
        interface = {
            "constants": {ports[i].name: as_constant(ports[i].stored(tensors[i])) for i in fixed},
            "alias": {name: ports[i].name for name, i in self._region.writes.items()},
        }
        options = {**defaults, **self._settings.compiler, **interface}
        model = compile_for(self._region.device, self._region.graph, options)
        if self._settings.on_compile is not None:
            self._settings.on_compile(model)
        return model


def _bind(region: Region, numbers: tuple[Any, ...]) -> tuple[dict[str, Tensor], list[Any]]:
    """The inputs that carry the symbols, and the shape and strides of each output that has them."""
    inputs = {}
    for symbol, number in zip(region.symbols, numbers, strict=True):
        shape, fill = ([number, 0], 0) if symbol in region.sizes else ([], number)
        inputs[symbol.name] = torch.full(shape, fill, dtype=number_type(symbol), device="cpu")
    values = dict(zip(region.symbols, map(sympy.sympify, numbers), strict=True))

    def evaluated(sizes: list[Any]) -> list[int]:
        return [size if isinstance(size, int) else int(size.xreplace(values)) for size in sizes]

    ports = (port for port in region.outputs if not port.is_late)
    return inputs, [(p, evaluated(p.type.shape), evaluated(p.type.strides)) for p in ports]
