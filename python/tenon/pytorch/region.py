"""Translates a run of nodes into one model, and notes how PyTorch's tensors meet it."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from tenon._compiler import GraphBuilder
from tenon.pytorch.builder import Value
from tenon.pytorch.complex_values import Complex, as_real, loaded, storable
from tenon.pytorch.data_sizes import is_item
from tenon.pytorch.devices import device_of
from tenon.pytorch.lower import LOWERINGS
from tenon.pytorch.tensor_types import Size, TensorType, formula, number_type, symbols_in, traced
from tenon.pytorch.translation import Node, Translation, is_write

RANDOM_KEYS = "random_keys"


@dataclass(frozen=True)
class Port:
    """A tensor as the model sees it: dense, so with its axes in the order of its strides.

    Symbolic sizes reach the model apart from the tensors, which are then flat. That way each
    symbol has one source, and the model can rely on all that PyTorch knows to be equal.
    """

    name: str
    type: TensorType
    order: list[int]
    repeated: list[int]  # the axes of a broadcast, which are stored once
    is_flat: bool
    is_plain: bool  # the model takes the tensor as it is
    is_late: bool = False  # its size depends on data, so the model allocates it

    @staticmethod
    def of(node: Node, is_input: bool) -> "Port":
        if is_item(node):
            known = TensorType(number_type(formula(traced(node))), [], [], 0, torch.device("cpu"))
        else:
            known = TensorType.of(traced(node))
        order = known.memory_order()
        repeated = known.repeated_axes()
        is_flat = is_input and bool(symbols_in(known.shape))
        is_plain = order == sorted(order) and not (repeated or is_flat or known.pair_axis())
        return Port(node.name, known, order, repeated, is_flat, is_plain)

    def stored_shape(self) -> list[Size]:
        shape = [1 if axis in self.repeated else self.type.shape[axis] for axis in self.order]
        return shape + self.type.pair_axis()

    def _stored_order(self) -> list[int]:
        return [*self.order, len(self.order)] if self.type.dtype.is_complex else self.order

    def stored(self, tensor: Any) -> Any:
        """A view, unless the tensor is flattened and has gaps."""
        if self.is_plain:
            return tensor
        for axis in self.repeated:
            tensor = tensor.narrow(axis, 0, 1)
        tensor = as_real(tensor.permute(self.order))
        return tensor.reshape(-1) if self.is_flat else tensor

    def restored(self, stored: Any) -> Any:
        """A late output, copied to memory that PyTorch owns and can resize."""
        shape = [stored.shape[self.order.index(axis)] for axis in range(len(self.order))]
        tensor = torch.empty_permuted(
            shape, self.order, dtype=self.type.dtype, device=self.type.device
        )
        self.stored(tensor).copy_(stored)
        return tensor

    def load(self, stored: Value) -> Value | Complex:
        shaped = stored.reshape(self.stored_shape()) if self.is_flat else stored
        value = shaped.unpermute(self._stored_order())
        shape = self.type.shape + self.type.pair_axis()
        return loaded(value.expand(shape) if self.repeated else value, self.type)

    def store(self, result: Value | Complex) -> Value:
        value = storable(result)
        if count := len(self.repeated):
            value = value.op("Slice", [0] * count, [1] * count, self.repeated)
        value = value.permute(self._stored_order())
        return value.reshape([math.prod(self.stored_shape())]) if self.is_flat else value


@dataclass
class Region:
    """A run takes a tensor for each input and then a number for each symbol."""

    graph: GraphBuilder
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    # From the name of an output to the position of the input that it overwrites.
    writes: dict[str, int] = field(default_factory=dict)
    symbols: list[Any] = field(default_factory=list)
    # A size is passed as the shape of an empty tensor, which is known before any step runs.
    sizes: set[Any] = field(default_factory=set)
    random_key_count: int = 0
    device: Any = None  # where it runs


class RegionTranslation(Translation):
    """`replayed` are views, which are translated wherever they are read."""

    def __init__(self, replayed: set[Node], size_symbols: Set[Any]) -> None:
        super().__init__(LOWERINGS, size_symbols)
        self.region = Region(self.built)
        self.operands: list[Node] = []
        self._replayed = replayed

    def fetch(self, node: Node) -> Any:
        if node in self._replayed:
            return self.translate(node)
        port = Port.of(node, is_input=True)
        self.operands.append(node)
        self.region.inputs.append(port)
        self.origin = node.name
        shape = ["?"] if port.is_flat else port.stored_shape()
        return port.load(self.input(port.name, port.type.dtype.to_real(), shape))

    def symbol(self, symbol: Any) -> Value:
        self.region.symbols.append(symbol)
        if (symbol.is_integer and symbol.is_nonnegative) or symbol in self.size_symbols:
            self.region.sizes.add(symbol)
            carrier = self.input(symbol.name, torch.int64, [symbol.name, 0])
            return carrier.size(0)
        return self.input(symbol.name, number_type(symbol), [])

    def random_key(self) -> Value:
        self.region.random_key_count += 1
        position = self.value(self.region.random_key_count - 1, torch.int64)
        return Value(self, RANDOM_KEYS, torch.int64).op("Gather", position)

    def finish(self, nodes: Sequence[Node], results: Sequence[Node]) -> Region:
        region = self.region
        for node in nodes:
            value = self.translate(node)
            if is_write(node):
                position = self.operands.index(node.args[0])
                region.writes[node.name] = position
                self.output(node.name, region.inputs[position].store(value))
        for node in results:
            port = Port.of(node, is_input=False)
            symbols = symbols_in([*port.type.shape, *port.type.strides])
            if self.defined.intersection(symbols):
                port = replace(port, repeated=[], is_late=True)
            region.outputs.append(port)
            self.origin = node.name
            self.output(port.name, port.store(self.values[node]))
            for symbol in symbols:
                self.value(symbol, torch.int64)
        if region.random_key_count:
            self.input(RANDOM_KEYS, torch.int64, [region.random_key_count])
        region.device = device_of(map(traced, [*self.operands, *nodes]))
        return region
