"""The backend for torch.compile. AOTAutograd turns Dynamo's graph into functional ATen operators,
as one graph for inference or as a forward and a backward one for training."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from tenon._compile import make_options
from tenon._core import Error
from tenon.pytorch.data_sizes import drop_needless_assertions
from tenon.pytorch.decompositions import decompositions, early_decompositions
from tenon.pytorch.devices import device_of, device_of_graph
from tenon.pytorch.draws import split_passes
from tenon.pytorch.offsets import guard_offsets, may_lose_an_offset
from tenon.pytorch.partition import Partition, lacking_operators
from tenon.pytorch.region import Region
from tenon.pytorch.runner import Runner, Settings
from tenon.pytorch.settings import fix_settings
from tenon.pytorch.translation import Node

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
# These name a model's inputs, outputs or sizes, which are Dynamo's to choose.
_INTERFACE_OPTIONS = (
    "alias",
    "constants",
    "dims",
    "donate",
    "last",
    "outputs",
    "samples",
    "shapes",
    "skip_padding",
    "state",
)


class EagerFallbackWarning(UserWarning):
    """Some operators run in PyTorch's eager mode, because Tenon lacks them."""


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The options are described in docs/pytorch.md. Every mode compiles alike."""
    if mode is not None and mode not in _MODES:
        raise Error(f"unknown mode {mode!r}; the modes are: {', '.join(_MODES)}")
    settings = _settings(dict(options or {}))
    device_of(example_inputs)  # refuses other devices before tracing meets them
    guard_offsets(module)
    compiler = _Compiler(settings)
    if may_lose_an_offset(module, example_inputs):
        compiler.report(["as_strided with an offset, in a graph that also writes in place"])
        eager: Callable[..., Any] = module.forward
        return eager
    trace = aot_autograd(
        inference_compiler=compiler.for_inference,
        fw_compiler=compiler.for_training,
        bw_compiler=compiler.for_training,
        partition_fn=compiler.split_training_graph,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with early_decompositions():
        compiled: Callable[..., Any] = trace(module, example_inputs)
    return compiled


def _settings(options: dict[str, Any]) -> Settings:
    own = {
        name: options.pop(name) for name in ("freeze", "strict", "on_compile") if name in options
    }
    for name in options:
        if name in _INTERFACE_OPTIONS:
            raise Error(f"option {name} does not apply to torch.compile; use it with torch.export")
    make_options(options)  # refuses bad ones now, and not in the first run
    return Settings(**own, compiler=options)


class _Compiler:
    """Compiles the graphs that come of one of Dynamo's."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def for_inference(self, module: Any, _example_inputs: Sequence[Any]) -> Any:
        _prepare(module.graph)
        lacking = lacking_operators(module.graph)
        self.report(lacking.values())
        return _compile(module, set(lacking), self._settings)

    def split_training_graph(self, module: Any, *args: Any, **kwargs: Any) -> Any:
        """Sees both directions, so that one message covers them."""
        _prepare(module.graph)
        graphs = split_passes(module, *args, **kwargs)
        self.report([name for each in graphs for name in lacking_operators(each.graph).values()])
        if self._settings.freeze:
            message = "freeze has no effect where gradients are needed; use torch.no_grad()"
            warnings.warn(message, stacklevel=1)
        return graphs

    def for_training(self, module: Any, _example_inputs: Sequence[Any]) -> Any:
        lacking = set(lacking_operators(module.graph))
        return _compile(module, lacking, replace(self._settings, freeze=False))

    def report(self, lacking: Iterable[str]) -> None:
        names = ", ".join(sorted(set(lacking)))
        if names and self._settings.strict:
            raise Error(f"Tenon lacks these operators, and strict is set: {names}")
        if names:
            message = f"Tenon lacks these operators, which run in eager mode: {names}"
            warnings.warn(message, EagerFallbackWarning, stacklevel=1)


def _prepare(graph: Any) -> None:
    fix_settings(graph)
    drop_needless_assertions(graph)


def _compile(module: Any, lacking: set[Node], settings: Settings) -> Any:
    def runner(region: Region, operands: list[Node]) -> Any:
        constants = [i for i, node in enumerate(operands) if node.op == "get_attr"]
        return Runner(region, constants, settings).run

    device_of_graph(module.graph)
    graph = Partition(module.graph, lacking).outer_graph(runner)
    return make_boxed_func(torch.fx.GraphModule(module, graph).forward)
