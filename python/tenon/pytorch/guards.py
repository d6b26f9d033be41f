"""The conditions under which an exported program holds, as SymPy formulas over its inputs.

Tracing follows one path through the Python code, and notes what it assumed of the inputs' sizes.
PyTorch keeps that in three places: each size's range, guards in the form of Python source, and
assertions in the graph. Decomposing the program traces it again, and may assume more.
"""

import ast
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from tenon.pytorch.builder import Builder, Value
from tenon.pytorch.data_sizes import asserted, data_symbols
from tenon.pytorch.tensor_types import Size, UnsupportedError, formula, symbols_in, traced
from tenon.pytorch.translation import Node

Condition = Any  # a SymPy relation, a combination of them, or a constant

# Tracing takes a dynamic size to be at least this, but PyTorch lets a run give a smaller one.
_LEAST_TRACED_SIZE = 2

# By the name of the node of Python's syntax tree, or of the function that is called.
_OPERATIONS: dict[str, Any] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "USub": operator.neg,
    "Div": functions.FloatTrueDiv,
    "FloorDiv": functions.FloorDiv,
    "Mod": functions.PythonMod,
    "Pow": operator.pow,
    "Eq": sympy.Eq,
    "NotEq": sympy.Ne,
    "Lt": sympy.Lt,
    "LtE": sympy.Le,
    "Gt": sympy.Gt,
    "GtE": sympy.Ge,
    "And": sympy.And,
    "Or": sympy.Or,
    "Not": sympy.Not,
    "abs": sympy.Abs,
    "max": functions.Max,
    "min": functions.Min,
    "round": functions.RoundToInt,
    "math.floor": functions.FloorToInt,
    "math.ceil": functions.CeilToInt,
    "math.trunc": functions.TruncToInt,
    "torch.sym_float": functions.ToFloat,
    "torch._sym_sqrt": functions.OpaqueUnaryFn_sqrt,
}

# From the left side of a relation between integers minus its right side, how far it is broken.
_OVERSTEPS: dict[str, Callable[[Value], Value]] = {
    "==": lambda excess: excess.op("Max", 0 - excess),
    "!=": lambda excess: 1 - excess.op("Max", 0 - excess),
    "<=": lambda excess: excess,
    "<": lambda excess: excess + 1,
    ">=": lambda excess: 0 - excess,
    ">": lambda excess: 1 - excess,
}


@dataclass(frozen=True)
class Source:
    """A number that a run gives: the size of an input along an axis, or an integer input."""

    input: str
    axis: int | None
    traced: Size

    @property
    def symbol(self) -> Any:
        """It is named as a message should show it."""
        if self.axis is None:
            return sympy.Symbol(self.input, integer=True)
        return sympy.Symbol(f"{self.input}.shape[{self.axis}]", integer=True, nonnegative=True)


def shape_environment(program: Any) -> Any:
    mode = detect_fake_mode([traced(node) for node in program.graph.nodes])
    return mode and mode.shape_env


def _user_inputs(program: Any) -> list[Node]:
    specs = program.graph_signature.input_specs
    placeholders = zip(program.graph.find_nodes(op="placeholder"), specs, strict=True)
    return [node for node, spec in placeholders if spec.kind.name == "USER_INPUT"]


def sources_of(node: Node) -> list[Source]:
    value = traced(node)
    if isinstance(value, torch.Tensor):
        return [Source(node.name, axis, formula(size)) for axis, size in enumerate(value.shape)]
    return [Source(node.name, None, formula(value))] if isinstance(value, torch.SymInt) else []


def _sources(program: Any) -> list[Source]:
    return [source for node in _user_inputs(program) for source in sources_of(node)]


def solve_symbols(program: Any) -> dict[Any, Size]:
    """Each of tracing's symbols in terms of the first source that determines it."""
    solved: dict[Any, Size] = {}
    for source in sorted(_sources(program), key=lambda each: type(each.traced) is not sympy.Symbol):
        unknown = [symbol for symbol in symbols_in([source.traced]) if symbol not in solved]
        if len(unknown) != 1:
            continue
        offset = source.traced.subs(unknown[0], 0)
        factor = sympy.expand((source.traced - offset) / unknown[0])
        if factor.is_Integer:
            rest = source.symbol - offset.xreplace(solved)
            solved[unknown[0]] = functions.FloorDiv(rest, factor)
    return solved


def _declared(program: Any, solved: dict[Any, Size]) -> Iterator[Condition]:
    """Each source has the form that it was traced with, such as 2 * n, and lies in its range."""
    for source in _sources(program):
        if isinstance(source.traced, int) and source.axis is not None:
            continue  # it is part of the input's type
        yield sympy.Eq(source.symbol, sympy.sympify(source.traced).xreplace(solved))
        if (allowed := program.range_constraints.get(source.traced)) is None:
            continue
        if allowed.lower.is_Integer:
            is_binding = allowed.lower > _LEAST_TRACED_SIZE
            yield source.symbol >= (allowed.lower if is_binding else min(allowed.lower, 0))
        if allowed.upper.is_Integer:
            yield source.symbol <= allowed.upper


