"""`OrtValue`: an array in the host's memory or a GPU's, or any other result of a run."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tenon import _core
from tenon._core import DeviceArray
from tenon.ort import _real
from tenon.ort._errors import ArgumentTypeError, CallError, RefusalError
from tenon.ort._types import STRING, ElementType, element_type

Array = np.ndarray[Any, Any] | DeviceArray
_ARRAYS = (np.ndarray, DeviceArray)
_DLPACK_CPU = 1


def gpu_named(device_type: str, device_id: int, vendor_id: int = -1) -> int | None:
    """None is the host."""
    if device_type == "cpu":
        return None
    if device_type == "cuda" or (device_type, vendor_id) == ("gpu", 0x10DE):
        return device_id
    raise RefusalError(f"Tenon has the devices cpu and cuda, and not {device_type}")


def gpu_of(array: Array) -> int | None:
    return array.__dlpack_device__()[1] if isinstance(array, DeviceArray) else None


def number_type(given: Any) -> ElementType:
    """One that has the same layout in memory for Tenon as for ONNX Runtime."""
    kind = element_type(given)
    if kind is STRING or kind.is_packed:
        raise RefusalError(f"Tenon cannot share memory that holds the type {kind.name}")
    return kind


def holds_numbers(content: object) -> bool:
    return isinstance(content, _ARRAYS) and content.dtype.kind not in "OSU"


def placed(content: Any, gpu: int | None) -> Any:
    """The content itself if it lies there already, and else a copy. Strings stay on the host."""
    if isinstance(content, list):
        return [placed(item, gpu) for item in content]
    if not holds_numbers(content) or gpu_of(content) == gpu:
        return content
    copy = _core.new_array(element_type(content.dtype).tenon_name, content.shape, gpu)
    _core.copy_bytes(
        content if gpu_of(content) is not None else np.asarray(content, order="C"), copy
    )
    return copy


def _by_real(refusal: RefusalError, factory: str, *args: Any) -> Any:
    """A value that only the real package can hold, and so only it can run on."""
    if obstacle := _real.obstacle():
        raise CallError(f"{refusal}, and {obstacle}") from None
    return getattr(_real.package.OrtValue, factory)(*args)


class OrtValue(metaclass=_real.AlsoReal):
    # The real package's classes read these, and `_ortvalue`, from any value that they are given.
    _session = None
    _is_webgpu_buffer = False

    def __new__(cls, content: Any = None, *args: Any, **kwargs: Any) -> Any:
        if _real.package and isinstance(content, _real.package.capi._pybind_state.OrtValue):
            return _real.package.OrtValue(content, *args, **kwargs)
        return super().__new__(cls)

    def __init__(self, content: Any = None, declared_type: str = "") -> None:
        """`declared_type` is needed for whatever is not a tensor."""
        self._content = content
        self._declared_type = declared_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Any:
        if not isinstance(numpy_obj, np.ndarray):
            raise ArgumentTypeError(f"expected a NumPy array, not {type(numpy_obj).__name__}")
        try:
            gpu = gpu_named(device_type, device_id, vendor_id)
        except RefusalError as refusal:
            arguments = numpy_obj, device_type, device_id, vendor_id
            return _by_real(refusal, "ortvalue_from_numpy", *arguments)
        return cls(as_call(placed, np.asarray(numpy_obj, order="C"), gpu))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: np.ndarray[Any, Any], onnx_element_type: int
    ) -> Any:
        try:
            kind = number_type(onnx_element_type)
        except RefusalError as refusal:
            return _by_real(refusal, "ortvalue_from_numpy_with_onnx_type", data, onnx_element_type)
        if data.itemsize != kind.dtype.itemsize:
            raise CallError(f"an array of {data.dtype} cannot hold the type {kind.name}")
        return cls(np.asarray(data, order="C").view(kind.dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> Any:
        try:
            if memory_info is not None:
                raise RefusalError("Tenon does not support memory_info")
            kind, gpu = number_type(element_type), gpu_named(device_type, device_id, vendor_id)
        except RefusalError as refusal:
            arguments = shape, element_type, device_type, device_id, vendor_id, memory_info
            return _by_real(refusal, "ortvalue_from_shape_and_type", *arguments)
        return cls(as_call(_core.new_array, kind.tenon_name, sizes_in(shape), gpu))

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: Any) -> Any:
        refusal = RefusalError("Tenon has no sparse values")
        return _by_real(refusal, "ort_value_from_sparse_tensor", sparse_tensor)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Any:
        capsule = data.__dlpack__() if hasattr(data, "__dlpack__") else data
        return cls(as_call(_core.from_dlpack, capsule))

    def __dlpack__(self, *, stream: Any = None) -> Any:
        """No stream need wait, since whatever writes to a value finishes before it returns."""
        return _core.to_dlpack(self._array())

    def __dlpack_device__(self) -> tuple[int, int]:
        array = self._array()
        return array.__dlpack_device__() if isinstance(array, DeviceArray) else (_DLPACK_CPU, 0)

    def _array(self) -> Array:
        if not isinstance(self._content, _ARRAYS):
            raise CallError("this OrtValue holds no tensor")
        return self._content

    def numpy(self) -> np.ndarray[Any, Any]:
        """It shares the host's memory, and copies from a GPU's."""
        return np.asarray(self._array()).view()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def update_inplace(self, data: Any) -> None:
        if not isinstance(data, np.ndarray | OrtValue):
            raise ArgumentTypeError(f"expected an array or an OrtValue, not {type(data).__name__}")
        source = np.asarray(data, order="C") if isinstance(data, np.ndarray) else content_of(data)
        _copy(source, self._array())

    def data_ptr(self) -> int:
        return _core.address_of(self._array())

    def device_name(self) -> str:
        return "cuda" if isinstance(self._content, DeviceArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self._array().shape)

    def data_type(self) -> str:
        if not self.is_tensor():
            return self._declared_type
        return f"tensor({element_type(self._array().dtype).name})"

    def element_type(self) -> int:
        return element_type(self._array().dtype).number

    def tensor_size_in_bytes(self) -> int:
        return size_in_bytes(self._array())

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, _ARRAYS)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and "map(" not in self._declared_type

    def is_sparse_tensor(self) -> bool:
        return False

    def as_sparse_tensor(self) -> Any:
        raise CallError("this OrtValue holds no sparse tensor")

    @cached_property
    def _twin(self) -> Any:
        """A value of the real package that shares this one's memory."""
        array = self._array()
        if isinstance(array, np.ndarray) and array.dtype.isbuiltin == 1:
            return _real.package.OrtValue.ortvalue_from_numpy(array)
        return _real.package.OrtValue.from_dlpack(self)

    @property
    def _ortvalue(self) -> Any:
        return self._twin._ortvalue

    def _get_c_value(self) -> Any:
        return self._ortvalue


