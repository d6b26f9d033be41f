"""The slow road for arrays that the extension cannot take as they are."""

from typing import Any

import ml_dtypes
import numpy as np

from tenon._core import Error

DTYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "f8e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f8e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "u4": np.dtype(ml_dtypes.uint4),
    "i4": np.dtype(ml_dtypes.int4),
    "f4e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "f8e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "u2": np.dtype(ml_dtypes.uint2),
    "i2": np.dtype(ml_dtypes.int2),
    "f6e2m3": np.dtype(ml_dtypes.float6_e2m3fn),
    "f6e3m2": np.dtype(ml_dtypes.float6_e3m2fn),
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def as_buffer(name: str, value: Any) -> tuple[np.ndarray[Any, Any], str]:
    """Returns an array of integers with the bits of `value`, and the name of its real type."""
    try:
        original = np.asarray(value)
    except Exception as error:
        raise Error(f'"{name}" is not an array: {error}') from error
    array = original.astype(original.dtype.newbyteorder("="), copy=False)
    if array.dtype not in _NAMES:
        raise Error(f'"{name}" has the element type {array.dtype}, which is not supported')
    bits = array.view(f"u{array.itemsize}")
    if array is not original or (original is not value and original.flags.owndata):
        bits.flags.writeable = False  # the caller would never see what is written to a copy
    return bits, _NAMES[array.dtype]
