"""String tensors, beyond ONNX's node tests."""

import itertools

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, reference


def strings(*values):
    return np.array(values, object)


WORDS = strings("pear", "", "Éclair", "fig", "pear", "日本語")


def test_strings_move_and_compare_as_numbers_do():
    model = model_from("""g (string[n] x, int64[k] i) => (string[] y, bool[] e, string[] u) {
        c = Constant<value_strings=["fig", "date"]>()
        one = Constant<value_string="pear">()
        shape = Constant<value_ints=[2, -1]>()
        all = Concat<axis=0>(x, c)
        picked = Gather(all, i)
        e = Equal(picked, one)
        joined = StringConcat(picked, one)
        chosen = Where(e, joined, picked)
        rows = Reshape(chosen, shape)
        y = Transpose(rows)
        u = Unique(all) }""")
    check(model, {"x": WORDS, "i": np.int64([0, 7, 5, 1, -2, 4])}, oracle=onnx_runtime)


def test_sequences_and_loops_carry_strings(tmp_path):
    model = model_from("""g (seq(string[n]) s, int64 trips) => (seq(string[n]) t) {
        yes = Constant<value=bool{1}>()
        t = Loop<body = b (int64 i, bool c, seq(string[n]) old) => (bool d, seq(string[n]) new) {
            d = Identity(c)
            item = SequenceAt(old, i)
            number = Cast<to=8>(i)
            dash = Constant<value_string="-">()
            suffix = StringConcat(dash, number)
            longer = StringConcat(item, suffix)
            new = SequenceInsert(old, longer)
        }>(trips, yes, s) }""")
    inputs = {"s": [WORDS, strings("a")], "trips": np.array(4)}
    check(model, inputs, oracle=onnx_runtime).save(tmp_path / "model.tenon")
    assert tenon.load(tmp_path / "model.tenon").run(inputs)["t"][-1].tolist() == ["a-1-3"]


def test_every_way_to_give_strings():
    source = model_from("g (string[n] x) => (y) { y = Identity(x) }")
    model = tenon.compile(source)
    assert model.inputs == [("x", object, ("n",))]
    encoded = [word.encode() for word in WORDS]
    for given in (WORDS, WORDS.astype(str), list(WORDS), encoded, np.repeat(WORDS, 2)[::2]):
        assert_close(model.run({"x": given})["y"], WORDS)
    assert model.run({"x": ["a\0", b"\xff"]})["y"].tolist() == ["a\0", "\udcff"]
    assert_close(tenon.compile(source, constants={"x": WORDS}).run({})["y"], WORDS)
    for given, cause in [(strings("a", 1), "holds a int"), (np.int64([1]), r"got i64\[1\]")]:
        with pytest.raises(tenon.Error, match=cause):
            model.run({"x": given})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("float", np.float32([0.1, -0.0, 1e-20, 3e10, 314.15926, np.nan, np.inf, -np.inf])),
        ("int64", np.int64([0, -(2**63), 2**63 - 1])),
        ("uint64", np.uint64([2**64 - 1])),
        ("int8", np.int8([-128, 7])),
    ],
)
def test_casts_to_text_and_back(name, values):
    to = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    text = f"""g ({name}[n] x) => (string[n] s, {name}[n] y) {{
        s = Cast<to=8>(x) y = Cast<to={to}>(s) }}"""
    check(model_from(text), {"x": values}, oracle=onnx_runtime)


def test_text_that_is_no_number_is_refused():
    model = tenon.compile(model_from("g (string[n] x) => (y) { y = Cast<to=7>(x) }"))
    assert model.run({"x": [" +12 ", "100.5", "-1e3"]})["y"].tolist() == [12, 100, -1000]
    for text, cause in [("", "not a number"), ("1x", "not a number"), ("1e19", "out of range")]:
        with pytest.raises(tenon.Error, match=cause):
            model.run({"x": [text]})


@pytest.mark.parametrize(
    "attributes", ['delimiter="::"', 'delimiter=":", maxsplit=1', "maxsplit=9"]
)
def test_splitting(attributes):
    model = model_from(f"g (string[n,m] x) => (y, n) {{ y, n = StringSplit<{attributes}>(x) }}")
    x = strings(["a::b:::c", ""], [" é \t b\n", "::"])
    check(model, {"x": x}, oracle=reference)


def test_normalising_beyond_ascii():
    model = tenon.compile(
        model_from("""g (string[n] x) => (y) {
            y = StringNormalizer<stopwords=["éclair", "FIG"], case_change_action="UPPER">(x) }""")
    )
    y = model.run({"x": [*WORDS, "ωμέγα", "maß"]})["y"]
    assert y.tolist() == ["PEAR", "", "PEAR", "日本語", "ΩΜΈΓΑ", "MAß"]
    with pytest.raises(tenon.Error, match="not valid UTF-8"):
        model.run({"x": [b"\xc3"]})


def matcher(*patterns):
    outputs = ", ".join(f"bool[n] y{i}" for i in range(len(patterns)))
    model = model_from(f"g (string[n] x) => ({outputs}) {{ }}")
    for i, pattern in enumerate(patterns):
        node = onnx.helper.make_node("RegexFullMatch", ["x"], [f"y{i}"], pattern=pattern)
        model.graph.node.append(node)
    return model


PATTERNS = r"""
    a*b+  (a|b)*1?  (a*)*  (|a)+b  a{2}  a{1,2}?b{0,}  (ab?){2,3}  a{,2}  .*  (?s).+  [^a]*  []a-]+
    \d\D?  \w+\s\W?  [\d\s]+  [^\W1]+  [[:alpha:][:digit:]]+  [[:^lower:]]*  \pL+  \p{Lu}\PL*
    \p{^Ll}+  (?i)aé+  (?i:a)a  a(?i)a|b  (?i)[^a]+  (?i)\W  ^a$\n?  (?m)a$\n^b  \Aa\z  .*\bb\b.*
    a\B.+  \x61\x{e9}?\142*  \Qa-\E+  (?P<name>a)(?:b|1)  a\-\n?  a|b|1|  (?i)k  (?i-i:a)+
    \p{Latin}+
""".split()  # noqa: SIM905


def test_patterns_match_as_in_re2():
    alphabet = "abA1- \néÉ\N{KELVIN SIGN}"
    texts = ["".join(text) for n in range(4) for text in itertools.product(alphabet, repeat=n)]
    model, inputs = matcher(*PATTERNS), {"x": strings(*texts, "a{,2}")}
    results = tenon.compile(model).run(inputs).values()
    for pattern, got, expected in zip(PATTERNS, results, onnx_runtime(model, inputs), strict=True):
        assert inputs["x"][got != expected].tolist() == [], pattern


def test_matching_neither_backtracks_nor_recurses():
    results = tenon.compile(matcher("(a*)*b", "(a|aa)+")).run({"x": ["a" * 200_000]})
    assert [y.item() for y in results.values()] == [False, True]


@pytest.mark.parametrize(
    "pattern",
    [
        *("(a", "a)", "[a", "a**", "*", "[b-a]", "a{2,1}", "a{1001}", "a\\", r"(a)\1", r"\xg"),
        *("(?=a)", "(?<!a)b>", r"\p{Klingon}", "((a{999}){999}){999}"),
        pytest.param("(" * 100_000, id="deep"),
    ],
)
def test_bad_patterns_are_refused(pattern):
    with pytest.raises(tenon.Error, match=r"\(RegexFullMatch\): the pattern: "):
        tenon.compile(matcher(pattern))
