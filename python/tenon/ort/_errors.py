"""Errors that are both a `tenon.Error` and of the class that ONNX Runtime would raise."""

from tenon._core import Error
from tenon.ort._real import package

_NAMES = """DeviceReset EPFail EngineError Fail InvalidArgument InvalidGraph InvalidProtobuf
ModelLoadCanceled ModelLoaded ModelRequiresCompilation NoModel NoSuchFile NotFound NotImplemented
RuntimeException"""
_FAULTS = "Fail InvalidArgument InvalidGraph InvalidProtobuf NotImplemented RuntimeException"


def _twin(name: str) -> type[Error]:
    real = getattr(package.capi._pybind_state, name, Exception) if package else Exception
    return type(name, (Error, real), {"__module__": "tenon.ort"})


BY_NAME = {name: _twin(name) for name in _NAMES.split()}


class CallError(Error, RuntimeError):
    pass


class ArgumentError(Error, ValueError):
    pass


class ArgumentTypeError(Error, TypeError):
    pass


class AbsentError(Error, AttributeError):
    pass


class RefusalError(*(BY_NAME[name] for name in _FAULTS.split()), CallError):  # type: ignore[misc]
    """Tenon cannot do it, and ONNX Runtime may. If not, its error is of one of these classes."""


_TWINS = BY_NAME | {
    "RuntimeError": CallError,
    "ValueError": ArgumentError,
    "TypeError": ArgumentTypeError,
}


def twin_of(error: Exception, refusal: Exception | None = None) -> Exception:
    """For what the real package has raised. The message adds why Tenon left the work to it."""
    kind = _TWINS.get(type(error).__name__)
    if kind is None:
        return error
    return kind(f"{error}\nTenon: {refusal}" if refusal else str(error))
