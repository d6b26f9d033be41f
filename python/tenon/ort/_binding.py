"""`IOBinding`: inputs and outputs that stay where the caller has put them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon import _core
from tenon.ort import _real
from tenon.ort._compiled import Compiled
from tenon.ort._errors import ArgumentError, CallError, RefusalError
from tenon.ort._options import RunOptions
from tenon.ort._runner import Runner
from tenon.ort._values import (
    Array,
    OrtValue,
    as_call,
    content_of,
    gpu_named,
    gpu_of,
    holds_numbers,
    number_type,
    placed,
    size_in_bytes,
    sizes_in,
)


class _Place(NamedTuple):
    """Where an output without a buffer is to be left."""

    gpu: int | None


class _Plan(NamedTuple):
    """What each run does, until a binding changes."""

    feed: dict[str, Any]
    # The buffers that the model writes itself, and the names of the other outputs.
    direct: dict[str, Array]
    indirect: list[str]


def _value_at(
    device: str, number: int, element_type: Any, shape: Sequence[int], address: int
) -> OrtValue:
    dtype, gpu = number_type(element_type).tenon_name, gpu_named(device, number)
    return OrtValue(as_call(_core.array_at, address, dtype, sizes_in(shape), gpu))


def _sharing_memory(inputs: Mapping[str, Any], out: Mapping[str, Array]) -> set[str]:
    """The outputs whose buffers overlap an input or each other."""
    spans = []
    for name, array in [*((None, x) for x in inputs.values()), *out.items()]:
        if holds_numbers(array) and (size := size_in_bytes(array)):
            start = _core.address_of(array)
            spans.append((start, start + size, name))
    shared: set[str | None] = set()
    reach, reacher = 0, None
    for start, end, name in sorted(spans, key=lambda span: span[0]):
        if start < reach:
            shared |= {name, reacher}
        if end > reach:
            reach, reacher = end, name
    return {name for name in shared if name is not None}


class IOBinding(metaclass=_real.AlsoReal):
    def __new__(cls, session: Any) -> Any:
        real = session._tenon_runner.real if hasattr(session, "_tenon_runner") else session
        return real.io_binding() if real else super().__new__(cls)

    def __init__(self, session: Any) -> None:
        self._runner: Runner = session._tenon_runner
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | _Place] = {}
        self._plan: _Plan | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray[Any, Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        value = _value_at(device_type, device_id, element_type, shape, buffer_ptr)
        self.bind_ortvalue_input(name, value)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name], self._plan = ortvalue, None

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name], self._plan = _Place(gpu_named(device_type, device_id)), None
        elif element_type is None or shape is None:
            raise ArgumentError(f'the buffer for "{name}" needs an element_type and a shape')
        else:
            value = _value_at(device_type, device_id, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, value)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name], self._plan = ortvalue, None

    def clear_binding_inputs(self) -> None:
        self._inputs, self._plan = {}, None

    def clear_binding_outputs(self) -> None:
        self._outputs, self._plan = {}, None

    def synchronize_inputs(self) -> None:
        """Waits for all the work on the session's GPU, whoever gave it."""
        compiled = self._runner.compiled
        if compiled and compiled.gpu is not None:
            _core.wait_for_gpu(compiled.gpu)

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue() if isinstance(x, _Place) else x for x in self._outputs.values()]

    def get_outputs_as_ortvaluevector(self) -> Any:
        """Without the real package, a list stands for its vector."""
        if _real.package is None:
            return self.get_outputs()
        vector = _real.package.capi._pybind_state.OrtValueVector()
        for value in self.get_outputs():
            vector.push_back(value._get_c_value())
        return vector

    def copy_outputs_to_cpu(self) -> list[Any]:
        contents = map(content_of, self.get_outputs())
        return [x.copy() if isinstance(x, np.ndarray) else placed(x, None) for x in contents]

    def _run(self, compiled: Compiled, options: RunOptions | None) -> None:
        self._plan = plan = self._plan or self._make_plan(compiled)
        results = compiled.run(plan.indirect, plan.feed, options, plan.direct)
        for name, result in zip(plan.indirect, results, strict=False):
            self._deliver(name, result)

    def _make_plan(self, compiled: Compiled) -> _Plan:
        if not self._outputs:
            raise CallError("no output is bound")
        feed = {name: content_of(value) for name, value in self._inputs.items()}
        bound = {
            name: content_of(x) for name, x in self._outputs.items() if isinstance(x, OrtValue)
        }
        buffers = {name: content for name, content in bound.items() if holds_numbers(content)}
        # Kernels may write an output before they have read all of an input.
        shared = _sharing_memory(feed, buffers)
        reachable = {name: x for name, x in buffers.items() if gpu_of(x) in (None, compiled.gpu)}
        direct = {name: x for name, x in reachable.items() if name not in shared}
        arrays = [name for name, content in feed.items() if holds_numbers(content)]
        if arrays and compiled.gpu is not None and _Place(compiled.gpu) in self._outputs.values():
            # A model leaves its results on the GPU only if an input lies there.
            name = min(arrays, key=lambda name: size_in_bytes(feed[name]))
            feed[name] = placed(feed[name], compiled.gpu)
        return _Plan(feed, direct, [name for name in self._outputs if name not in direct])

    def _deliver(self, name: str, result: Any) -> None:
        target = self._outputs[name]
        if isinstance(target, OrtValue) and holds_numbers(content_of(target)):
            if list(result.shape) != target.shape():
                raise CallError(f'"{name}" has the shape {result.shape}, not {target.shape()}')
            OrtValue(content_of(target)).update_inplace(OrtValue(result))
        else:
            # As in ONNX Runtime, the result becomes the buffer that later runs write.
            result = placed(result, target.gpu if isinstance(target, _Place) else None)
            self.bind_ortvalue_output(name, self._runner.value_of(name, result))

    def _run_on_real(self, session: Any, options: RunOptions | None) -> None:
        binding = session.io_binding()
        for name, value in self._inputs.items():
            binding.bind_ortvalue_input(name, value)
        for name, target in self._outputs.items():
            if isinstance(target, OrtValue):
                binding.bind_ortvalue_output(name, target)
            else:
                binding.bind_output(name, "cpu" if target.gpu is None else "cuda", target.gpu or 0)
        session.run_with_iobinding(binding, options)
        for name, value in zip(self._outputs, binding.get_outputs(), strict=True):
            if isinstance(self._outputs[name], _Place):
                self.bind_ortvalue_output(name, value)


def run_bound(runner: Runner, binding: Any, options: RunOptions | None) -> None:
    if not issubclass(type(binding), IOBinding):
        refusal = RefusalError("the IOBinding is ONNX Runtime's own")
        runner.on_real(lambda session: session.run_with_iobinding(binding, options), refusal)
        return
    if binding._runner is not runner or runner.compiled is None:
        raise ArgumentError("an IOBinding serves only the session that it was made for")
    try:
        binding._run(runner.compiled, options)
    except RefusalError as refusal:
        runner.on_real(lambda session: binding._run_on_real(session, options), refusal)
    except _core.Error as error:
        raise CallError(str(error)) from None
