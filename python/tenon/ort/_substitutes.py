"""The plain parts of ONNX Runtime's interface, for where the real package is not installed."""

import enum
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tenon._core import Error

# The release whose interface this follows. Clients compare it with the oldest that they accept.
__version__ = version = "1.32.0"
package_name = "onnxruntime"
cuda_version = ""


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


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceVendorId(enum.IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


# The kind of device and its vendor, by ONNX Runtime's name for the two.
_DEVICES = {
    "cpu": (0, OrtDeviceVendorId.NONE),
    "gpu": (1, OrtDeviceVendorId.NONE),
    "webgpu": (1, OrtDeviceVendorId.NONE),
    "cuda": (1, OrtDeviceVendorId.NVIDIA),
    "dml": (1, OrtDeviceVendorId.MICROSOFT),
    "npu": (3, OrtDeviceVendorId.NONE),
    "cann": (3, OrtDeviceVendorId.HUAWEI),
}


@dataclass(frozen=True)
class OrtDevice:
    _kind: int
    _vendor: int
    _number: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        if ort_device_name not in _DEVICES:
            raise Error(f"there is no device {ort_device_name}; there are: {', '.join(_DEVICES)}")
        kind, vendor = _DEVICES[ort_device_name]
        return OrtDevice(kind, int(vendor if vendor_id < 0 else vendor_id), device_id)

    def device_id(self) -> int:
        return self._number

    def device_type(self) -> int:
        return self._kind

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> int:
        return 0


@dataclass
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    """Tenon sizes its arenas itself."""

    def __init__(self, *settings: Any) -> None:
        pass


def _accept(*args: Any, **kwargs: Any) -> None:
    """For what concerns only ONNX Runtime, or what Tenon's derived class takes note of."""


set_default_logger_severity = set_default_logger_verbosity = set_default_logger_callback = _accept
disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept
create_and_register_allocator = create_and_register_allocator_v2 = _accept
set_seed = set_global_thread_pool_sizes = _accept


@dataclass(eq=False, slots=True)
class SessionOptions:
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

    add_session_config_entry = add_provider = set_load_cancellation_flag = _accept
    add_free_dimension_override_by_name = add_free_dimension_override_by_denotation = _accept
    add_provider_for_devices = register_custom_ops_library = add_initializer = _accept
    set_provider_selection_policy = set_provider_selection_policy_delegate = _accept
    add_external_initializers = add_external_initializers_from_files_in_memory = _accept
    set_ep_context_data_read_func = clear_ep_context_data_read_func = _accept

    def has_providers(self) -> bool:
        return False


@dataclass(eq=False, slots=True)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = field(default=False, init=False)

    add_run_config_entry = add_active_adapter = _accept


class InferenceSession:
    pass


def get_all_providers() -> list[str]:
    return ["CUDAExecutionProvider", "CPUExecutionProvider"]


def get_device() -> str:
    return "CPU"


def get_ep_devices() -> list[Any]:
    return []


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Tenon, standing in for ONNX Runtime {__version__}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


class _Absent(type):
    """A program may import it and name it in annotations, but not use it."""

    def _refuse(cls) -> str:
        return f"{cls.__name__} needs the onnxruntime package, which is not installed"

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(cls._refuse())

    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(cls._refuse())


_ABSENT = """AdapterFormat LoraAdapter ModelCompiler ModelPackage ModelPackageComponentContext
ModelPackageContext ModelPackageOptions ModelPackageWriteMode OrtCompileApiFlags OrtDeviceMemoryType
OrtEpAssignedNode OrtEpAssignedSubgraph OrtEpContextData OrtEpContextDataBuffer OrtEpDevice
OrtExecutionProviderDevicePolicy OrtExternalInitializerInfo OrtHardwareDevice OrtHardwareDeviceType
OrtMemoryInfoDeviceType OrtSparseFormat OrtSyncStream SessionIOBinding SparseTensor
register_execution_provider_library unregister_execution_provider_library"""
globals().update({name: _Absent(name, (), {}) for name in _ABSENT.split()})
