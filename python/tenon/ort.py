"""Stands in for the `onnxruntime` module.

import tenon.ort

tenon.ort.install()  # before anything imports onnxruntime
"""

import enum
import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import tenon
from tenon import _core

# The release whose interface this follows. Clients compare it with the oldest that they accept.
__version__ = "1.32.0"

# Clients catch these, from the module that `install` also stands in for.
DeviceReset = EPFail = EngineError = Fail = InvalidArgument = InvalidGraph = tenon.Error
InvalidProtobuf = ModelLoadCanceled = ModelLoaded = ModelRequiresCompilation = tenon.Error
NoModel = NoSuchFile = NotFound = RuntimeException = tenon.Error
capi = onnxruntime_pybind11_state = sys.modules[__name__]

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_LEAST_CAPABILITY = 80
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}

_Source = str | os.PathLike[str] | bytes
_Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
_ProviderOptions = Sequence[Mapping[str, Any]] | None


def __getattr__(name: str) -> type[tenon.Error]:
    """As a global, this error would hide the builtin that the classes' comparisons return."""
    if name == "NotImplemented":
        return tenon.Error
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Entries(dict[str, str]):
    def __missing__(self, key: str) -> str:
        raise tenon.Error(f'there is no config entry "{key}"')


@dataclass(eq=False)
class SessionOptions:
    """The thread count and the sizes count. The rest tunes ONNX Runtime, and changes no result."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    _entries: _Entries = field(default_factory=_Entries)
    _sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size


@dataclass(eq=False)
class RunOptions:
    """None of these has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: _Entries = field(default_factory=_Entries)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]


