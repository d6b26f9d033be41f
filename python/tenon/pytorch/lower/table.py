"""A family's part of the table."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

Lowering = Callable[..., Any]
_Function = TypeVar("_Function", bound=Lowering)


def _key(name: str) -> str:
    """As an operator prints. Those of another package exist only once it is imported."""
    space, _, operator = name.rpartition("::")
    packet, _, overload = operator.partition(".")
    if space not in ("", "prims"):
        return f"{space}.{packet}.default"
    overloads = getattr(getattr(torch.ops, space or "aten"), packet)
    return str(getattr(overloads, overload or "default"))


class Table(dict[str, Lowering]):
    def __call__(self, names: str) -> Callable[[_Function], _Function]:
        """Enters a function under names such as "relu add.Tensor prims::iota"."""

        def enter(lowering: _Function) -> _Function:
            self.update(dict.fromkeys(map(_key, names.split()), lowering))
            return lowering

        return enter

    def named(self, name: str) -> Lowering:
        return self[_key(name)]


def call(lowering: Lowering, builder: Any, operands: Sequence[Any]) -> Any:
    """An entry may leave out the last of the operator's arguments."""
    code = lowering.__code__
    takes_all = code.co_flags & inspect.CO_VARARGS
    return lowering(builder, *(operands if takes_all else operands[: code.co_argcount - 1]))
