"""Element types, as ONNX numbers them and as ONNX Runtime, Tenon and NumPy name them."""

from typing import Any, NamedTuple

import numpy as np

from tenon._arrays import DTYPES
from tenon.ort._errors import CallError


class ElementType(NamedTuple):
    number: int
    name: str
    tenon_name: str
    # ONNX Runtime packs several elements into a byte, where Tenon and NumPy give each its own.
    is_packed: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.tenon_name]


_TYPES = [
    ElementType(1, "float", "f32"),
    ElementType(2, "uint8", "u8"),
    ElementType(3, "int8", "i8"),
    ElementType(4, "uint16", "u16"),
    ElementType(5, "int16", "i16"),
    ElementType(6, "int32", "i32"),
    ElementType(7, "int64", "i64"),
    ElementType(8, "string", "string"),
    ElementType(9, "bool", "bool"),
    ElementType(10, "float16", "f16"),
    ElementType(11, "double", "f64"),
    ElementType(12, "uint32", "u32"),
    ElementType(13, "uint64", "u64"),
    ElementType(16, "bfloat16", "bf16"),
    ElementType(17, "float8e4m3fn", "f8e4m3fn"),
    ElementType(18, "float8e4m3fnuz", "f8e4m3fnuz"),
    ElementType(19, "float8e5m2", "f8e5m2"),
    ElementType(20, "float8e5m2fnuz", "f8e5m2fnuz"),
    ElementType(21, "uint4", "u4", is_packed=True),
    ElementType(22, "int4", "i4", is_packed=True),
    ElementType(23, "float4e2m1", "f4e2m1", is_packed=True),
    ElementType(24, "float8e8m0", "f8e8m0"),
    ElementType(25, "uint2", "u2", is_packed=True),
    ElementType(26, "int2", "i2", is_packed=True),
    ElementType(27, "float6e2m3", "f6e2m3", is_packed=True),
    ElementType(28, "float6e3m2", "f6e3m2", is_packed=True),
]
BY_NUMBER = {kind.number: kind for kind in _TYPES}
BY_TENSOR_TYPE = {f"tensor({kind.name})": kind for kind in _TYPES}
_BY_DTYPE = {kind.dtype: kind for kind in _TYPES}
STRING = BY_TENSOR_TYPE["tensor(string)"]


def element_type(given: Any) -> ElementType:
    """From ONNX's number, or from whatever `np.dtype` takes."""
    try:
        if isinstance(given, int):
            return BY_NUMBER[given]
        dtype = np.dtype(given)
        return STRING if dtype.kind in "SU" else _BY_DTYPE[dtype]
    except (KeyError, TypeError):
        raise CallError(f"the element type {given!r} is not supported") from None
