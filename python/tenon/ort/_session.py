"""`InferenceSession`."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

from tenon._core import Error
from tenon.ort import _real
from tenon.ort._binding import IOBinding, run_bound
from tenon.ort._errors import AbsentError, ArgumentError, ArgumentTypeError, RefusalError
from tenon.ort._interface import ModelMetadata, NodeArg
from tenon.ort._options import RunOptions, SessionOptions
from tenon.ort._providers import CPU, ProviderOptions, Providers
from tenon.ort._runner import Request, Runner
from tenon.ort._values import OrtValue, placed, real_feed

_Names = Sequence[str] | None


def _only_real(name: str) -> Callable[..., Any]:
    """A method that only the real package's session has."""
    return lambda self, *args, **kwargs: self._real_member(name)(*args, **kwargs)


class InferenceSession(_real.base.InferenceSession):
    """It has the private attributes of the real class too, since clients read them."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise ArgumentTypeError(f"expected a path or bytes, not {type(path_or_bytes).__name__}")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options_initial = sess_options
        self._enable_fallback = int(kwargs.get("enable_fallback", 1)) == 1
        self._fallback_providers = [CPU]
        self._async_threads = ThreadPoolExecutor(os.cpu_count(), "tenon.ort")  # started on demand
        self._tenon_request = Request(source, sess_options or SessionOptions(), None, None, kwargs)
        InferenceSession.set_providers(self, providers, provider_options)

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        keywords = self._tenon_request.keywords | {"enable_fallback": self._enable_fallback}
        runner = Runner(Request(*self._tenon_request[:2], providers, provider_options, keywords))
        self._tenon_runner = runner
        vars(self).pop("_sess", None)
        self._model = runner.compiled and runner.compiled.model
        self._sess_options = runner.options
        self._inputs_meta, self._outputs_meta = runner.description[:2]
        self._overridable_initializers, self._model_meta = runner.description[2:]
        self._provider_options = runner.provider_options()
        self._providers = runner.real.get_providers() if runner.real else [*self._provider_options]

    def run(
        self,
        output_names: _Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        runner, refusal = self._tenon_runner, None
        if compiled := runner.compiled:
            try:
                results = compiled.run(output_names, input_feed, run_options)
                return results if compiled.gpu is None else [placed(x, None) for x in results]
            except RefusalError as error:
                refusal = error
        return runner.on_real(
            lambda real: list(real.run(output_names, real_feed(input_feed), run_options)), refusal
        )

    def run_with_ort_values(
        self,
        output_names: _Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        runner, refusal = self._tenon_runner, None
        arguments = output_names, input_dict_ort_values, run_options
        if runner.compiled:
            try:
                results = runner.compiled.run(*arguments)
                names = output_names or [output.name for output in self._outputs_meta]
                pairs = zip(names, results, strict=True)
                return [runner.value_of(name, placed(x, None)) for name, x in pairs]
            except RefusalError as error:
                refusal = error
        return runner.on_real(lambda real: list(real.run_with_ort_values(*arguments)), refusal)

    def run_async(
        self,
        output_names: _Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread gives `callback` the results, `user_data`, and an error's text or ""."""
        names, feed = list(output_names or ()), dict(input_feed)
        required = (x.name for x in self._inputs_meta if not x.type.startswith("optional"))
        if missing := [name for name in required if name not in feed]:
            raise ArgumentError(f"these inputs are missing: {', '.join(missing)}")

        def run() -> None:
            try:
                results, failure = InferenceSession.run(self, names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        # What the callback raises is logged.
        self._async_threads.submit(run).add_done_callback(Future.result)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        run_bound(self._tenon_runner, iobinding, run_options)

    def create_ortvalue_from_shape_and_type(self, *args: Any, **kwargs: Any) -> Any:
        if real := self._tenon_runner.real:
            return real.create_ortvalue_from_shape_and_type(*args, **kwargs)
        return OrtValue.ortvalue_from_shape_and_type(*args, **kwargs)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def disable_fallback(self) -> None:
        """As in ONNX Runtime, this is about going on to the next provider."""
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    # Under Tenon there is no profile, since that option is the real package's, and nothing to tune.
    def end_profiling(self) -> str:
        return str(self._ask_real("end_profiling") or "")

    def get_profiling_start_time_ns(self) -> int:
        return int(self._ask_real("get_profiling_start_time_ns") or 0)

    def get_tuning_results(self) -> list[Any]:
        return self._ask_real("get_tuning_results") or []

    def set_tuning_results(self, results: list[Any], *, error_on_invalid: bool = False) -> None:
        self._ask_real("set_tuning_results", results, error_on_invalid=error_on_invalid)

    def set_ep_dynamic_options(self, options: dict[str, str]) -> None:
        self._ask_real("set_ep_dynamic_options", options)

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        self._ask_real("release_captured_graph", graph_annotation_id)

    def _ask_real(self, method: str, *args: Any, **kwargs: Any) -> Any:
        real = self._tenon_runner.real
        return real and getattr(real, method)(*args, **kwargs)

    get_input_epdevices = _only_real("get_input_epdevices")
    get_input_memory_infos = _only_real("get_input_memory_infos")
    get_output_memory_infos = _only_real("get_output_memory_infos")
    get_provider_graph_assignment_info = _only_real("get_provider_graph_assignment_info")
    run_with_ortvaluevector = _only_real("run_with_ortvaluevector")

    @cached_property
    def _sess(self) -> Any:
        return self._real_member("_sess")

    def _real_member(self, name: str) -> Any:
        """It opens a session of the real package, if there is none yet."""
        refusal = RefusalError(f"{name} needs ONNX Runtime's own session")
        try:
            return self._tenon_runner.on_real(lambda real: getattr(real, name), refusal)
        except Error as error:
            raise AbsentError(str(error)) from None
