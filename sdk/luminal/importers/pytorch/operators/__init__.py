"""How each ATen operator is said in the tensor API.

A table's key is an operator's name, or `name.overload` where the overloads differ. A lowering gets
every positional argument of the operator's schema, with defaults filled in, and the keyword-only
ones that were given. Its result is cast to the dtype that PyTorch found.
"""

from collections.abc import Callable
from typing import Any

from luminal.importers.pytorch.operators import (
    attention,
    indexing,
    layers,
    movement,
    pointwise,
    reductions,
)
from luminal.importers.pytorch.operators.factories import FACTORIES
from luminal.importers.pytorch.operators.scalars import SCALARS

__all__ = ["FACTORIES", "SCALARS", "lowering_of"]

_ATEN = {
    **FACTORIES,
    **attention.OPERATORS,
    **indexing.OPERATORS,
    **layers.OPERATORS,
    **movement.OPERATORS,
    **pointwise.OPERATORS,
    **reductions.OPERATORS,
}


def lowering_of(target: Any) -> Callable[..., Any] | None:
    namespace, _, overload = str(target).partition(".")
    if namespace != "aten":
        return SCALARS.get(target)
    return _ATEN.get(overload) or _ATEN.get(overload.partition(".")[0])