class OrtValue:
    """A tensor in the CPU's memory."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray[Any, Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        if device_type != "cpu":
            raise tenon.Error(f"the device {device_type}:{device_id} is not supported; use cpu")
        return cls(numpy_obj)

    def numpy(self) -> np.ndarray[Any, Any]:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def data_type(self) -> str:
        return _tensor_type(self._array.dtype)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def device_name(self) -> str:
        return "cpu"


def _tensor_type(dtype: np.dtype[Any]) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"


def _node_arg(port: tenon.TensorInfo) -> NodeArg:
    kind = _tensor_type(port.dtype)
    shape: list[int | str | None] = list(port.shape or ())
    if port.kind != "tensor":
        kind, shape = f"seq({'map' if port.kind == 'maps' else kind})", []
    return NodeArg(port.name, f"optional({kind})" if port.optional else kind, shape)


def _is_stored(source: object) -> bool:
    """False for bytes, and for the path of a file without a name, as `os.memfd_create` makes."""
    if not isinstance(source, str | os.PathLike):
        return False
    try:
        return Path(os.fsdecode(source)).stat().st_nlink > 0
    except (OSError, ValueError):
        return False  # the compile says what is wrong


def _compile(source: _Source, options: SessionOptions, target: str) -> tenon.Model:
    def with_sizes(sizes: dict[str, int]) -> tenon.Model:
        threads = max(options.intra_op_num_threads, 0)
        # A model in memory may have been decrypted there, and the cache would hold its weights.
        cache = _is_stored(source)
        return tenon.compile(source, target=target, threads=threads, dims=sizes, cache=cache)

    try:
        return with_sizes(options._sizes)
    except tenon.Error:
        if not options._sizes:
            raise
    # Clients share their options between models, so a size that this one lacks is no error.
    names = {size for port in with_sizes({}).inputs for size in port.shape or ()}
    return with_sizes({name: size for name, size in options._sizes.items() if name in names})


def _wanted_gpu(providers: _Providers, provider_options: _ProviderOptions) -> int | None:
    """The first provider that Tenon has counts. None is the CPU."""
    entries = [providers] if isinstance(providers, str) else list(providers or [_CPU])
    options = provider_options or [{}] * len(entries)
    if len(options) != len(entries):
        raise tenon.Error("provider_options needs an entry for each provider")
    pairs = [(e, o) if isinstance(e, str) else e for e, o in zip(entries, options, strict=True)]
    for name, settings in pairs:
        if name == _CPU:
            return None
        if name == _CUDA:
            number = str(settings.get("device_id", 0))
            if not re.fullmatch(r"[0-9]{1,9}", number):
                raise tenon.Error(f"device_id cannot be {number}")
            return int(number)
    names = [name for name, _ in pairs]
    raise tenon.Error(f"Tenon has only the {_CUDA} and the {_CPU}, and the providers are {names}")


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: _Source,
        sess_options: SessionOptions | None = None,
        providers: _Providers = None,
        provider_options: _ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        self._source = path_or_bytes
        self._options = sess_options or SessionOptions()
        self._may_fall_back = int(kwargs.get("enable_fallback", 1)) == 1
        self._model = self._compile_for(_wanted_gpu(providers, provider_options))
        self._inputs = {port.name: port for port in self._model.inputs}

    def _compile_for(self, gpu: int | None) -> tenon.Model:
        if gpu is None:
            return _compile(self._source, self._options, "native")
        try:
            with tenon.using_gpu(gpu):
                return _compile(self._source, self._options, "cuda")
        except tenon.Error as error:
            is_forbidden = self._options._entries.get("session.disable_cpu_ep_fallback") == "1"
            if is_forbidden or not self._may_fall_back:
                raise
            reason = str(error)
        model = self._compile_for(None)  # first, since the fault may be the model's
        warnings.warn(f"falling back from the {_CUDA} to the {_CPU}: {reason}", stacklevel=3)
        return model

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        results = self._model._run_on(lambda: self._arrays(input_feed))
        for name in output_names or ():
            if name not in results:
                raise tenon.Error(f'there is no output "{name}"; there are: {", ".join(results)}')
        return [results[name] for name in output_names or results]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def _arrays(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if not hasattr(feed, "items"):
            raise tenon.Error(f"expected a dict of arrays by name, not {type(feed).__name__}")
        return {name: self._array(name, x) for name, x in feed.items()}

    def _array(self, name: str, value: Any) -> Any:
        """Nested lists take the input's type."""
        if isinstance(value, OrtValue):
            return value.numpy()
        port = self._inputs.get(name)
        if not isinstance(value, list) or port is None or port.kind != "tensor":
            return value
        try:
            return np.array(value, port.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise tenon.Error(f'"{name}" is not an array of {port.dtype}: {error}') from error

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._model.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        gpu = self._model.gpu
        return {_CPU: {}} if gpu is None else {_CUDA: {"device_id": str(gpu)}, _CPU: {}}

    def set_providers(
        self, providers: _Providers = None, provider_options: _ProviderOptions = None
    ) -> None:
        if (gpu := _wanted_gpu(providers, provider_options)) != self._model.gpu:
            self._model = self._compile_for(gpu)

    def end_profiling(self) -> str:
        """The path of the profile, which is empty since none is written."""
        return ""

    def disable_fallback(self) -> None:
        self._may_fall_back = False

    def enable_fallback(self) -> None:
        self._may_fall_back = True


def _has_gpu() -> bool:
    try:
        return _core.gpu_capability(0) >= _LEAST_CAPABILITY
    except tenon.Error:
        return False


def get_available_providers() -> list[str]:
    return get_all_providers() if _has_gpu() else [_CPU]


def get_all_providers() -> list[str]:
    return [_CUDA, _CPU]


def get_device() -> str:
    return "GPU" if _has_gpu() else "CPU"


def get_version_string() -> str:
    return __version__


def _accept(*args: Any, **kwargs: Any) -> None:
    """Tenon has no log, no telemetry and no libraries to preload."""


set_default_logger_severity = set_default_logger_verbosity = _accept
disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept


def install() -> None:
    """Makes `import onnxruntime` give this module. What has imported the real one keeps it."""
    for name in ("", ".capi", ".capi.onnxruntime_pybind11_state"):
        sys.modules["onnxruntime" + name] = sys.modules[__name__]
