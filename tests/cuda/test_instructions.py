"""Each instruction: the interpreter against the GPU, and the driver at hand against NumPy.

With no GPU, the first comparison is rehearsed between two copies of the simulator.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from cuda_simulator import Driver
from cuda_simulator.instructions import FLOATS, FORMS, dtype_of
from cuda_simulator.toolkit import needs, spills


@pytest.fixture(scope="module")
def interpreter(driver, tmp_path_factory):
    """It is loaded after `driver`, so that the name libcuda.so.1 goes on meaning that one."""
    built = Path(shutil.which("tenon")).parents[1] / "cuda-simulator" / "libcuda.so.1"
    return Driver(shutil.copy(built, tmp_path_factory.mktemp("simulator")))


@np.errstate(all="ignore")
def assert_same(form, got, expected):
    """Any NaN stands for any other. Without a tolerance, all other bits are the same."""
    unsigned = f"u{got.itemsize}"
    agrees = (got.view(unsigned) == expected.view(unsigned)) | (got != got) & (expected != expected)
    if form.tolerance:
        agrees |= np.abs(got - expected) <= form.tolerance * np.maximum(np.abs(expected), 1)
    wrong = np.flatnonzero(~agrees.all(1))
    examples = [
        f"{[x[i].tolist() for x in form.inputs()]} gives {got[i]}, not {expected[i]}"
        for i in wrong[:: len(wrong) // 4 + 1]
    ]
    assert not examples, f"{form.name}: {len(wrong)} differ: {'; '.join(examples)}"


def runnable(name, driver):
    if FORMS[name].target > driver.capability:
        pytest.skip(f"needs sm_{FORMS[name].target}")
    return FORMS[name]


@pytest.mark.parametrize("name", FORMS)
def test_the_interpreter_agrees_with_the_device(driver, interpreter, name):
    form = runnable(name, driver)
    for got, expected in zip(form.run(interpreter), form.run(driver), strict=True):
        assert_same(form, got, expected)


def exactly(function):
    """On Python's integers, wrapped to 64 bits. The first argument is the operands' width."""

    def apply(*arrays):
        exact = function(8 * arrays[0].itemsize, *(array.astype(object) for array in arrays))
        return (exact % 2**64).astype(np.uint64)

    return apply


def truncated_quotient(_, a, b):
    return abs(a) // abs(b) * np.where((a < 0) == (b < 0), 1, -1).astype(object)


def signed_extreme(pick):
    return lambda a, b: np.where(
        a == b, np.where(np.signbit(a) == (pick is np.fmin), a, b), pick(a, b)
    )


# By the name of a form without its last type. Each result is then converted to that of the form.
ORACLES = {
    **dict.fromkeys(("add", "add.rn"), np.add),
    **dict.fromkeys(("sub", "sub.rn"), np.subtract),
    **dict.fromkeys(("mul.lo", "mul.rn"), np.multiply),
    "mul.hi": exactly(lambda bits, a, b: a * b >> bits),
    "mul.wide": exactly(lambda _, a, b: a * b),
    "mad.lo": exactly(lambda _, a, b, c: a * b + c),
    "mad.hi": exactly(lambda bits, a, b, c: (a * b >> bits) + c),
    "mad.wide": exactly(lambda _, a, b, c: a * b + c),
    "div": exactly(truncated_quotient),
    "rem": np.fmod,
    "shl": exactly(lambda _, a, n: a << n),
    "shr": exactly(lambda _, a, n: a >> n),
    "shf.l.wrap": exactly(lambda _, a, b, n: (b << 32 | a) << n % 32 >> 32),
    "shf.r.clamp": exactly(lambda _, a, b, n: (b << 32 | a) >> np.minimum(n, 32)),
    "popc": exactly(np.frompyfunc(lambda _, a: a.bit_count(), 2, 1)),
    "clz": exactly(np.frompyfunc(lambda bits, a: bits - a.bit_length(), 2, 1)),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "selp": lambda a, b, p: np.where(p, a, b),
    "neg": np.negative,
    "abs": np.abs,
    "min": signed_extreme(np.fmin),
    "max": signed_extreme(np.fmax),
    "div.rn": np.divide,
    "sqrt.rn": np.sqrt,
    "ex2.approx": np.exp2,
    "setp.lt": np.less,
    "setp.ge": np.greater_equal,
    "setp.eq": np.equal,
    "setp.neu": np.not_equal,
    "setp.gtu": lambda a, b: ~(a <= b),
    **{f"cvt.rni.{t}": np.rint for t in ("f16", "f32", "f64")},
    **{f"cvt.rmi.{t}": np.floor for t in ("f16", "f32", "f64")},
    **{f"cvt.{t}": np.copy for t in ("s8", "u16", "s32", "u64", "s64", *FLOATS)},
    **{f"cvt.rn.{t}": np.copy for t in ("f16", "f32", "f64")},
    **{f"cvt.rn.{t}x2": lambda a, b: np.hstack([b, a]) for t in ("f16", "bf16")},
}


@pytest.mark.parametrize("name", [name for name in FORMS if name.rpartition(".")[0] in ORACLES])
def test_an_instruction_agrees_with_numpy(driver, name):
    form = runnable(name, driver)
    with np.errstate(all="ignore"):
        inputs = [np.where(x != x, np.array(np.nan, "f").astype(x.dtype), x) for x in form.inputs()]
        expected = ORACLES[name.rpartition(".")[0]](*inputs).astype(dtype_of(form.results))
    assert_same(form, form.run(driver)[0], expected)


@pytest.mark.parametrize("name", ["add.cc.u32", "add.cc.s64", "sub.cc.u32", "sub.cc.s64"])
def test_carries_make_wider_integers(driver, name):
    def joined(*words):
        size = words[0].itemsize
        return sum(x.view(f"u{size}").astype(object) << 8 * size * i for i, x in enumerate(words))

    a, b, c = FORMS[name].inputs()
    exact = joined(a, b) + (1 if name.startswith("add") else -1) * joined(b, c)
    assert (joined(*FORMS[name].run(driver)) == exact % 2 ** (3 * 8 * a.itemsize)).all()


def test_a_tiny_addend_breaks_a_tie_in_bf16(driver):
    """17 * 17 lies midway between 288 and 290."""
    function = driver.function(driver.module(FORMS["fma.rn.bf16"].ptx()), "form")
    factors = np.full(3, 17, FLOATS["bf16"])
    addends = np.array([-1e-30, 0, 1e-30], FLOATS["bf16"])
    sums, *_ = driver.run(function, np.zeros_like(factors), factors, factors, addends, block=3)
    assert sums.tolist() == [288, 288, 290]


@needs("ptxas")
def test_ptxas_accepts_every_form(tmp_path):
    header, _, _ = FORMS["add.rn.bf16"].ptx().partition(".visible")
    kernels = (form.ptx().partition(".entry form")[2] for form in FORMS.values())
    module = header + "".join(f".entry form{i}{kernel}" for i, kernel in enumerate(kernels))
    assert spills(module, "sm_90", tmp_path) == {}