def _spellings(program: Any) -> dict[str, Any]:
    """What each way in which a guard can name a source stands for."""
    inputs = _user_inputs(program)
    positional, by_keyword = pytree.tree_unflatten(inputs, program.call_spec.in_spec)
    names = program.module_call_graph[0].signature.forward_arg_names or []
    arguments = dict(zip(names, positional, strict=False)) | by_keyword
    paths = [
        *pytree.tree_leaves_with_path(arguments),
        *pytree.tree_leaves_with_path({"flat_args": inputs, "kwargs": by_keyword}),
    ]
    # PyTorch lists the items of *args as args_0, args_1 and so on.
    for name, argument in arguments.items():
        stem, _, position = name.rpartition("_")
        if position.isdigit():
            paths += pytree.tree_leaves_with_path({stem: {int(position): argument}})

    spellings = {}
    for path, node in reversed(paths):
        for source in sources_of(node):
            suffix = "" if source.axis is None else f".size()[{source.axis}]"
            spellings[f"L{pytree.keystr(path)}{suffix}"] = source.symbol
    return spellings


def _parsed(guard: str, spellings: dict[str, Any]) -> Condition:
    def apply(name: str, operands: list[ast.expr]) -> Any:
        if name not in _OPERATIONS:
            raise UnsupportedError(f"the guard {guard}")
        return _OPERATIONS[name](*map(visit, operands))

    def visit(tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value):
                return sympy.sympify(value)
            case ast.UnaryOp(op, operand):
                return apply(type(op).__name__, [operand])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return apply(type(op).__name__, [left, right])
            case ast.BoolOp(op, operands):
                return apply(type(op).__name__, operands)
            case ast.Call(function, operands):
                return apply(ast.unparse(function), operands)
        if ast.unparse(tree) not in spellings:
            raise UnsupportedError(f"the guard {guard}")
        return spellings[ast.unparse(tree)]

    return visit(ast.parse(guard, mode="eval").body)


def _guarded(program: Any) -> Iterator[Condition]:
    spellings = _spellings(program)
    for guard in program._guards_code:
        # A model's inputs are values, which have no layout.
        if ".stride()" not in guard and ".storage_offset()" not in guard:
            yield _parsed(guard, spellings)


def _asserted(program: Any) -> Iterator[Condition]:
    target = torch.ops.aten._assert_scalar.default
    for condition in map(asserted, program.graph.find_nodes(op="call_function", target=target)):
        if not data_symbols([condition]):
            yield condition


def _assumed_by_decompositions(program: Any, solved: dict[Any, Size]) -> Iterator[Condition]:
    """Many of these only tell the layouts of a size of 1 from the rest. So as with the ranges, a
    size that is too small to be traced is let through."""
    environment = shape_environment(program)
    for guard in environment.guards if environment else ():
        condition = environment.replace(guard.expr)
        is_of_layout = condition.has(functions.IsNonOverlappingAndDenseIndicator)
        if condition.free_symbols <= solved.keys() and not is_of_layout:
            excuses = (symbol < _LEAST_TRACED_SIZE for symbol in condition.free_symbols)
            yield sympy.Or(condition, *excuses).xreplace(solved)


def conditions(exported: Any, decomposed: Any) -> list[Condition]:
    """All that a run must meet. Decomposing forgets the guards that came from a file."""
    solved = solve_symbols(decomposed)
    found = [
        *_declared(decomposed, solved),
        *_guarded(exported),
        *(each.xreplace(solved) for each in _asserted(exported)),
        *_assumed_by_decompositions(decomposed, solved),
    ]
    return [each for each in dict.fromkeys(found) if each is not sympy.true]


def violation(g: Builder, condition: Condition) -> Value:
    """An integer that is 0 if the condition holds, and else above it. The importer turns arithmetic
    on sizes back into sizes, where a comparison would leave a step."""
    if isinstance(condition, sympy.And | sympy.Or):
        combine = "Max" if isinstance(condition, sympy.And) else "Min"
        parts = (violation(g, part) for part in condition.args)
        return functools.reduce(lambda x, y: x.op(combine, y), parts)
    if not condition.is_Relational or not all(side.is_integer for side in condition.args):
        return (~g.value(condition, torch.bool)).to(torch.int64)
    excess = g.value(condition.lhs - condition.rhs, torch.int64)
    return _OVERSTEPS[condition.rel_op](excess).op("Max", 0)


def text_of(condition: Condition) -> str:
    return str(PythonPrinter().doprint(condition))
