"""Options. The real classes cannot be read back, so these derive from them and take notes."""

import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tenon._core import StopFlag
from tenon.ort._errors import CallError
from tenon.ort._real import base, settings

# Config entries that write files, read them from elsewhere, or change what a session takes, gives
# or may use, each with the value that asks for nothing. A key that ends in a dot is a prefix.
# The other entries tune ONNX Runtime's optimiser, allocators and thread pools.
_ENTRIES_WITH_EFFECTS = {
    "ep.context_enable": "0",
    "session.collect_node_memory_stats_to_file": "",
    "session.compile_only": "0",
    "session.debug_layout_transformation": "0",
    "session.enable_moe_expert_counting": "0",
    "session.enable_moe_expert_statistics": "0",
    "session.enable_profiling": "0",
    "session.gqa_value_layout": "BNSH",
    "session.intra_op_thread_affinities": "",
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.moe.offload.": "",
    "session.moe_expert_counter_state_file": "",
    "session.optimized_model_filepath": "",
    "session.strict_shape_type_inference": "0",
}


def _has_effect(key: str, value: str) -> bool:
    return any(
        (key.startswith(name) if name.endswith(".") else key == name) and value not in ("", idle)
        for name, idle in _ENTRIES_WITH_EFFECTS.items()
    )


class _Entries(dict[str, str]):
    def __missing__(self, key: str) -> str:
        raise CallError(f'there is no config entry "{key}"')


def _only_for_real(name: str) -> Callable[..., None]:
    """A method whose call leaves the work to the real package."""

    def method(self: "SessionOptions | RunOptions", *args: Any) -> None:
        parent = base.RunOptions if isinstance(self, RunOptions) else base.SessionOptions
        getattr(parent, name)(self, *args)
        self._real_calls.append((name, args))  # which also keeps the arguments' memory alive

    return method


class SessionOptions(base.SessionOptions):
    __slots__ = ("_cancel", "_denoted_sizes", "_entries", "_providers", "_real_calls", "_sizes")

    def __init__(self) -> None:
        super().__init__()
        self._cancel = StopFlag()
        self._denoted_sizes: dict[str, int] = {}
        self._entries = _Entries()
        self._providers: list[tuple[str, dict[str, str]]] = []
        self._real_calls: list[tuple[str, Any]] = []
        self._sizes: dict[str, int] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        super().add_session_config_entry(key, value)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        super().add_free_dimension_override_by_name(name, size)
        self._sizes[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        super().add_free_dimension_override_by_denotation(denotation, size)
        self._denoted_sizes[denotation.lower()] = operator.index(size)

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        super().add_provider(name, options)
        self._providers.append((name, dict(options)))

    def has_providers(self) -> bool:
        return bool(self._providers) or super().has_providers()

    def set_load_cancellation_flag(self, is_cancelled: bool) -> None:
        super().set_load_cancellation_flag(is_cancelled)
        self._cancel.set(bool(is_cancelled))

    add_initializer = _only_for_real("add_initializer")
    add_external_initializers = _only_for_real("add_external_initializers")
    add_external_initializers_from_files_in_memory = _only_for_real(
        "add_external_initializers_from_files_in_memory"
    )
    add_provider_for_devices = _only_for_real("add_provider_for_devices")
    register_custom_ops_library = _only_for_real("register_custom_ops_library")
    set_provider_selection_policy = _only_for_real("set_provider_selection_policy")
    set_provider_selection_policy_delegate = _only_for_real(
        "set_provider_selection_policy_delegate"
    )

    def _unsupported(self) -> list[str]:
        names = [
            name for name in ("enable_profiling", "optimized_model_filepath") if getattr(self, name)
        ]
        names += [key for key, value in self._entries.items() if _has_effect(key, value)]
        return names + [name for name, _ in self._real_calls]

    def _threads(self) -> int:
        if not self.use_per_session_threads:
            return max(settings.shared_threads, 0)
        return max(self.intra_op_num_threads, 0)

    def _copy(self) -> "SessionOptions":
        """Of options that Tenon supports. Their owner may change them for the next model."""
        copy = SessionOptions()
        for name, _ in inspect.getmembers(base.SessionOptions, inspect.isdatadescriptor):
            if not name.startswith("_"):
                setattr(copy, name, getattr(self, name))
        for add, notes in (
            (copy.add_session_config_entry, self._entries),
            (copy.add_free_dimension_override_by_name, self._sizes),
            (copy.add_free_dimension_override_by_denotation, self._denoted_sizes),
        ):
            for note in notes.items():
                add(*note)
        return copy


class RunOptions(base.RunOptions):
    __slots__ = ("_entries", "_real_calls", "_stop")

    def __init__(self) -> None:
        self._stop = StopFlag()
        super().__init__()
        self._entries = _Entries()
        self._real_calls: list[tuple[str, Any]] = []

    @property
    def terminate(self) -> bool:
        return bool(self._stop)

    @terminate.setter
    def terminate(self, value: bool) -> None:
        vars(base.RunOptions)["terminate"].__set__(self, value)
        self._stop.set(bool(value))

    def add_run_config_entry(self, key: str, value: str) -> None:
        super().add_run_config_entry(key, value)
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]

    add_active_adapter = _only_for_real("add_active_adapter")

    def _unsupported(self) -> list[str]:
        return [name for name, _ in self._real_calls]


def unsupported_in(options: object) -> str | None:
    """Why Tenon cannot follow these options, or None if it can."""
    if not isinstance(options, SessionOptions | RunOptions):
        return f"Tenon cannot read options of the class {type(options)}"
    names = dict.fromkeys(options._unsupported())
    return f"Tenon does not support {', '.join(names)}" if names else None


def set_seed(seed: int) -> None:
    base.set_seed(seed)
    settings.has_seed = True


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    base.set_global_thread_pool_sizes(intra_op_num_threads, inter_op_num_threads)
    settings.shared_threads = intra_op_num_threads
