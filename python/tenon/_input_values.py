"""The options that give the values of inputs: `constants` and `samples`."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenon import _compiler, _numbers
from tenon._arrays import DTYPES, for_input
from tenon._core import Error


def _summary_of(graph_name: str, is_path: bool, source: Any) -> dict[str, Any]:
    try:
        if isinstance(source, _compiler.Graph):
            return _compiler.summarise_graph(source)
        return _compiler.summarise_file(source) if is_path else _compiler.summarise_bytes(source)
    except Error as error:
        graph = f'graph "{graph_name}": ' if graph_name else ""
        path = f"{os.fsdecode(source)}: " if is_path else ""
        raise Error(f"{graph}{path}{error}") from None


def input_types_in(graphs: Sequence[tuple[str, bool, Any]]) -> dict[str, str]:
    """For what `_compiler.compile_graphs` takes. It gives each input's key in `DTYPES`.

    Where graphs disagree, the first decides, and the compile of the other refuses that type.
    """
    names = {_compiler.element_type_number(name): name for name in DTYPES}
    return {
        name: names[number]
        for graph in reversed(graphs)
        for name, *_, number, _shape in _summary_of(*graph)["inputs"]
        if number in names
    }


def input_types_of(program: Any) -> dict[str, str]:
    """The same for an exported program."""
    names = {f"torch.{dtype.name}": name for name, dtype in DTYPES.items()}
    traced = {
        node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")
    }
    dtypes = {name: str(getattr(value, "dtype", None)) for name, value in traced.items()}
    return {name: names[dtype] for name, dtype in dtypes.items() if dtype in names}


def with_arrays(
    options: dict[str, Any], read_input_types: Callable[[], dict[str, str]]
) -> dict[str, Any]:
    """Turns the numbers and lists in `constants` and `samples` into arrays of the inputs' types."""
    input_types = functools.cache(read_input_types)

    def typed(name: str, value: Any) -> Any:
        dtype = DTYPES.get(input_types().get(name, "")) if _numbers.is_plain(value) else None
        return value if dtype is None else for_input(name, value, dtype)

    def typed_feed(feed: Mapping[str, Any], context: str) -> dict[str, Any]:
        try:
            return {name: typed(name, value) for name, value in feed.items()}
        except Error as error:
            raise Error(f"{context}: {error}") from error.__cause__

    options = dict(options)
    if isinstance(options.get("constants"), Mapping):
        options["constants"] = typed_feed(options["constants"], "constants")
    if samples := options.get("samples"):
        options["samples"] = [typed_feed(feed, f"sample {i}") for i, feed in enumerate(samples)]
    return options
