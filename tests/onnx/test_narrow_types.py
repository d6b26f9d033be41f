"""Casts of the narrow types, bit for bit against ml_dtypes and `onnx.reference`."""

import numpy as np
import onnx
import pytest

import tenon
from helpers import check, model_from, reference

FLOATS = "float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float4e2m1 float6e2m3 float6e3m2"
TYPES = [*FLOATS.split(), "float8e8m0", "int4", "uint4", "int2", "uint2"]


def number(name):
    return getattr(onnx.TensorProto, name.upper())


def every_value(name):
    bits = int(name.removeprefix("float").removeprefix("u").removeprefix("int")[0])
    return np.arange(2**bits, dtype=np.uint8).view(
        onnx.helper.tensor_dtype_to_np_dtype(number(name))
    )


def assert_same(got, expected):
    """The same values and signs of zero, and NaN in the same places."""
    assert got.dtype == expected.dtype
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize("name", TYPES)
def test_every_value_and_every_tie_converts(name):
    codes = every_value(name)
    exact = np.sort(codes.astype(np.float32))
    ties = exact[:-1] / 2 + exact[1:] / 2
    x = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    if "float" in name:
        extremes = np.float32([np.inf, np.nan, 1e-42, 3e38, 464, 465, 248, 61439, 61440])
        x = np.concatenate([x, extremes, -extremes])
    to = number(name)
    model = model_from(
        f"""g ({name}[n] codes, float[m] x) => (wide, saturated, nearest, down) {{
          wide = Cast<to = 1>(codes)
          saturated = Cast<to = {to}>(x)
          nearest = Cast<to = {to}, saturate = 0, round_mode = "nearest">(x)
          down = Cast<to = {to}, round_mode = "down">(x)
        }}""",
        opset=28,
    )
    inputs = {"codes": codes, "x": x}
    outputs = tenon.compile(model).run(inputs).values()
    for got, expected in zip(outputs, reference(model, inputs), strict=True):
        if name == "float8e8m0" and got.shape == x.shape:
            # The reference turns infinity into NaN even where the operator's text saturates it.
            got, expected = got[~np.isinf(x)], expected[~np.isinf(x)]
        assert_same(got, expected)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", TYPES)
def test_initializers_are_unpacked(name, raw):
    values = every_value(name)[1:]
    values = values[np.isfinite(values.astype(np.float32))]
    model = model_from("g () => (y) { y = Identity(w) }", opset=28)
    tensor = onnx.helper.make_tensor("w", number(name), values.shape, values, raw=raw)
    model.graph.initializer.append(tensor)
    assert_same(tenon.compile(model).run({})["y"], values)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_bit_cast_of_every_half(name):
    model = model_from(
        f"""g (uint16[n] bits, {name}[n] x) => (y, back) {{
          y = BitCast<to = {number(name)}>(bits)
          back = BitCast<to = 4>(x)
        }}""",
        opset=28,
    )
    bits = np.arange(2**16, dtype=np.uint16)
    x = bits.view(onnx.helper.tensor_dtype_to_np_dtype(number(name)))
    outputs = tenon.compile(model).run({"bits": bits, "x": x})
    with np.errstate(invalid="ignore"):
        assert_same(outputs["y"], x)
        assert_same(outputs["back"].view(x.dtype), x)


@pytest.mark.parametrize("name", [name for name in FLOATS.split() if name.startswith("float8")])
def test_every_8_bit_float_is_classified(name):
    model = model_from(f"g ({name}[n] x) => (a, b) {{ a = IsNaN(x) b = IsInf(x) }}")
    x = every_value(name)
    check(model, {"x": x}, oracle=lambda *_: [np.isnan(x), np.isinf(x)])


def test_arithmetic_on_a_narrow_type_is_refused():
    model = model_from("g (int4[2] x) => (y) { y = Add(x, x) }", opset=28)
    with pytest.raises(tenon.Error, match="i4"):
        tenon.compile(model)
