"""Each reason for which a copy stays, the removal beside it, and the traps."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import tenon
from helpers import assert_close, check, command, model_from, random, step_kinds

INPUTS = "float[4,4] x, float[4,4] w, int64[1,1] at, float[1,4] row, bool flag, int64 trips"
WEIGHTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "flat": [16],
    "square": [4, 4],
    "tall": [8, 2],
    "pair": np.float32([[5, 6]]),
    "table": random(4, 4, seed=9),
}


class TensorMove(OpRun):
    op_domain = "ai.tenon"

    def _run(self, x, pinned=0):
        return (x.copy(),)


def build(outputs, body, functions=""):
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    model = model_from(f"g ({INPUTS}) => ({results}) {{ {body} }} {functions}", **WEIGHTS)
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    return model


def copies(outputs, body, functions="", **options):
    """Checks the answers, and that no input changes unasked. Returns the reason for each copy."""
    model = build(outputs, body, functions)
    compiled = [tenon.compile(model, opt_level=level, **options) for level in (1, 0)]
    given_away = {*options.get("donate", ()), *options.get("alias", {}).values()}
    for flag, trips in ((True, 3), (False, 2), (True, 1)):
        inputs = {"x": random(4, 4), "w": random(4, 4, seed=1), "row": random(1, 4)}
        inputs |= {"at": np.array([[1]]), "flag": np.array(flag), "trips": np.array(trips)}
        expected = ReferenceEvaluator(model, new_ops=[TensorMove]).run(None, inputs)
        for candidate in compiled:
            given = {name: array.copy() for name, array in inputs.items()}
            results = candidate.run(given)
            for got, wanted in zip(results.values(), expected, strict=True):
                assert_close(got, wanted)
            for name in inputs.keys() - given_away:
                np.testing.assert_array_equal(given[name], inputs[name])
            for output, name in options.get("alias", {}).items():
                np.testing.assert_array_equal(given[name], results[output])
    return [copy["reason"] for copy in compiled[0].report()["copies"]]


def only(reasons, *parts):
    assert len(reasons) == 1, reasons
    assert all(part in reasons[0] for part in parts), reasons[0]


def loop(results, initial, body, carried, outputs):
    parameters = ", ".join(f"float[] {name}" for name in carried.split())
    returned = ", ".join(f"float[] {name}" for name in outputs.split())
    return f"""{results} = Loop(trips, flag, {initial}) <body = b (int64 i, bool c, {parameters})
        => (bool go, {returned}) {{ go = Identity(c) {body} }}>"""


def branches(result, then, otherwise):
    return f"""{result} = If(flag) <then_branch = t () => (float[] yes) {{ {then} }},
        else_branch = e () => (float[] no) {{ {otherwise} }}>"""


# 1. Pinned.


def test_a_pinned_copy_stays_and_a_plain_one_goes():
    body = "a = Neg(x) b = ai.tenon.TensorMove<pinned={}>(a) y = Relu(b)"
    only(copies("y", body.format(1)), "pinned")
    assert copies("y", body.format(0)) == []


def test_pinned_copies_are_not_folded_or_merged():
    body = """a = ai.tenon.TensorMove<pinned=1>(table) b = ai.tenon.TensorMove<pinned=1>(table)
              s = Add(a, b) y = Mul(s, x)"""
    assert ["pinned" in reason for reason in copies("y", body)] == [True, True]


# 2. Constants, and inputs that are not donated.

PASS_THROUGH = '<domain: "local", opset_import: ["" : 20]> pass (p) => (q) { q = Identity(p) }'
THROUGH_VIEWS = """a = Reshape({}, flat) b = local.pass(a) c = Reshape(b, tall)
                   s = ScatterND(c, at, pair) y = ReduceSum(s, zero)"""


def test_a_constant_is_never_written():
    only(copies("y", THROUGH_VIEWS.format("table"), PASS_THROUGH), '"s" (ScatterND)', "constant")


def test_an_external_constant_is_never_written(tmp_path):
    model = build("y", "y = ScatterND(table, at, row)")
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=60)
    compiled = tenon.compile(path)
    only([copy["reason"] for copy in compiled.report()["copies"]], "constant")
    inputs = {info.name: np.zeros(info.shape, info.dtype) for info in compiled.inputs}
    for at in (1, 2):
        expected = WEIGHTS["table"].copy()
        expected[at] = 0
        assert_close(compiled.run(inputs | {"at": np.array([[at]])})["y"], expected)


def test_an_input_is_written_only_if_donated():
    body = THROUGH_VIEWS.format("x")
    only(copies("y", body, PASS_THROUGH), '"s" (ScatterND)', 'input "x", which is not donated')
    assert copies("y", body, PASS_THROUGH, donate=["x"]) == []


@pytest.mark.parametrize("source", ["x", "table"])
def test_a_copy_that_nothing_writes_goes(source):
    assert copies("y", f"a = ai.tenon.TensorMove({source}) y = Add(a, w)") == []


# 3. Two writers, a reader that depends on the writer, and loops.


def test_of_two_writers_the_last_keeps_the_original():
    body = "a = Neg(x) y = ScatterND(a, at, row) z = ScatterND<reduction='add'>(a, at, row)"
    only(copies("y z", body.replace("'", '"')), '"y" (ScatterND) and node "z"', "second keeps")
    assert copies("z", "a = Neg(x) y = ScatterND(a, at, row) z = ScatterND(y, at, row)") == []


def test_writers_in_different_branches_share_the_original():
    body = branches("y", "yes = ScatterND(x, at, row)", "n = Neg(row) no = ScatterND(x, at, n)")
    assert copies("y", body, alias={"y": "x"}) == []


def test_a_branch_may_leave_the_value_as_it_is():
    body = branches("y", "yes = ScatterND(x, at, row)", "no = Identity(x)")
    assert copies("y", body, alias={"y": "x"}) == []
    assert copies("y", "x2 = Neg(x) " + body.replace("(x", "(x2")) == []


def test_a_reader_of_the_old_value_runs_first_unless_it_needs_the_new_one():
    body = "a = Neg(x) s = ScatterND(a, at, row) y = Sub(s, a)"
    only(copies("y", body), '"y" (Sub) needs the old value after node "s"')
    assert copies("s y", "a = Neg(x) s = ScatterND(a, at, row) y = Sub(w, a)") == []


def test_fusion_does_not_tie_a_reader_of_the_old_value_to_the_new():
    for reader_first in (True, False):
        read, write = "old = GatherND(x, at)", "s = ScatterND(x, at, row)"
        body = f"{read} {write}" if reader_first else f"{write} {read}"
        assert copies("s y", body + " y = Add(old, s)", alias={"s": "x"}) == []


def test_readers_of_a_copy_run_before_a_later_writer_of_its_source():
    body = "a = Neg(x) m = ai.tenon.TensorMove(a) s = ScatterND(a, at, row) y = Relu(m)"
    assert copies("s y", body) == []


def test_a_loop_does_not_write_an_outer_value_that_it_reads_again():
    body = "a = Neg(x) b = Neg(w) " + loop(
        "y", "b", 's = ScatterND<reduction="add">({}, at, row) n = Add(s, {})', "v", "n"
    )
    outer = body.replace("{}, at", "a, at").replace("s, {}", "s, v")
    only(copies("y", outer), 'next iteration of node "y" (Loop)')
    assert copies("y", body.replace("{}, at", "v, at").replace("s, {}", "s, a")) == []


# 4. One operator reads the source and writes the copy.


def test_an_operator_does_not_write_what_it_reads_at_other_positions():
    body = "a = Neg(x) top = Slice({}, zero, one) y = ScatterND(a, at, top)"
    only(copies("y", body.format("a")), '"y" (ScatterND) reads the source', "other positions")
    assert copies("y", body.format("w")) == []


def test_an_alias_is_written_in_place_only_at_the_same_positions():
    assert copies("y", "y = Add(x, w)", alias={"y": "x"}) == []
    only(copies("y", "t = Transpose(x) y = Add(t, w)", alias={"y": "x"}), "other positions")


# 5. One value in two places.


def test_one_value_cannot_be_two_outputs():
    only(copies("y z", "y = Neg(x) z = Identity(y)"), 'output "y"', 'output "z"')
    assert copies("z", "y = Neg(x) z = Reshape(y, tall)") == []


def test_an_input_or_a_constant_that_is_an_output_is_copied():
    only(copies("y", "y = Identity(x)"), 'output "y"', 'input "x"')
    only(copies("y", "y = Identity(table)"), 'output "y"', "a constant")
    assert copies("y", "y = Identity(x)", alias={"y": "x"}) == []


def test_state_that_is_also_returned_is_copied():
    model = build("y z", "y = Add(x, w) z = Neg(y)")
    report = tenon.compile(model, state={"y": "x"}, outputs=["y"]).report()
    only([copy["reason"] for copy in report["copies"]], 'output "y"', 'state "x"')
    assert tenon.compile(model, state={"y": "x"}).report()["copies"] == []


def test_an_operand_of_two_concats_is_copied_once():
    start = "a = Neg(x) b = Neg(w) c = Relu(w) y = Concat<axis=0>(a, b) "
    only(copies("y z", start + "z = Concat<axis=1>(c, a)"), "two places")
    assert copies("y z", start + "d = Relu(x) z = Concat<axis=1>(c, d)") == []


@pytest.mark.parametrize("axis", [0, 1])
def test_concats_that_extend_one_another_share_a_buffer(axis):
    body = f"""a = Neg(x) b = Relu(w) ab = Concat<axis={axis}>(a, b)
        p = Sigmoid(ab) c = ReduceMax(p, axes) abc = Concat<axis={axis}>(a, b, c)
        q = Tanh(abc) d = ReduceSum(q, axes) y = Concat<axis={axis}>(a, b, c, d)"""
    body = body.replace("axes", ("zero", "one")[axis])
    assert copies("y", body) == []
    # Without loop fusion, each Concat needs a buffer.
    assert copies("y", body, disable=["fuse_loops"]) == []
    assert len(copies("y", body, disable=["fuse_loops", "share_prefixes"])) == 5


def test_a_concat_that_is_overwritten_leaves_the_one_that_extends_it_whole():
    body = """a = Neg(x) b = Relu(w) ab = Concat<axis=0>(a, b) z = ScatterND(ab, at, row)
        y = Concat<axis=0>(a, b, z)"""
    assert copies("y z", body) != []


def test_a_concat_is_placed_through_an_expand_that_repeats_nothing():
    body = """a = Neg(x) b = Neg(w) c = Concat<axis=0>(a, b) d = Expand(c, unit) e = Relu(d)
              y = Concat<axis=0>(d, e, d)"""
    assert len(copies("y", "unit = Constant<value_ints=[1,1,1]>() " + body)) == 1


def test_a_placement_that_a_kernel_cannot_write_keeps_its_copy():
    only(copies("y", "a = MatMul(x, table) y = Transpose(a)"), "strides", '"a" (MatMul)')
    assert copies("y", "a = MatMul(x, table) b = Neg(w) y = Concat<axis=1>(b, a)") == []


# Traps.


def test_a_reader_through_a_pass_through_call():
    body = "a = Neg(x) b = local.pass(a) s = ScatterND(a, at, row) "
    only(copies("y", body + "y = Sub(s, b)", PASS_THROUGH), '"y" (Sub)', '"s" (ScatterND)')
    assert copies("s y", body + "y = Sub(w, b)", PASS_THROUGH) == []


def test_a_view_between_the_copy_and_its_writer():
    body = """a = Neg(x) m = ai.tenon.TensorMove(a) v = Reshape(m, tall)
              s = ScatterND(v, at, pair) back = Reshape(s, square) """
    only(copies("y", body + "y = Sub(back, a)"), '"y" (Sub)', '"s" (ScatterND)')
    assert copies("back y", body + "y = Relu(a)") == []


def test_state_that_is_written_elsewhere_in_the_graph():
    body = """m = ai.tenon.TensorMove(x) kept = ScatterND<reduction="add">(x, at, row)
              y = Sub(m, {})"""
    for other, count in (("kept", 1), ("w", 0)):
        model = build("kept y", body.format(other))
        compiled = tenon.compile(model, state={"kept": "x"})
        assert len(compiled.report()["copies"]) == count
        session, x = compiled.session(), np.zeros((4, 4), np.float32)
        inputs = {info.name: np.ones(info.shape, info.dtype) for info in compiled.inputs}
        for _ in range(3):
            x, y = ReferenceEvaluator(model, new_ops=[TensorMove]).run(None, inputs | {"x": x})
            assert_close(session.run(inputs)["y"], y)
            assert_close(session.state["x"], x)


def test_two_sibling_copies_of_one_source():
    body = """a = Neg(x) m = ai.tenon.TensorMove(a) n = ai.tenon.TensorMove(a) r = Neg(row)
              y = ScatterND(m, at, row) z = ScatterND(n, at, r)"""
    assert len(copies("y z", body)) == 1
    assert len(copies("y z", body, disable=["cse"])) == 1


def test_an_alias_that_names_another_output_than_the_scatter():
    body = "s = ScatterND(x, at, row) y = Neg(w)"
    assert len(copies("s y", body, alias={"y": "x"})) == 1
    assert copies("s y", body, alias={"s": "x"}) == []


def test_two_aliases_that_change_places():
    assert copies("y z", "y = Neg(w) z = Neg(x)", alias={"y": "x", "z": "w"}) != []


def test_a_loop_body_that_swaps_two_carried_values():
    start = "a = Neg(x) b = Neg(w) "
    for second, count in (("Identity(u)", 0), ("Add(u, v)", 0), ("Identity(v)", 1)):
        body = loop("s, t", "a, b", f"p = Identity(v) q = {second}", "u v", "p q")
        assert len(copies("y z", start + body + " y = Neg(s) z = Neg(t)")) == count


def test_split_and_slice_are_views_and_concat_is_written_in_place():
    body = """a = Neg(x) l, r = Split<axis=1, num_outputs=2>(a) p = Relu(r) q = Sigmoid(l)
              c = Concat<axis=1>(p, q) t = Slice(w, one, two) u = Neg(t) y = Concat<axis=0>(u, c)"""
    assert copies("y", body) == []


def test_the_command_names_the_conflicting_nodes(tmp_path):
    model = build("y", "a = Neg(x) s = ScatterND(a, at, row) y = Sub(s, a)")
    onnx.save(model, tmp_path / "m.onnx")
    assert (
        '"a", 64 bytes: node "y" (Sub) needs the old value after node "s" (ScatterND) has'
        in command("inspect", tmp_path / "m.onnx")
    )


def test_a_concat_that_only_an_elementwise_chain_reads_has_no_buffer():
    model = model_from(
        """g (float[n,37] a, float[n,5] b) => (y) {
            c = Concat<axis=1>(a, b, a) s = Mul(c, scale) y = Relu(s) }""",
        scale=random(79),
    )
    compiled = check(model, {"a": random(3, 37), "b": random(3, 5)})
    assert step_kinds(compiled) == ["elementwise"]
