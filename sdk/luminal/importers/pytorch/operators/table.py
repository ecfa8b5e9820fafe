"""What the tables of lowerings have in common."""

from collections.abc import Callable
from typing import Any, TypeAlias

from luminal.tensor.tensor import Tensor

Table: TypeAlias = dict[str, Callable[..., Any]]


def methods(names: str) -> Table:
    """Operators that take the same arguments as the methods of their names."""
    return {name: getattr(Tensor, name.partition(".")[0]) for name in names.split()}
