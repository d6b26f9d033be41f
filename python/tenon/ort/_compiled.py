"""Running a compiled model with ONNX Runtime's conventions for inputs and errors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tenon
from tenon import _core
from tenon.ort._errors import BY_NAME, AbsentError, ArgumentError, RefusalError
from tenon.ort._interface import Interface, Port
from tenon.ort._options import RunOptions, unsupported_in
from tenon.ort._providers import CPU, CUDA
from tenon.ort._types import BY_NUMBER, STRING
from tenon.ort._values import Array, OrtValue, content_of, holds_numbers, placed

_InvalidArgument = BY_NAME["InvalidArgument"]
# The extension says the same of a call whose flag was raised.
_STOPPED = "the call was stopped"


def _as_strings(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """ONNX Runtime takes `str` of any object, such as the NaN of a gap in a table."""
    if array.dtype != object or set(map(type, array.flat)) <= {str}:
        return array
    return np.fromiter(map(str, array.flat), object, array.size).reshape(array.shape)


def _converted(port: Port, value: Any) -> Any:
    """Nested lists take the input's type, even where that changes their values."""
    kind = BY_NUMBER[port.element_type]
    if isinstance(value, list):
        try:
            value = np.array(value, kind.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise RefusalError(f'"{port.name}" is not an array of {kind.dtype}: {error}') from None
    return _as_strings(value) if kind is STRING and isinstance(value, np.ndarray) else value


def _contradicts(port: Port, value: Any) -> bool:
    """Whether ONNX Runtime refuses it too. It checks no shape against that of a scalar."""
    if not port.is_tensor or not holds_numbers(value):
        return False
    if value.dtype != BY_NUMBER[port.element_type].dtype:
        return True
    if not port.shape:
        return False
    pairs = zip(port.shape, value.shape, strict=False)
    return len(port.shape) != len(value.shape) or any(0 <= x.value != size for x, size in pairs)


class Compiled:
    def __init__(
        self,
        model: tenon.Model,
        interface: Interface,
        gpu_options: dict[str, str] | None = None,
        stream: int = 0,
    ) -> None:
        self.model = model
        self.gpu = model.gpu
        self.description = interface.describe(model)
        self.provider_options = {CUDA: gpu_options, CPU: {}} if gpu_options else {CPU: {}}
        self._interface = interface
        self._stream = stream
        self._output_names = [port.name for port in interface.outputs]
        self._takes_strings = any(
            port.element_type == STRING.number for port in interface.inputs.values()
        )

    def run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Mapping[str, Array] | None = None,
    ) -> list[Any]:
        """The results may lie on the GPU. They are complete when it returns."""
        try:
            results = self._run(feed, out) if options is None else self._watch(feed, out, options)
        except tenon.Error as error:
            raise self._diagnosis(error, feed) from None
        try:
            return [results[name] for name in names or self._output_names]
        except KeyError as error:
            known = ", ".join(results)
            raise _InvalidArgument(
                f'there is no output "{error.args[0]}"; there are: {known}'
            ) from None

    def _watch(
        self, feed: Mapping[str, Any], out: Mapping[str, Array] | None, options: RunOptions
    ) -> dict[str, Any]:
        if reason := _STOPPED if options.terminate else unsupported_in(options):
            self.model._model.refuse_run(reason.encode())  # which the other ranks hear of
        _core.watch(options._stop)
        try:
            return self._run(feed, out)
        finally:
            _core.watch(None)

    def _run(self, feed: Mapping[str, Any], out: Mapping[str, Array] | None) -> dict[str, Any]:
        if self.gpu is None:
            if out:
                return self.model.run(self._arrays(feed), out)
            return self.model._run_on(lambda: self._arrays(feed))
        results = self.model.run(self._arrays(feed), out, self._stream)
        _core.wait_for_stream(self.gpu, self._stream)
        return results

    def _arrays(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if not hasattr(feed, "items"):
            raise tenon.Error(f"expected a dict of arrays by name, not {type(feed).__name__}")
        arrays = {}
        for name, value in feed.items():
            if type(value) is not np.ndarray or self._takes_strings:
                value = self._array(name, value)
            if value is not None:
                arrays[name] = value
        for port in self._interface.denoted:  # the compile may have left such a size free
            if _contradicts(port, arrays.get(port.name)):
                dtype = BY_NUMBER[port.element_type].dtype
                raise tenon.Error(f'input "{port.name}": expected {dtype}{port.sizes()}')
        return arrays

    def _array(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue | tenon.DeviceArray):
            content = content_of(value) if isinstance(value, OrtValue) else value
            return placed(content, None) if self.gpu is None else content
        port = self._interface.inputs.get(name)
        return _converted(port, value) if port and port.is_tensor else value

    def _diagnosis(self, error: tenon.Error, feed: Mapping[str, Any]) -> tenon.Error:
        """A failure that ONNX Runtime surely shares gets its class. Any other is a refusal."""
        if not hasattr(feed, "items"):
            return AbsentError(str(error))
        if _STOPPED in str(error):
            return BY_NAME["Fail"]("the run was stopped, since its terminate flag is set")
        if any(x.name not in feed and not x.is_optional for x in self._interface.required):
            return ArgumentError(str(error))
        ports = self._interface.inputs
        if any(name not in ports or _contradicts(ports[name], x) for name, x in feed.items()):
            return _InvalidArgument(str(error))
        return RefusalError(str(error))
