"""Execution providers. Tenon has two, and the real package may have more."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tenon import _core
from tenon.ort import _real
from tenon.ort._errors import ArgumentError

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
# Every build of the real package lists it, and it runs none of ONNX's operators.
AZURE = "AzureExecutionProvider"
_LEAST_CAPABILITY = 80

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None


class Provider(NamedTuple):
    name: str
    options: dict[str, str]

    def number(self, key: str, most_digits: int) -> int:
        text = self.options.get(key, "0")
        if not re.fullmatch(f"[0-9]{{1,{most_digits}}}", text):
            raise ArgumentError(f"{key} cannot be {text}")
        return int(text)


def listed(providers: Providers, provider_options: ProviderOptions) -> list[Provider]:
    """In the order of preference. Of two with one name, the first counts."""
    entries: Any = [providers] if isinstance(providers, str) else providers or []
    if not isinstance(entries, Sequence):
        raise ArgumentError("providers must be a list")
    if entries and provider_options is not None:
        if not isinstance(provider_options, Sequence) or len(provider_options) != len(entries):
            raise ArgumentError("provider_options needs an entry for each provider")
        entries = list(zip(entries, provider_options, strict=True))
    found: dict[str, Provider] = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as options):
                texts = {str(key): str(value) for key, value in options.items()}
                found.setdefault(name, Provider(name, texts))
            case _:
                raise ArgumentError(f"a provider is a name, or a name and a dict, not {entry!r}")
    return list(found.values())


def _has_gpu() -> bool:
    try:
        return _core.gpu_capability(0) >= _LEAST_CAPABILITY
    except _core.Error:
        return False


def get_available_providers() -> list[str]:
    """Tenon's GPU comes first, since clients pass this list on as their order of preference."""
    others = [name for name in _real.providers() if name not in (AZURE, CPU)]
    return list(dict.fromkeys([CUDA] * _has_gpu() + others + [CPU]))


def get_device() -> str:
    if _has_gpu():
        return "GPU"
    return "CPU" if _real.obstacle() else _real.base.get_device()
