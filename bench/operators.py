"""Times single operators beside ONNX Runtime, on one thread, and lists the worst first."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper, parser

import tenon
from engines import Array, onnxruntime_session
from graph_rows import graph_rows
from measure import print_heading, print_row
from operator_rows import Given, Row, common_rows
from rare_operator_rows import rare_rows
from tenon import _compiler

TURNS, TURN_SECONDS = 3, 0.002
GROWTH = 10


def nodes_in(text: str) -> Sequence[NodeProto]:
    return list(parser.parse_graph(f"g () => () {{ {text} }}").node)


def model_of(row: Row, n: int, is_symbolic: bool) -> tuple[bytes, dict[str, Array]]:
    names, ports, constants, feed = [], [], [], {}
    for i, operand in enumerate(row.operands(n)):
        names.append("" if operand is None else f"x{i}")
        if isinstance(operand, Given):
            feed[f"x{i}"] = value = operand.value
            grows = is_symbolic and value.ndim > 0 and len(value) % n == 0
            shape = [f"n{len(value) // n}", *value.shape[1:]] if grows else value.shape
            ports.append(
                helper.make_tensor_value_info(
                    f"x{i}", helper.np_dtype_to_tensor_dtype(value.dtype), shape
                )
            )
        elif operand is not None:
            constants.append(numpy_helper.from_array(np.asarray(operand), f"x{i}"))
    domain, _, op = row.op.rpartition(".")
    outputs = [f"y{i}" for i in range(row.outputs)]
    node = helper.make_node(op, names, outputs, domain=domain, **row.attributes)
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    nodes = nodes_in(row.nodes.replace("$n", str(n))) if row.nodes else [node]
    graph = helper.make_graph(nodes, "g", ports, results, constants)
    versions = {"": row.opset, "ai.onnx.ml": 3, "com.microsoft": 1}
    versions |= {domain: 5} if op == "TreeEnsemble" else {domain: versions.get(domain, 1)}
    opsets = [helper.make_opsetid(*x) for x in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feed


def peers_row(row: Row) -> Row:
    return replace(row, op="", nodes=row.peers_nodes, opset=24) if row.peers_nodes else row


def least_times(*jobs: Callable[[], object]) -> list[float]:
    least = [float("inf")] * len(jobs)
    for _ in range(TURNS):
        for i, job in enumerate(jobs):
            job()  # or a turn of one run would find the other job's data in the cache
            deadline = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < deadline:
                job()
                least[i] = min(least[i], time.perf_counter() - start)
    return least


def agree(got: Any, expected: Any, tolerance: float | None) -> bool:
    if isinstance(expected, list):
        return bool(got == expected)
    if got.shape != expected.shape or tolerance is None:
        return bool(got.shape == expected.shape)
    if got.dtype.kind in "bO":
        return bool(np.array_equal(got, expected))
    ours, theirs = got.astype(float), expected.astype(float)
    return bool(np.abs(ours - theirs).max(initial=0) <= tolerance * np.abs(theirs).max(initial=0))


def times_of(row: Row, n: int, is_symbolic: bool = False) -> list[float]:
    """Tenon's and the peer's."""
    operands = row.operands(n)
    row = replace(row, operands=lambda _: operands)
    source, feed = model_of(row, n, is_symbolic)
    ours = tenon.compile(source, threads=1)
    peer = onnxruntime_session(model_of(peers_row(row), n, is_symbolic)[0], 1)
    for got, expected in zip(ours.run(feed).values(), peer.run(None, feed), strict=True):
        if not agree(got, expected, row.tolerance):
            raise SystemExit(f"{row.op} {row.note}: the answers differ at n = {n}")
    return least_times(lambda: ours.run(feed), lambda: peer.run(None, feed))


@dataclass
class Result:
    name: str
    # Small, large, large with a symbolic size, and ten times as large.
    speeds: list[float]
    growth: float
    peers_growth: float

    def cells(self) -> list[Any]:
        return [
            self.name,
            *(f"{x:.2f}x" for x in self.speeds),
            f"{self.growth:.0f}",
            f"{self.peers_growth:.0f}",
        ]


def measure(row: Row) -> Result:
    cases = ((1, False), (row.large, False), (row.large, True), (GROWTH * row.large, False))
    times = [times_of(row, *case) for case in cases]
    ours, peers = np.divide(times[3], times[1])
    return Result(f"{row.op} {row.note}".strip(), [peer / own for own, peer in times], ours, peers)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("operators", nargs="*", help="only those whose name has one of these")
    wanted = options.parse_args().operators
    rows = common_rows() + rare_rows() + graph_rows()
    results = [measure(row) for row in rows if any(x in row.op for x in wanted or [""])]

    columns = ("operator", "small", "large", "symbolic", "ten times", "growth", "the peer's")
    print_heading("Speed against ONNX Runtime, the worst first", *columns)
    for result in sorted(results, key=lambda result: min(result.speeds)):
        print_row(*result.cells())
    print_heading(
        f"Growth of more than 15 times for {GROWTH} times the work, and more than the peer's",
        *columns,
    )
    for result in sorted(results, key=lambda result: -result.growth):
        if result.growth > max(15, result.peers_growth):
            print_row(*result.cells())
    speeds = [speed for result in results for speed in result.speeds]
    slow = sum(min(result.speeds) < 0.9 for result in results)
    mean = statistics.geometric_mean(speeds)
    print(f"\nGeometric mean {mean:.2f}x. {slow} of {len(results)} rows fall below 0.9x.")

    missing = sorted(set(_compiler.operators()) - {row.op for row in rows})
    if missing and not wanted:
        raise SystemExit(f"{len(missing)} operators have no row: {' '.join(missing)}")


if __name__ == "__main__":
    main()
