"""Compiling a session's model, for the first of its providers that can have it."""

import os
from pathlib import Path
from typing import Any

import tenon
from tenon._model import as_path
from tenon.ort import _real
from tenon.ort._compiled import Compiled
from tenon.ort._errors import BY_NAME, ArgumentError, CallError, RefusalError
from tenon.ort._interface import Interface
from tenon.ort._options import SessionOptions, unsupported_in
from tenon.ort._providers import AZURE, CPU, CUDA, Provider, ProviderOptions, Providers, listed

# A path, or the model itself.
Source = str | bytes


def _summary_of(source: Source) -> dict[str, Any]:
    from tenon import _compiler  # it loads LLVM

    if source[4:8] == b"ORTM" if isinstance(source, bytes) else source.lower().endswith(".ort"):
        raise RefusalError("Tenon does not read the ORT format")
    try:
        if isinstance(source, bytes):
            return _compiler.summarise_bytes(source)
        return _compiler.summarise_file(as_path(source))
    except tenon.Error as error:
        if isinstance(source, bytes):
            raise RefusalError(str(error)) from None
        kind = RefusalError if os.access(as_path(source), os.F_OK) else BY_NAME["NoSuchFile"]
        raise kind(f"{source}: {error}") from None


def _is_stored(source: Source) -> bool:
    """False for bytes, and for the path of a file without a name, as `os.memfd_create` makes."""
    return isinstance(source, str) and Path(source).stat().st_nlink > 0


class Loader:
    """Raises `RefusalError` for whatever the real package might do instead."""

    def __init__(self, source: Source, options: SessionOptions, reads_config: bool) -> None:
        if reason := unsupported_in(options):
            raise RefusalError(reason)
        self._source = source
        self._options = options
        summary = _summary_of(source)
        if reads_config and "ort_config" in summary["metadata"]:
            raise RefusalError("Tenon does not read options from the model's ort_config")
        if _real.settings.has_seed and summary["draws_without_seed"]:
            raise RefusalError("Tenon's random operators do not follow set_seed")
        self._interface = Interface(summary, options._sizes, options._denoted_sizes)

    def load(
        self, providers: Providers, provider_options: ProviderOptions, may_skip: bool
    ) -> Compiled:
        """`may_skip` allows going on to the next provider after one that fails."""
        may_skip &= self._options._entries.get("session.disable_cpu_ep_fallback") != "1"
        skipped = []
        try:
            wanted = listed(providers or self._options._providers, provider_options)
        except ArgumentError as error:
            if not may_skip:
                raise
            wanted, skipped = [], [f"falling back to the {CPU}: {error}"]
        compiled = None
        for provider in wanted:
            if provider.name == CPU or (compiled := self._try(provider, may_skip, skipped)):
                break
        compiled = compiled or Compiled(self._compile("native"), self._interface)
        for message in skipped:  # only now, since the fault may have been the model's
            _real.warn(message)
        return compiled

    def _try(self, provider: Provider, may_skip: bool, skipped: list[str]) -> Compiled | None:
        if provider.name == AZURE:
            return None
        reason = f"Tenon has only the {CUDA} and the {CPU}"
        if provider.name == CUDA:
            try:
                return self._for_gpu(provider)
            except BY_NAME["ModelLoadCanceled"]:
                raise
            except tenon.Error as error:
                reason = str(error)
        if provider.name in _real.providers():
            raise RefusalError(f"{provider.name}: {reason}")
        # ONNX Runtime always skips a provider that it knows of and was built without.
        is_left_out = provider.name != CUDA and provider.name in _real.base.get_all_providers()
        if not may_skip and not is_left_out:
            raise CallError(f"{provider.name}: {reason}")
        skipped.append(f"falling back from the {provider.name}: {reason}")
        return None

    def _for_gpu(self, provider: Provider) -> Compiled:
        gpu = provider.number("device_id", most_digits=9)
        stream = provider.number("user_compute_stream", most_digits=18)
        with tenon.using_gpu(gpu):
            model = self._compile("cuda")
        return Compiled(model, self._interface, provider.options | {"device_id": str(gpu)}, stream)

    def _compile(self, target: str) -> tenon.Model:
        from tenon import _compiler

        cancel = self._options._cancel
        _compiler.watch(cancel)
        try:
            if not cancel:
                return tenon.compile(
                    self._source,
                    target=target,
                    threads=self._options._threads(),
                    # A model in memory may have been decrypted there, and the cache holds weights.
                    cache=_is_stored(self._source),
                    **self._interface.fixed_sizes(),
                )
        except tenon.Error as error:
            if not cancel:
                raise RefusalError(str(error)) from None
        finally:
            _compiler.watch(None)
        raise BY_NAME["ModelLoadCanceled"]("the model's loading was cancelled")
