"""Compiles a torch.export.ExportedProgram to a model that runs without PyTorch."""

from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

import tenon
from tenon.pytorch import guards
from tenon.pytorch.builder import Value
from tenon.pytorch.complex_values import Complex, as_real, loaded, storable
from tenon.pytorch.data_sizes import (
    asserted,
    data_symbols,
    drop_needless_assertions,
    is_item,
    symbols_that_are_sizes,
)
from tenon.pytorch.decompositions import decompositions, early_decompositions
from tenon.pytorch.devices import as_constant, compile_for, device_of_graph
from tenon.pytorch.lower import EXPORT_LOWERINGS
from tenon.pytorch.partition import is_bookkeeping, lacking_operators
from tenon.pytorch.substitutes import SUBSTITUTES
from tenon.pytorch.tensor_types import (
    TensorType,
    UnsupportedError,
    bytes_of,
    number_type,
    symbols_in,
    traced,
)
from tenon.pytorch.translation import Node, Translation

_ASSERTIONS = (torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg)


class _ProgramTranslation(Translation):
    """Weights become `constants`, mutated buffers `state`, and mutated inputs an `alias`.

    `program` is what decomposing made of `exported`.
    """

    def __init__(self, exported: Any, program: Any) -> None:
        super().__init__(EXPORT_LOWERINGS, symbols_that_are_sizes(program.graph))
        self.options: dict[str, dict[str, Any]] = {"constants": {}, "state": {}, "alias": {}}
        self._program = program
        self._sources: dict[Any, Value] = {}
        self._weights: dict[Node, str] = {}
        signature = program.graph_signature
        self._mutated = set(signature.buffers_to_mutate.values())
        placeholders = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, signature.input_specs, strict=True):
            if spec.kind != InputKind.USER_INPUT:
                self._weights[node] = spec.target
            elif isinstance(traced(node), torch.Tensor | torch.SymInt):
                self._declare(node)
        self._solved = guards.solve_symbols(program)
        self._checked = self.value(0, torch.int64)
        for condition in guards.conditions(exported, program):
            self._require(condition)
        for node in program.graph.nodes:
            self._follow(node)
        specs = exported.graph_signature.output_specs
        names = [spec.arg.name for spec in specs if spec.kind == OutputKind.USER_OUTPUT]
        self._return(names, {node.name for node in placeholders})
        self._write_back()

    def _follow(self, node: Node) -> None:
        if node.target in _ASSERTIONS:
            self._require_of_data(node)
        elif node.target is torch.ops.aten._assert_scalar.default:
            if data_symbols([asserted(node)]):
                self._require(asserted(node))
        elif node.op == "call_function" and not is_bookkeeping(node):
            value = self.translate(node)
            if is_item(node) and value.dtype == torch.int64 and self.read(node) not in self.defined:
                self._require_equal(value, self.value(self.read(node), torch.int64))

    def _declare(self, node: Node) -> None:
        self.origin = node.name
        if isinstance(traced(node), torch.SymInt):
            value = self.input(node.name, torch.int64, [])
        else:
            known = TensorType.of(traced(node))
            labels = [size if isinstance(size, int) else str(size) for size in known.shape]
            value = self.input(node.name, known.dtype.to_real(), labels + known.pair_axis())
            self.values[node] = loaded(value, known)
        for source in guards.sources_of(node):
            self._sources[source.symbol] = value if source.axis is None else value.size(source.axis)

    def symbol(self, symbol: Any) -> Value:
        if symbol in self._sources:
            return self._sources[symbol]
        if symbol not in self._solved:
            raise UnsupportedError(f"a size that no input gives ({symbol})")
        return self.value(self._solved[symbol], torch.int64)

    def _require(self, condition: guards.Condition) -> None:
        self.origin = "guard"
        condition = condition.xreplace(self._solved)
        symbols = [symbol for symbol in symbols_in([condition]) if symbol.is_integer]
        given = " and ".join(f"{symbol} is {{}}" for symbol in symbols) or "that does not hold"
        message = f"the program was exported for {guards.text_of(condition)}, but {given}"
        violation = guards.violation(self, condition)
        numbers = (self.value(symbol, torch.int64) for symbol in symbols)
        self._checked = self._checked.unless(violation, message, *numbers)

    def _require_equal(self, item: Value, expected: Value) -> None:
        """Once an item is asserted to equal a size, tracing shows only that size."""
        message = f"{self.origin}: the program was exported for the number {{}}, but it is {{}}"
        violation = item.differs(expected).to(torch.int64)
        self._checked = self._checked.unless(violation, message, expected, item)

    def _require_of_data(self, assertion: Node) -> None:
        self.origin = assertion.name
        condition, *reason = assertion.args
        message = ": ".join(["an assertion of the program failed", *reason])
        violation = self.read(condition).equals(0).to(torch.int64)
        self._checked = self._checked.unless(violation, message)

    def output(self, name: str, value: Value) -> None:
        """The importer skips what no output needs, so each output needs the checks."""
        super().output(name, value.unless(self._checked, ""))

    def random_key(self) -> Value:
        draw = self.multiple("RandomUniform", [], [torch.float32], shape=[1])[0]
        return (draw.reshape([]) * 2**32).to(torch.int64)

    def _weight(self, name: str, tensor: Any) -> Value:
        self.options["constants"][name] = as_constant(tensor)
        return self.input(name, tensor.dtype, list(tensor.shape))

    def fetch(self, node: Node) -> Value | Complex:
        target = self._weights[node]
        tensor = self._program.state_dict.get(target)
        tensor = self._program.constants[target] if tensor is None else tensor
        known, tensor = TensorType.of(tensor), as_real(tensor)
        if target not in self._mutated:
            return loaded(self._weight(node.name, tensor), known)
        value = self.input(target, tensor.dtype, list(tensor.shape))
        data = bytes_of(tensor)
        if data.any():  # state starts as zeros otherwise
            self.default(value, list(tensor.shape), data.tobytes())
        return loaded(value, known)

    def _keep(self, name: str, value: Value | Complex, option: str) -> None:
        self.output(f"{name}.next", storable(value))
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
            if not isinstance(result, Value | Complex):
                result = self.value(result, number_type(result))
            unique = name if name and name not in taken else f"output_{position}"
            taken.add(unique)
            self.output(unique, storable(result))

    def _write_back(self) -> None:
        buffers = {target: node for node, target in self._weights.items()}
        for node, spec in self._results():
            if spec.kind == OutputKind.BUFFER_MUTATION:
                dtype = traced(buffers[spec.target]).dtype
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
    environment = guards.shape_environment(program)
    ranges = environment.var_to_range if environment else {}
    for size in [size for size in ranges if not size.is_Symbol]:
        del ranges[size]
    with early_decompositions():
        return program.run_decompositions(decompositions() | SUBSTITUTES)


def compile_program(program: Any, options: dict[str, Any]) -> tenon.Model:
    device = device_of_graph(program.graph)
    decomposed = _decomposed(program)
    drop_needless_assertions(decomposed.graph)
    untranslated = lacking_operators(decomposed.graph, EXPORT_LOWERINGS).items()
    if lacking := sorted({name for node, name in untranslated if node.target not in _ASSERTIONS}):
        raise tenon.Error(
            f"Tenon lacks these operators: {', '.join(lacking)}. Move them out of the exported "
            'module, or use torch.compile(backend="tenon"), which runs them in eager mode'
        )
    try:
        translation = _ProgramTranslation(program, decomposed)
    except UnsupportedError as reason:
        raise tenon.Error(f"the program uses {reason}, which is not supported") from None
    merged = {
        name: own | dict(options.get(name) or {}) for name, own in translation.options.items()
    }
    return compile_for(device, translation.built, options | merged)
