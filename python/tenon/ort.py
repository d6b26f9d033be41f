"""Stands in for the `onnxruntime` module.

import tenon.ort

tenon.ort.install()  # before anything imports onnxruntime
"""

import enum
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import tenon

# The release whose interface this follows. Clients compare it with the oldest that they accept.
__version__ = "1.32.0"

# Clients catch these, from the module that `install` also stands in for.
Fail = InvalidArgument = InvalidGraph = InvalidProtobuf = NoSuchFile = RuntimeException = (
    tenon.Error
)
capi = onnxruntime_pybind11_state = sys.modules[__name__]

_CPU = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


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


@dataclass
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
    _entries: dict[str, str] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size


@dataclass
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict)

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

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def device_name(self) -> str:
        return "cpu"


def _node_arg(port: tenon.TensorInfo) -> NodeArg:
    kind = f"tensor({_TYPE_NAMES.get(port.dtype.name, port.dtype.name.replace('_', ''))})"
    shape: list[int | str | None] = list(port.shape or ())
    if port.kind != "tensor":
        kind, shape = f"seq({'map' if port.kind == 'maps' else kind})", []
    return NodeArg(port.name, f"optional({kind})" if port.optional else kind, shape)


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self.set_providers(providers, provider_options)
        self._options = sess_options or SessionOptions()
        self._model = tenon.compile(
            path_or_bytes,
            threads=self._options.intra_op_num_threads,
            dims=self._options._sizes,
            cache=True,
        )
        self._inputs = {port.name: port for port in self._model.inputs}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        results = self._model.run({name: self._array(name, x) for name, x in input_feed.items()})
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

    def _array(self, name: str, value: Any) -> Any:
        """Nested lists take the input's type."""
        if isinstance(value, OrtValue):
            return value.numpy()
        port = self._inputs.get(name)
        if isinstance(value, list) and port is not None and port.kind == "tensor":
            return np.array(value, port.dtype)
        return value

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._model.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        names = [entry if isinstance(entry, str) else entry[0] for entry in providers or [_CPU]]
        if _CPU not in names:
            raise tenon.Error(f"Tenon has only the {_CPU}, and the providers are {names}")

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    enable_fallback = disable_fallback


def get_available_providers() -> list[str]:
    return [_CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def _accept(*args: Any, **kwargs: Any) -> None:
    """Tenon has no log, no telemetry and no device libraries."""


set_default_logger_severity = set_default_logger_verbosity = _accept
disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept


def install() -> None:
    """Makes `import onnxruntime` give this module. What has imported the real one keeps it."""
    for name in ("", ".capi", ".capi.onnxruntime_pybind11_state"):
        sys.modules["onnxruntime" + name] = sys.modules[__name__]