def as_call(work: Callable[..., Any], *args: Any) -> Any:
    """A failure is a RuntimeError too, as from the real package's values."""
    try:
        return work(*args)
    except _core.Error as error:
        raise CallError(str(error)) from None


def _copy(source: Array, target: Array) -> None:
    if source.dtype != target.dtype:
        raise CallError(f"cannot copy an array of {source.dtype} into one of {target.dtype}")
    if isinstance(target, np.ndarray) and not target.flags.writeable:
        raise CallError("cannot copy into a read-only array")
    as_call(_core.copy_bytes, source, target)


def sizes_in(shape: Sequence[int]) -> list[int]:
    return [int(size) for size in shape]


def size_in_bytes(array: Array) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _is_ours(value: object) -> bool:
    return issubclass(type(value), OrtValue)


def content_of(value: Any) -> Any:
    """Of Tenon's value or the real package's, with no copy of its numbers."""
    if _is_ours(value):
        return value._content
    if not value.has_value():
        return None
    if not value.is_tensor():
        raise RefusalError(f"Tenon cannot read ONNX Runtime's value of {value.data_type()}")
    if element_type(value.element_type()) is STRING:
        return value.numpy()
    number_type(value.element_type())
    return _core.from_dlpack(value.__dlpack__())


def real_feed(feed: Mapping[str, Any]) -> dict[str, Any]:
    """The real package takes Tenon's values too, but only those that hold numbers."""
    return {
        name: x._content if _is_ours(x) and not holds_numbers(x._content) else x
        for name, x in feed.items()
    }


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: Any = None) -> None:
    if _real.package and (stream is not None or not all(map(_is_ours, [*src, *dst]))):
        _real.package.copy_tensors(src, dst, stream)
        return
    if len(src) != len(dst):
        raise CallError(f"cannot copy {len(src)} tensors into {len(dst)}")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
