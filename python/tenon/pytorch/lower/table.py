"""A family's part of the table."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Lowering = Callable[..., Any]
_Function = TypeVar("_Function", bound=Lowering)


class Table(dict[Any, Lowering]):
    def __call__(self, names: str) -> Callable[[_Function], _Function]:
        """Enters a function under names such as "relu add.Tensor prims::iota"."""

        def enter(lowering: _Function) -> _Function:
            for name in names.split():
                space, _, operator = name.rpartition("::")
                packet, _, overload = operator.partition(".")
                overloads = getattr(getattr(torch.ops, space or "aten"), packet)
                self[getattr(overloads, overload or "default")] = lowering
            return lowering

        return enter
