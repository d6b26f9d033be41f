"""Another library's arrays on a GPU, made of the driver's calls and DLPack's structures alone."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint64, c_void_p

import numpy as np

from cuda_simulator import Driver

CUDA = 2
READ_ONLY = 1
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}  # NumPy's kind for bfloat16 is V


class _Array(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("type", ctypes.c_uint8 * 4),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_Release = ctypes.CFUNCTYPE(None, c_void_p)
_OWNER = ("context", c_void_p), ("release", _Release)


class _OldLoan(ctypes.Structure):
    _fields_ = (("array", _Array), *_OWNER)


class _Loan(ctypes.Structure):
    _fields_ = (("version", c_int32 * 2), *_OWNER, ("flags", c_uint64), ("array", _Array))


def _python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new_capsule = _python_function("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
_capsule_address = _python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
_OLD_NAME, _NAME = b"dltensor", b"dltensor_versioned"


driver = functools.cache(Driver)


def new_stream():
    """One that does not wait for the default stream."""
    return driver().make("cuStreamCreate", 1)


def download(address, shape, dtype, stream):
    result = np.empty(shape, dtype)
    driver().call("cuMemcpyDtoHAsync_v2", result.ctypes.data, address, result.nbytes, stream)
    driver().call("cuStreamSynchronize", stream)
    return result


def address_in(capsule, is_versioned=True):
    kind, name = (_Loan, _NAME) if is_versioned else (_OldLoan, _OLD_NAME)
    array = kind.from_address(_capsule_address(capsule, name)).array
    return array.data + array.byte_offset


def consume(array, stream):
    """Reads it as another library would, on a stream of its own."""
    capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    return download(address_in(capsule), array.shape, array.dtype, stream)


class ForeignArray:
    """A copy of `base`, or the `view` of it. The upload is left in flight on `stream`."""

    def __init__(self, base, view=None, stream=0, flags=0):
        self.base, self.view = base, base if view is None else view
        self.stream, self.flags = stream, flags
        self.asked_streams, self.open_loans, self._kept = [], 0, []
        self.address = driver().allocate(base.nbytes)
        driver().call("cuMemcpyHtoDAsync_v2", self.address, base.ctypes.data, base.nbytes, stream)

    def read_base(self, stream=0):
        return download(self.address, self.base.shape, self.base.dtype, stream)

    def _make_ready(self, consumer):
        self.asked_streams.append(consumer)
        event = driver().make("cuEventCreate", 2)
        driver().call("cuEventRecord", event, self.stream)
        driver().call("cuStreamWaitEvent", consumer, event, 0)
        driver().call("cuEventDestroy_v2", event)

    def _release(self, _loan):
        self.open_loans -= 1

    def lend(self, kind=_Loan):
        """The address of a new loan."""
        view, sizes = self.view, c_int64 * self.view.ndim
        array = _Array(
            self.address,
            (CUDA, 0),
            view.ndim,
            (_TYPE_CODES[view.dtype.kind], 8 * view.itemsize, 1, 0),
            sizes(*view.shape),
            sizes(*(stride // view.itemsize for stride in view.strides)),
            view.ctypes.data - self.base.ctypes.data,
        )
        loan = kind(array=array, release=_Release(self._release), version=(1, 0), flags=self.flags)
        self._kept.append(loan)
        self.open_loans += 1
        return ctypes.addressof(loan)

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, *, stream, max_version):
        self._make_ready(stream)
        return _new_capsule(self.lend(), _NAME, None)


class OldForeignArray(ForeignArray):
    """From before DLPack had versions."""

    def __dlpack__(self, stream):
        self._make_ready(stream)
        return _new_capsule(self.lend(_OldLoan), _OLD_NAME, None)


_Lend = ctypes.PYFUNCTYPE(c_int32, ctypes.py_object, POINTER(c_void_p))
_CurrentStream = ctypes.PYFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))


class _Exchange(ctypes.Structure):
    _fields_ = (
        ("version", c_int32 * 2),
        ("older_and_allocate", c_void_p * 2),
        ("lend", _Lend),
        ("adopt_and_describe", c_void_p * 2),
        ("current_stream", _CurrentStream),
    )


def _lend(array, loan):
    loan[0] = array.lend()
    return 0


def _current_stream(_kind, _ordinal, stream):
    stream[0] = ExchangedArray.current_stream
    return 0


_EXCHANGE = _Exchange((1, 3), lend=_Lend(_lend), current_stream=_CurrentStream(_current_stream))
_EXCHANGE_NAME = b"dlpack_exchange_api"


class ExchangedArray(ForeignArray):
    """It has DLPack's exchange functions, as PyTorch's tensors do."""

    current_stream = 0
    __dlpack_c_exchange_api__ = _new_capsule(ctypes.addressof(_EXCHANGE), _EXCHANGE_NAME, None)
