"""Who runs a session: Tenon, the real package, or the real package where Tenon refuses a run."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tenon._core import Error
from tenon.ort import _real
from tenon.ort._compiled import Compiled
from tenon.ort._errors import RefusalError, twin_of
from tenon.ort._interface import description_of_real
from tenon.ort._loading import Loader, Source
from tenon.ort._options import SessionOptions
from tenon.ort._providers import ProviderOptions, Providers
from tenon.ort._values import OrtValue

_Result = TypeVar("_Result")


class Request(NamedTuple):
    """The arguments of `InferenceSession`."""

    source: Source
    options: SessionOptions
    providers: Providers
    provider_options: ProviderOptions
    keywords: dict[str, Any]

    def compile(self) -> Compiled:
        from_environment = os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1"
        reads_config = int(self.keywords.get("read_config_from_model", from_environment)) == 1
        loader = Loader(self.source, self.options, reads_config)
        return loader.load(self.providers, self.provider_options, self.keywords["enable_fallback"])

    def open_real(self) -> Any:
        return _real.package.InferenceSession(*self[:-1], **self.keywords)


def _identity(source: Source) -> tuple[int, ...] | None:
    """What changes when a file does."""
    if isinstance(source, bytes):
        return ()
    try:
        status = Path(source).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _translated(work: Callable[[], _Result], refusal: Error | None = None) -> _Result:
    try:
        return work()
    except Exception as error:
        twin = twin_of(error, refusal)
        if twin is error:
            raise
        raise twin from None


class Runner:
    """`compiled` is None where the real package does all the runs."""

    def __init__(self, request: Request) -> None:
        self.compiled: Compiled | None = None
        self._real: Any = None
        self._is_explained = False
        self._lock = threading.Lock()
        if _real.is_called_by_its_tools():
            self._real = request.open_real()
        else:
            self._open(request)
        if self.compiled is None:
            self.description = description_of_real(self._real)
            self.options = request.options
        else:
            self.description = self.compiled.description
            self.options = request.options._copy()
            self._keep_for_later(request, self.compiled)
        self._output_types = {output.name: output.type for output in self.description.outputs}

    def _open(self, request: Request) -> None:
        self._identity = _identity(request.source)
        try:
            self.compiled = request.compile()
        except RefusalError as refusal:
            if obstacle := _real.obstacle():
                raise RefusalError(f"{refusal} ({obstacle})") from None
            self._real = _translated(request.open_real, refusal)
            self._explain(f"this session runs on ONNX Runtime: {refusal}")

    def _keep_for_later(self, request: Request, compiled: Compiled) -> None:
        """By then, the program may have changed its options or its working directory."""
        source = request.source
        source = source if isinstance(source, bytes) else str(Path(source).absolute())
        providers = list(compiled.provider_options.items())
        self._later = Request(source, self.options, providers, None, request.keywords)

    def _explain(self, message: str) -> None:
        if not self._is_explained:
            self._is_explained = True
            _real.warn(message, _real.FallbackWarning)

    @property
    def real(self) -> Any:
        """The real package's session, if it does all the runs."""
        return None if self.compiled else self._real

    def provider_options(self) -> dict[str, dict[str, str]]:
        if self.compiled:
            return self.compiled.provider_options
        return dict(self._real.get_provider_options())

    def value_of(self, output: str, result: Any) -> OrtValue:
        return OrtValue(result, self._output_types[output])

    def on_real(self, work: Callable[[Any], _Result], refusal: RefusalError | None) -> _Result:
        """`refusal` is why Tenon has not done it. It is moot if the real package does all runs."""
        refusal = refusal if self.compiled else None
        session = self._real if refusal is None else self._second_session(refusal)
        result = _translated(lambda: work(session), refusal)
        if refusal is not None:
            self._explain(f"ONNX Runtime does what Tenon refuses in this session: {refusal}")
        return result

    def _second_session(self, refusal: RefusalError) -> Any:
        if _real.obstacle():
            raise refusal
        with self._lock:
            if self._real is None and self._identity is not None:
                self._real = self._try_to_open()
        if self._real is None:
            raise refusal
        return self._real

    def _try_to_open(self) -> Any:
        """It is tried once. A file that has changed may hold another model."""
        identity, self._identity = self._identity, None
        if identity != _identity(self._later.source):
            return None
        known = _real.providers()
        providers = [entry for entry in self._later.providers or () if entry[0] in known]
        try:
            return self._later._replace(providers=providers).open_real()
        except Exception:
            return None  # so Tenon's error is the one to show
