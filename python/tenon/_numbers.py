"""Python's numbers and lists have no element type of their own, so they take that of an input."""

from numbers import Real
from typing import Any

import numpy as np

from tenon._core import Error

_Array = np.ndarray[Any, Any]

_LARGEST_DOUBLE = float(np.finfo(np.float64).max)
_EXACT_IN_A_DOUBLE = 2**53


def is_plain(value: object) -> bool:
    """NumPy's float64 is a `float` too, but has a type."""
    is_number = isinstance(value, int | float) and not isinstance(value, np.generic)
    return is_number or isinstance(value, list | tuple | range)


def _exactly(value: Any) -> _Array:
    """Holds Python objects where none of NumPy's own types is sure to hold every value."""
    array = np.asarray(value)
    if array.dtype.kind == "V":  # the scalars of ml_dtypes
        return array.astype(np.float64)
    if array.dtype == np.float64 and (abs(array) >= _EXACT_IN_A_DOUBLE).any():
        return np.asarray(value, object)
    return array


def _as_integers(exact: _Array, dtype: np.dtype[Any]) -> tuple[_Array, _Array]:
    least, most = (0, 1) if dtype.kind == "b" else _range_of(dtype)
    kept = np.asarray((exact >= least) & (exact <= most) & (exact % 1 == 0))
    whole = np.where(kept, exact, 0).astype(np.int64 if least < 0 else np.uint64)
    return whole.astype(dtype), kept


def _range_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    import ml_dtypes

    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def _as_floats(exact: _Array, dtype: np.dtype[Any]) -> tuple[_Array, _Array]:
    """Beyond its range, a type gives an infinity, a NaN or its largest value."""
    import ml_dtypes

    too_large = np.asarray((abs(exact) > _LARGEST_DOUBLE) & (abs(exact) != np.inf))
    doubles = np.where(too_large, 0, exact).astype(np.float64)
    rounded = doubles.astype(dtype)
    back = rounded.astype(np.float64)
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    is_near = np.isfinite(back) & (abs(doubles) / (1 + float(limits.eps) / 2) <= float(limits.max))
    is_same = (back == doubles) | (np.isnan(back) & np.isnan(doubles))
    return rounded, (is_near | is_same) & ~too_large


def with_type(name: str, value: Any, dtype: np.dtype[Any]) -> _Array:
    """Refuses to change a number by more than a float's rounding."""
    try:
        exact = _exactly(value)
    except Exception as error:
        raise Error(f'"{name}" is not an array: {error}') from error
    if exact.size == 0 or (exact.dtype == dtype and dtype.kind != "O"):
        return exact.astype(dtype, copy=False)
    if exact.dtype.kind not in "biuf":
        for item in np.asarray(value, object).flat:
            if not isinstance(item, Real | np.bool_):
                raise Error(f'"{name}" holds {item!r}, which is not a real number')
    if exact.dtype.kind in "bf":
        exact = exact.astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        array, kept = (_as_floats if "float" in dtype.name else _as_integers)(exact, dtype)
    if not kept.all():
        index = np.argwhere(~kept)[0].tolist()
        place = f" at {index}" if index else ""
        given = np.asarray(value, object)[tuple(index)]
        raise Error(f'"{name}" holds {given}{place}, which {dtype.name} cannot represent')
    return array
