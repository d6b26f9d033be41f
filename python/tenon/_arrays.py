"""What the extension calls for values that the buffer protocol cannot carry, in or out."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tenon import _numbers
from tenon._core import Error

_OWN_TYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    "string": np.dtype(object),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_FOREIGN_TYPES = {
    "bf16": "bfloat16",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "f8e5m2": "float8_e5m2",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "u4": "uint4",
    "i4": "int4",
    "f4e2m1": "float4_e2m1fn",
    "f8e8m0": "float8_e8m0fnu",
    "u2": "uint2",
    "i2": "int2",
    "f6e2m3": "float6_e2m3fn",
    "f6e3m2": "float6_e3m2fn",
}


class _Dtypes(Mapping[str, np.dtype[Any]]):
    """By Tenon's name. Importing ml_dtypes takes a third of a second, so it waits for a use."""

    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name not in _FOREIGN_TYPES:
            return _OWN_TYPES[name]
        import ml_dtypes

        foreign: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _FOREIGN_TYPES[name]))
        return foreign

    def __iter__(self) -> Iterator[str]:
        return iter([*_OWN_TYPES, *_FOREIGN_TYPES])

    def __len__(self) -> int:
        return len(_OWN_TYPES) + len(_FOREIGN_TYPES)


DTYPES = _Dtypes()


@functools.lru_cache
def name_of_dtype(dtype: np.dtype[Any]) -> str | None:
    return next((name for name, known in DTYPES.items() if known == dtype), None)


_DLPACK_CUDA = 2
_DLPACK_DEFAULT_STREAM = 1


def _first_element(value: Any) -> Any:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value


def encoded(name: str, string: object) -> bytes:
    """For an element that is neither bytes nor valid Unicode."""
    if not isinstance(string, str):
        raise Error(f'"{name}" holds a {type(string).__name__}, which is not supported')
    try:
        return string.encode(errors="surrogateescape")
    except UnicodeError as error:
        raise Error(f'"{name}": {error}') from error


def string_array(strings: list[str], shape: list[int]) -> np.ndarray[Any, Any]:
    return np.fromiter(strings, object, len(strings)).reshape(shape)


def as_dicts(keys: np.ndarray[Any, Any], values: np.ndarray[Any, Any]) -> list[dict[Any, float]]:
    return list(map(dict, map(zip, itertools.repeat(keys.tolist()), values.tolist())))


def keys_and_values(
    name: str, value: Any, key_dtype: np.dtype[Any], dtype: np.dtype[Any]
) -> tuple[Any, Any]:
    """For an input that is a map. As in ONNX Runtime, the dict may lie in a list of one."""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if not isinstance(value, Mapping):
        raise Error(f'input "{name}": expected a dict, not {type(value).__name__}')
    return for_input(name, list(value), key_dtype), for_input(name, list(value.values()), dtype)


def for_input(name: str, value: Any, dtype: np.dtype[Any], sizes: Sequence[int] = ()) -> Any:
    """Gives Python's numbers and lists the input's type, and leaves any other value as it is.

    An empty list cannot tell the sizes of what it would hold, so those come from `sizes`.
    """
    if not _numbers.is_plain(value):
        return value
    is_empty = isinstance(_first_element(value), list | tuple)
    if dtype == DTYPES["string"] and not is_empty:
        return value
    array = _numbers.with_type(name, value, dtype)
    if array.size == 0:
        array = array.reshape(*array.shape, *sizes[array.ndim :])
    array.flags.writeable = False  # the caller would never see what is written to it
    return array


def _capsule(value: Any, stream: int | None) -> Any:
    """The producer makes the array ready for `stream`."""
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # from a producer older than DLPack 1
        return value.__dlpack__(stream=stream)


def _is_foreign_to_numpy(value: Any) -> bool:
    """PyTorch gives NumPy no tensor of bfloat16 or of an 8-bit float."""
    dtype = getattr(value, "dtype", None)
    return not isinstance(dtype, np.dtype) and any(n in str(dtype) for n in ("bfloat", "float8"))


def as_capsule_or_buffer(name: str, value: Any, stream: int) -> Any:
    """A capsule for an array that NumPy cannot view, and for any other what `_as_buffer` gives."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__"):
        try:
            if value.__dlpack_device__()[0] == _DLPACK_CUDA:
                return _capsule(value, stream or _DLPACK_DEFAULT_STREAM)
            if _is_foreign_to_numpy(value):
                return _capsule(value, None)
        except Exception as error:
            raise Error(f'"{name}" cannot be taken by DLPack: {error}') from error
    return _as_buffer(name, value)


def _as_buffer(name: str, value: Any) -> tuple[np.ndarray[Any, Any], str]:
    """Returns the bits of `value` as integers, or its strings, and the name of its real type."""
    holds_strings = isinstance(_first_element(value), str | bytes)
    try:
        original = np.asarray(value, object if holds_strings else None)
    except Exception as error:
        raise Error(f'"{name}" is not an array: {error}') from error
    if original.dtype.kind in "OSTU":
        return original, "string"
    array = original.astype(original.dtype.newbyteorder("="), copy=False)
    if (type_name := name_of_dtype(array.dtype)) is None:
        raise Error(f'"{name}" has the element type {array.dtype}, which is not supported')
    bits = array.view(f"u{array.itemsize}")
    if array is not original or (original is not value and original.flags.owndata):
        bits.flags.writeable = False  # the caller would never see what is written to a copy
    return bits, type_name
