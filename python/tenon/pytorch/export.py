"""Compiles a torch.export.ExportedProgram to a model that runs without PyTorch."""

from pathlib import Path
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils.dlpack import to_dlpack

import tenon
from tenon.pytorch.builder import Value
from tenon.pytorch.decompositions import decompositions
from tenon.pytorch.partition import is_bookkeeping, lacking_operators
from tenon.pytorch.tensor_types import (
    TensorType,
    UnsupportedError,
    formula,
    number_type,
    symbols_in,
)
from tenon.pytorch.translation import Node, Translation, require_cpu, traced


class _ProgramTranslation(Translation):
    """Weights become `constants`, mutated buffers `state`, and mutated inputs an `alias`."""

    def __init__(self, program: Any, output_names: list[str]) -> None:
        super().__init__()
        self.options: dict[str, dict[str, Any]] = {"constants": {}, "state": {}, "alias": {}}
        self._program = program
        self._symbols: dict[Any, Value] = {}
        self._weights: dict[Node, str] = {}
        self._has_run: Value | None = None
        signature = program.graph_signature
        self._mutated = set(signature.buffers_to_mutate.values())
        placeholders = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, signature.input_specs, strict=True):
            if spec.kind != InputKind.USER_INPUT:
                self._weights[node] = spec.target
            elif isinstance(traced(node), torch.Tensor | torch.SymInt):
                self._declare(node)
        for node in program.graph.nodes:
            if node.op == "call_function" and not is_bookkeeping(node):
                self.translate(node)
        self._return(output_names, {node.name for node in placeholders})
        self._write_back()

    def _declare(self, node: Node) -> None:
        """Each symbol is read from the first size that depends on it."""
        if isinstance(traced(node), torch.SymInt):
            self._symbols[formula(traced(node))] = self.input(node.name, torch.int64, [])
            return
        known = TensorType.of(traced(node))
        labels = [size if isinstance(size, int) else str(size) for size in known.shape]
        value = self.values[node] = self.input(node.name, known.dtype, labels).typed(known)
        for axis, size in enumerate(known.shape):
            for symbol in symbols_in([size]):
                if symbol not in self._symbols:
                    # Export allows only sizes of the form factor * symbol + offset.
                    offset, factor = size.subs(symbol, 0), sympy.diff(size, symbol)
                    actual = value.op("Shape", start=axis, end=axis + 1, dtype=torch.int64)
                    self._symbols[symbol] = (actual.reshape([]) - offset) / factor

    def symbol(self, symbol: Any) -> Value:
        return self._symbols[symbol]

    def random_key(self) -> Value:
        draw = self.multiple("RandomUniform", [], [torch.float32], shape=[1])[0]
        return (draw.reshape([]) * 2**32).to(torch.int64)

    def _weight(self, name: str, tensor: Any) -> Value:
        self.options["constants"][name] = to_dlpack(tensor.detach())
        return self.input(name, tensor.dtype, list(tensor.shape))

    def fetch(self, node: Node) -> Value:
        target = self._weights[node]
        tensor = self._program.state_dict.get(target)
        tensor = self._program.constants[target] if tensor is None else tensor
        if target not in self._mutated:
            return self._weight(node.name, tensor).typed(TensorType.of(tensor))
        value = self.input(target, tensor.dtype, list(tensor.shape))
        if tensor.any():  # state starts as zeros
            value = self.where(self._started(), value, self._weight(f"{target}.initial", tensor))
        return value.typed(TensorType.of(tensor))

    def _started(self) -> Value:
        if self._has_run is None:
            self._has_run = self.input("has_run", torch.bool, [])
            self._keep("has_run", self.value(True, torch.bool), "state")
        return self._has_run

    def _keep(self, name: str, value: Value, option: str) -> None:
        self.output(f"{name}.next", value)
        self.options[option][f"{name}.next"] = name

    def _results(self) -> list[tuple[Node, Any]]:
        specs = self._program.graph_signature.output_specs
        return list(zip(self._program.graph.output_node().args[0], specs, strict=True))

    def _return(self, names: list[str], taken: set[str]) -> None:
        returned = [node for node, spec in self._results() if spec.kind == OutputKind.USER_OUTPUT]
        for position, (name, node) in enumerate(zip(names, returned, strict=True)):
            result = self._operand(node)
            if result is None:
                continue
            if not isinstance(result, Value):
                result = self.value(result, number_type(result))
            unique = name if name and name not in taken else f"output_{position}"
            taken.add(unique)
            self.output(unique, result)

    def _write_back(self) -> None:
        buffers = {target: node for node, target in self._weights.items()}
        for node, spec in self._results():
            if spec.kind == OutputKind.BUFFER_MUTATION:
                dtype = self.read(buffers[spec.target]).dtype
                self._keep(spec.target, self.read(node).to(dtype), "state")
            elif spec.kind == OutputKind.USER_INPUT_MUTATION:
                self._keep(spec.target, self.read(node), "alias")
            elif spec.kind != OutputKind.USER_OUTPUT:
                raise tenon.Error(f"the program has an output of the kind {spec.kind.name}")


def load_program(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise tenon.Error(f"{path}: PyTorch cannot load it: {error}") from error


def _decomposed(program: Any) -> Any:
    # Loading a file gives formulas such as 2 * s0 a range, where decomposing expects only symbols.
    mode = detect_fake_mode([traced(node) for node in program.graph.nodes])
    ranges = mode.shape_env.var_to_range if mode and mode.shape_env else {}
    for size in [size for size in ranges if not size.is_Symbol]:
        del ranges[size]
    return program.run_decompositions(dict(decompositions()))


def compile_program(program: Any, options: dict[str, Any]) -> tenon.Model:
    require_cpu(map(traced, program.graph.nodes))
    specs = program.graph_signature.output_specs
    names = [spec.arg.name for spec in specs if spec.kind == OutputKind.USER_OUTPUT]
    program = _decomposed(program)
    if lacking := sorted(set(lacking_operators(program.graph).values())):
        raise tenon.Error(f"Tenon lacks these operators: {', '.join(lacking)}")
    try:
        translation = _ProgramTranslation(program, names)
    except UnsupportedError as reason:
        raise tenon.Error(f"the program uses {reason}, which is not supported") from None
    merged = {
        name: own | dict(options.get(name) or {}) for name, own in translation.options.items()
    }
    return tenon.compile(translation.serialise(), **options | merged)
