"""Compiled models and their sessions."""

import json
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import numpy as np

from tenon import _core
from tenon._core import Error

# Arrays, but a list for a sequence, a dict for each map, and None for an empty optional.
Arrays = dict[str, Any]
_Result = TypeVar("_Result")


class _HasStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


# A CUDA stream's handle, or an object that has one, as PyTorch's and CuPy's streams do.
Stream = int | _HasStream
_LEGACY_STREAM = 1  # another handle of stream 0


class _Tensor(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


class TensorInfo(_Tensor):
    """An input, output or state. A symbolic size is its name, or a formula.

    `kind` is "tensor", "sequence", "map" or "maps". A sequence has the dtype and shape of its
    items, and a map those of its values. The shape is None if the rank is not fixed.
    """

    kind = "tensor"
    optional = False

    def __repr__(self) -> str:
        fields = self._asdict() | vars(self)
        return f"TensorInfo({', '.join(f'{key}={value!r}' for key, value in fields.items())})"


def _described(ports: list[Any]) -> list[TensorInfo]:
    infos = []
    for name, dtype, shape, kind, optional in ports:
        infos.append(TensorInfo(name, dtype, shape))
        if kind != "tensor" or optional:
            infos[-1].kind, infos[-1].optional = kind, optional
    return infos


class StepTime(NamedTuple):
    """One execution of one step. `bytes` counts its operands and its result."""

    kind: str
    nodes: list[str]
    seconds: float
    flops: int
    bytes: int


class StepValue(NamedTuple):
    """A result of one execution of one step, with the axes in the model's order.

    `name` is empty for an intermediate result that the model has no value for. `iterations` are
    those of the loops around the step, from the outermost.
    """

    step: int
    kind: str
    nodes: list[str]
    name: str
    iterations: tuple[int, ...]
    value: np.ndarray[Any, Any]


Observer = Callable[[StepValue], object]


def as_path(value: object) -> bytes:
    if not isinstance(value, str | os.PathLike):
        raise Error(f"expected a path, not {type(value).__name__}")
    if b"\0" in os.fsencode(value):
        raise Error(f"expected a path, not {value!r}")
    return os.fsencode(value)


def _as_dict(arrays: Mapping[str, Any] | None) -> dict[str, Any]:
    if arrays is None:
        return {}
    if not isinstance(arrays, Mapping):
        raise Error(f"expected a dict of arrays by name, not {type(arrays).__name__}")
    return dict(arrays)


def _as_handle(stream: Any) -> int:
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    if type(handle) is not int or not 0 <= handle < 2**63:
        raise Error(f"expected a CUDA stream or its handle, not {stream!r}")
    return 0 if handle == _LEGACY_STREAM else handle


def _as_count(value: Any, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value < 2**63:
        raise Error(f"{what} must be a count, not {value!r}")
    return operator.index(value)


def _as_shape(name: object, shape: Any) -> list[int]:
    if not isinstance(name, str) or not isinstance(shape, tuple | list):
        raise Error(f"expected a name and a shape, not {name!r} and {type(shape).__name__}")
    return [_as_count(size, f'each size of "{name}"') for size in shape]


def _as_arena(arena: Any) -> np.ndarray[Any, Any]:
    try:
        view = np.frombuffer(arena, np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise Error(f"the arena must be contiguous bytes: {error}") from None
    if not view.flags.writeable:
        raise Error("the arena is read-only")
    return view


def _taking_fields(observer: Observer) -> Callable[..., object]:
    if not callable(observer):
        raise Error(f"the observer must be a function, not {type(observer).__name__}")
    return lambda *fields: observer(StepValue(*fields))


def _refuse_run(runner: _core.Model | _core.Session, error: BaseException) -> NoReturn:
    """Raises what kept a run from starting. Over MPI, the other ranks' run fails with it."""
    is_ours = isinstance(error, Error)
    reason = str(error) if is_ours else repr(error)
    try:
        runner.refuse_run(reason.encode(errors="backslashreplace"))
    except Error as shared:
        if is_ours:
            raise shared from error.__cause__
    raise error


def _request(
    runner: _core.Model | _core.Session,
    inputs: Mapping[str, Any],
    out: Mapping[str, Any] | None,
    stream: Stream | None,
    arena: Any = None,
    observer: Observer | None = None,
) -> _core.Request:
    try:
        handle = None if stream is None else _as_handle(stream)
        # A call of a Python function is a few percent of a small model's run.
        inputs = inputs if type(inputs) is dict else _as_dict(inputs)
        request = _core.Request(runner, inputs, {} if out is None else _as_dict(out), handle)
        if arena is not None:
            request.set_arena(_as_arena(arena))
        if observer is not None:
            request.set_observer(_taking_fields(observer))
        return request
    except BaseException as error:
        _refuse_run(runner, error)


class State(Mapping[str, np.ndarray[Any, Any]]):
    """A session's state, by the name of the input that it is fed to. Reading and assigning copy."""

    def __init__(self, session: _core.Session, names: list[str]) -> None:
        self._session = session
        self._names = names

    def __getitem__(self, name: str) -> np.ndarray[Any, Any]:
        return self._session.state(str(name))

    def __setitem__(self, name: str, value: Any) -> None:
        self._session.set_state(str(name), value)

    def get(self, name: str, default: Any = None) -> Any:
        # Mapping's own would catch only a KeyError.
        return self[name] if name in self else default  # noqa: SIM401

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Session:
    """Owns an arena and the model's state. It serves one thread at a time."""

    def __init__(self, model: "Model", memory_limit: int | None = None) -> None:
        self._model = model
        limit = None if memory_limit is None else _as_count(memory_limit, "the memory limit")
        self._session = model._model.session(limit)
        self._state = State(self._session, [state.name for state in model.states])

    @property
    def state(self) -> State:
        return self._state

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        stream: Stream | None = None,
        *,
        graph: str | None = None,
        arena: Any = None,
        observer: Observer | None = None,
    ) -> Arrays:
        """As `Model.run`, and then keeps the new state, which all the model's graphs share."""
        if graph is None:
            request = _request(self._session, inputs, out, stream, arena, observer)
        else:
            runner = self._model.graph(graph)._model
            request = _request(runner, inputs, out, stream, arena, observer)
            request.graph = graph
        return self._advance(self._session.run, request)

    def profile(
        self, inputs: Mapping[str, Any], stream: Stream | None = None, *, imagined_threads: int = 0
    ) -> list[StepTime]:
        """Runs once, and times each step.

        With `imagined_threads`, the times are a prediction for so many, for which one thread does
        the part of each in turn.
        """

        def time_steps(request: _core.Request) -> list[StepTime]:
            return [StepTime(*step) for step in self._session.profile(request, imagined_threads)]

        return self._advance(time_steps, _request(self._session, inputs, None, stream))

    def _advance(self, run: Callable[[_core.Request], _Result], request: _core.Request) -> _Result:
        try:
            return run(request)
        except BaseException:
            # A signal late in a run is handled as the run returns, and drops its result.
            if request.has_run:
                self._session.undo_run()
            raise

    def truncate(self, length: int) -> None:
        """Cuts every growing axis of the state to `length`, without copying."""
        try:
            self._session.truncate(operator.index(length))
        except TypeError:
            raise Error(f"cannot truncate to {length!r}") from None

    def reset(self) -> None:
        """Puts the state back to its initial value."""
        self._session.reset()

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes all the state to a file. A failure leaves any file at `path` as it was."""
        self._session.save_state(as_path(path))

    def restore_state(self, path: str | os.PathLike[str]) -> None:
        """Reads such a file. A failure leaves the state as it was."""
        self._session.restore_state(as_path(path))


class Model:
    """A compiled model. Many threads may run it at once."""

    def __init__(self, model: _core.Model) -> None:
        self._model = model

    @property
    def graphs(self) -> list[str]:
        """The names of the file's graphs. That of a model's only graph is empty."""
        return self._model.graphs()

    def graph(self, name: str) -> "Model":
        """The same model, which describes and runs that graph, and not its first."""
        if not isinstance(name, str):
            raise Error(f"expected the name of a graph, not {type(name).__name__}")
        return Model(self._model.graph(name))

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that have no default."""
        return _described(self._model.inputs())

    @property
    def outputs(self) -> list[TensorInfo]:
        return _described(self._model.outputs())

    @property
    def states(self) -> list[TensorInfo]:
        return _described(self._model.states())

    @property
    def metadata(self) -> dict[str, str]:
        """The ONNX model's `metadata_props`."""
        return self._model.metadata()

    @property
    def threads(self) -> int:
        return self._model.threads()

    @property
    def gpu(self) -> int | None:
        """The number of the GPU that it runs on, or None on the CPU."""
        return self._model.gpu()

    def report(self) -> dict[str, Any]:
        """The steps, the rules that fired, each remaining copy with its reason, and the memory."""
        report: dict[str, Any] = json.loads(self._model.report())
        return report

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        stream: Stream | None = None,
        *,
        graph: str | None = None,
        arena: Any = None,
        observer: Observer | None = None,
    ) -> Arrays:
        """Returns the outputs by name, in the graph's order. Those in `out` are written there.

        If any array given lies on the GPU, the run is ordered on `stream`, and the other outputs
        are `DeviceArray`s. `arena` is writable bytes for the intermediate values, as many as
        `memory_needed` says. `observer` is called with each result of each step.
        """
        model = self._model if graph is None else self.graph(graph)._model
        return model.run(_request(model, inputs, out, stream, arena, observer))

    def memory_needed(
        self, shapes: Mapping[str, Sequence[int]] | None = None, *, graph: str | None = None
    ) -> dict[str, int]:
        """The bytes of a run with inputs and state of these shapes. It runs nothing.

        The keys are "arena_bytes", "output_bytes", "state_bytes", "pinned_bytes" and "total_bytes".
        If "depends_on_data" is true, they leave out each buffer whose size only the run can tell.
        """
        model = self._model if graph is None else self.graph(graph)._model
        return model.memory_needed(
            {name: _as_shape(name, shape) for name, shape in _as_dict(shapes).items()}
        )

    def _run_on(self, make_inputs: Callable[[], Mapping[str, Any]]) -> Arrays:
        """For a layer that converts the inputs, whose failure the other ranks must hear of."""
        try:
            inputs = make_inputs()
        except BaseException as error:
            _refuse_run(self._model, error)
        return self.run(inputs)

    @property
    def replaceable_weights(self) -> list[TensorInfo]:
        return _described(self._model.replaceable_weights())

    def with_weights(self, weights: Mapping[str, Any]) -> "Model":
        """A model with copies of these in their place. It shares the rest with this one."""
        return Model(self._model.with_weights(_as_dict(weights)))

    def session(self, *, memory_limit: int | None = None) -> Session:
        """It refuses a run whose "total_bytes" in `memory_needed` would pass `memory_limit`."""
        return Session(self, memory_limit)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .tenon file. A failure leaves any file at `path` as it was."""
        self._model.save(as_path(path))
