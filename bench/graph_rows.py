"""Rows that take a small graph: operators that work only among others, and those that ONNX Runtime
lacks, for which it runs their formula."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from operator_rows import WIDTH, Given, Row, between, ints, normal, whole, x


def matrix(n: int) -> list[Given]:
    return [x(n, WIDTH)]


def control_flow() -> Iterator[Row]:
    yield Row(
        "If",
        lambda n: [x(n, WIDTH), Given(np.array([True]))],
        nodes="""y0 = If <then_branch = a () => (u) { u = Relu(x0) },
                          else_branch = b () => (v) { v = Neg(x0) }> (x1)""",
    )
    yield Row(
        "Loop",
        lambda n: [x(1, WIDTH), np.int64(n)],
        nodes="""y0 = Loop <body = b (int64 i, bool on, float[1, 1024] h) => (more, next) {
                     more = Identity(on)  next = Tanh(h) }> (x1, "", x0)""",
    )
    yield Row(
        "Scan",
        lambda n: [x(n, WIDTH), normal(WIDTH)],
        nodes="""last, y0 = Scan <num_scan_inputs = 1, body = b (float[1024] h, float[1024] row)
                     => (next, shown) { next = Add(h, row)  shown = Tanh(next) }> (x1, x0)""",
    )
    yield Row("Constant", matrix, nodes="c = Constant <value_float = 2.0> ()  y0 = Mul(x0, c)")
    for op in ("Optional", "OptionalGetElement"):
        yield Row(op, matrix, nodes="o = Optional(x0)  y0 = OptionalGetElement(o)")
    yield Row("OptionalHasElement", matrix, nodes="o = Optional(x0) y0 = OptionalHasElement(o)")


def sequences() -> Iterator[Row]:
    split, join = "s = SplitToSequence(x0)", "y0 = ConcatFromSequence <axis = 0> (t)"
    for op, nodes in {
        "SplitToSequence": f"{split} y0 = SequenceAt(s, x1)",
        "SequenceAt": "s = SequenceConstruct(x0, x0) y0 = SequenceAt(s, x1)",
        "SequenceLength": f"{split} y0 = SequenceLength(s)",
        "ConcatFromSequence": f"t = SplitToSequence(x0) {join}",
        "SequenceConstruct": f"t = SequenceConstruct(x0, x0) {join}",
        "SequenceEmpty": f"s = SequenceEmpty() t = SequenceInsert(s, x0) {join}",
        "SequenceInsert": f"{split} t = SequenceInsert(s, x0, x1) {join}",
        "SequenceErase": f"{split} u = SequenceInsert(s, x0) t = SequenceErase(u, x1) {join}",
        "SequenceMap": f"""{split}
            t = SequenceMap <body = b (float[1, 1024] u) => (float[1, 1024] v)
                                 {{ v = Relu(u) }}> (s) {join}""",
    }.items():
        yield Row(op, lambda n: [x(n, WIDTH), Given(np.array(0))], nodes=nodes)


def new_formulas() -> Iterator[Row]:
    def row(op: str, operands: Any, formula: str, **attributes: Any) -> Row:
        return Row(op, operands, attributes, opset=29, peers_nodes=formula)

    def pair(n: int) -> list[Given]:
        return [x(n, WIDTH), x(n, WIDTH)]

    one = "one = Constant <value_float = 1.0> ()"
    yield row("Expm1", matrix, f"{one} e = Exp(x0) y0 = Sub(e, one)")
    yield row("Log1p", lambda n: [between(0, 9, n, WIDTH)], f"{one} s = Add(x0, one) y0 = Log(s)")
    yield row("GeGLU", pair, "g = Gelu(x0) y0 = Mul(g, x1)")
    yield row("SwiGLU", pair, "g = Swish(x0) y0 = Mul(g, x1)")
    yield row(
        "LogCumSumExp",
        matrix,
        "a = Constant <value_int = 1> () e = Exp(x0) s = CumSum(e, a) y0 = Log(s)",
        axis=1,
    )
    yield row(
        "GroupedMatMul",
        lambda n: [x(n, 128), normal(8, 128, 128), whole(8, n, 1)],
        """a = Constant <value_ints = [1]> ()  i = Squeeze(x2, a)  w = Gather(x1, i)
           r = Unsqueeze(x0, a)  y0 = MatMul(r, w)""",
    )
    constants = """four = Constant <value = uint8 {4}> ()  low = Constant <value = uint8 {15}> ()
                   last = Constant <value_ints = [-1]> ()"""
    yield row(
        "Pack",
        lambda n: [whole(16, n, WIDTH, dtype=np.uint8)],
        f"""{constants} pairs = Constant <value_ints = [0, -1, 2]> ()  p = Reshape(x0, pairs)
            a, b = Split <axis = 2, num_outputs = 2> (p)
            h = BitShift <direction = "LEFT"> (b, four)
            o = BitwiseOr(a, h)  y0 = Squeeze(o, last)""",
        bits=4,
    )
    yield row(
        "Unpack",
        lambda n: [whole(256, n, WIDTH, dtype=np.uint8), np.int64(2 * WIDTH)],
        f"""{constants} u = Unsqueeze(x0, last)  a = BitwiseAnd(u, low)
            b = BitShift <direction = "RIGHT"> (u, four)  c = Concat <axis = 2> (a, b)
            y0 = Flatten(c)""",
        bits=4,
    )
    # Each block has the scale 1, which is 0x3c00 in f16.
    yield Row(
        "DequantizePacked",
        lambda n: [
            Given(np.tile(np.r_[0, 0x3C, 0:32].astype(np.uint8), (n * 32, 1))),
            ints(2, 32),
        ],
        opset=29,
        nodes="""y0 = DequantizePacked <format = "gguf:q8_0", shape = [$n, 1024]> (x0)""",
        peers_nodes="""s, c = Split <axis = 1> (x0, x1)  f = Cast <to = 1> (c)
                       one = Constant <value_float = 1.0> ()  p = Mul(f, one)
                       rows = Constant <value_ints = [-1, 1024]> ()  y0 = Reshape(p, rows)""",
    )
    yield Row(
        "CausalConvWithState",
        lambda n: [x(n, 256, 64), normal(256, 1, 4)],
        opset=29,
        large=10,
        nodes="y0, state = CausalConvWithState(x0, x1)",
        peers_nodes="y0, state = com.microsoft.CausalConvWithState(x0, x1)",
    )
    heads = '<q_num_heads = 4, kv_num_heads = 4, update_rule = "linear"> (x0, x1, x2)'
    yield Row(
        "LinearAttention",
        lambda n: [x(n, 32, 128) for _ in "qkv"],
        opset=29,
        large=4,
        nodes=f"y0, state = LinearAttention {heads}",
        peers_nodes=f"y0, state = com.microsoft.LinearAttention {heads}",
    )
    yield Row(
        "ai.onnx.preview.FlexAttention",
        lambda n: [x(n, 4, 128, 64) for _ in "qkv"],
        large=2,
        opset=26,
        peers_nodes="y0 = Attention(x0, x1, x2)",
    )


def training() -> Iterator[Row]:
    def row(op: str, states: int, formula: str, **attributes: Any) -> Row:
        return Row(
            f"ai.onnx.preview.training.{op}",
            lambda n: (
                [np.float32(0.1), np.int64(0), x(n, WIDTH), x(n, WIDTH)]
                + [between(1, 2, n, WIDTH) for _ in range(states)]
            ),
            {"norm_coefficient": 0.0} | attributes,
            outputs=1 + states,
            peers_nodes=f"""half = Constant <value_float = 0.5> ()  square = Mul(x3, x3)  {formula}
                            change = Mul(x0, direction)  y0 = Sub(x2, change)""",
        )

    yield row("Adagrad", 1, "y1 = Add(x4, square)  root = Sqrt(y1)  direction = Div(x3, root)")
    yield row(
        "Momentum",
        1,
        "kept = Mul(x4, half)  y1 = Add(kept, x3)  direction = Identity(y1)",
        alpha=0.5,
        beta=1.0,
        mode="standard",
    )
    yield row(
        "Adam",
        2,
        "y1 = Mean(x4, x3)  y2 = Mean(x5, square)  root = Sqrt(y2)  direction = Div(y1, root)",
        alpha=0.5,
        beta=0.5,
    )
    for op, comparison in (("MaximumGrad", "GreaterOrEqual"), ("MinimumGrad", "LessOrEqual")):
        yield Row(
            f"ai.tenon.{op}",
            lambda n: [x(n, WIDTH) for _ in "gab"],
            outputs=2,
            peers_nodes=f"""zero = Constant <value_float = 0.0> ()  wins = {comparison}(x1, x2)
                            y0 = Where(wins, x0, zero)  y1 = Where(wins, zero, x0)""",
        )


def passing_on() -> Iterator[Row]:
    """So does a collective on one rank. bench/distributed.py times several."""
    copy = "y0 = Identity(x0)"
    for op in ("AllGather", "AllReduce", "Broadcast", "ReduceScatter", "TensorMove"):
        yield Row(f"ai.tenon.{op}", matrix, peers_nodes=copy)
    yield Row("ai.tenon.Require", lambda n: [x(n, WIDTH), np.int64(0)], peers_nodes=copy)


def graph_rows() -> list[Row]:
    return [*control_flow(), *sequences(), *new_formulas(), *training(), *passing_on()]
