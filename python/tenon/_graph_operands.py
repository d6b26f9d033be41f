"""From Python's arrays, numbers and types to what the C++ `Graph` takes."""

import functools
import importlib
import operator
from contextlib import suppress
from typing import Any

import numpy as np

from tenon import _numbers
from tenon._arrays import DTYPES, encoded, name_of_dtype
from tenon._core import Error

_Array = np.ndarray[Any, Any]


@functools.cache
def compiler() -> Any:
    """It loads LLVM, which a process that only runs models must not."""
    return importlib.import_module("tenon._compiler")


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str):
        importlib.import_module("ml_dtypes")  # which teaches NumPy names such as "bfloat16"
    with suppress(TypeError):
        known = np.dtype(dtype)
        if known.kind in "OSTU":
            return "string"
        if name := name_of_dtype(known if known.isnative else known.newbyteorder("=")):
            return name
    raise Error(f"the element type {dtype} is not supported")


def _size(size: Any) -> int | str:
    return "" if size is None else size if isinstance(size, str) else operator.index(size)


def tensor_type(dtype: Any, shape: Any) -> Any:
    name = _dtype_name(dtype)
    try:
        return compiler().TensorType.of(name, [_size(size) for size in shape])
    except TypeError:
        raise Error(f"expected a list of sizes and names, not {shape!r}") from None


def _as_array(value: Any) -> _Array:
    try:
        return np.asarray(value)
    except Exception as error:
        raise Error(f"the operand is not an array: {error}") from error


def array(value: Any, dtype: Any = None) -> _Array:
    given = _as_array(value)
    if dtype is None and _numbers.is_plain(value) and given.dtype == np.float64:
        dtype = np.float32
    if dtype is None or _dtype_name(dtype) == _dtype_name(given.dtype):
        return given
    return _numbers.with_type("value", value, DTYPES[_dtype_name(dtype)])


def tensor(value: _Array) -> Any:
    name = _dtype_name(value.dtype)
    if name != "string":
        return compiler().Tensor.of_bytes(
            name, value.shape, value.astype(DTYPES[name], copy=False).tobytes()
        )
    items = value.ravel().tolist()
    if strays := [item for item in items if not isinstance(item, str | bytes)]:
        raise Error(f"an array cannot hold {strays[0]!r}")
    strings = [item if isinstance(item, bytes) else encoded("value", item) for item in items]
    return compiler().Tensor.of_strings(value.shape, strings)


def operand(value: Any) -> Any:
    if value is None:
        return None
    given = _as_array(value)
    is_literal = _numbers.is_plain(value) and given.dtype.kind in "biuf"
    return compiler().Literal(tensor(given)) if is_literal else tensor(given)


def attribute(value: Any) -> Any:
    """An array is a tensor, and an element type is ONNX's number for it."""
    if isinstance(value, np.ndarray):
        return tensor(value)
    if isinstance(value, np.dtype | type):
        return compiler().element_type_number(_dtype_name(value))
    if isinstance(value, list | tuple | range):
        return [attribute(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        return value.decode()
    return int(value) if isinstance(value, bool) else value
