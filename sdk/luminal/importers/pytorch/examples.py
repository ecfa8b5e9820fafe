"""The example arguments of a call, as the flat list of tensors that is traced."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from luminal.errors import GraphError
from luminal.importers.pytorch.naming import key_of, name_of


@dataclass(frozen=True, eq=False)
class Example:
    name: str
    tensor: torch.Tensor
    axes: Mapping[int, Any]
    """For each dynamic axis, a `Dim`, a hint such as `Dim.AUTO`, or a name."""

    @property
    def dims(self) -> dict[int, Any]:
        return {axis: Dim.DYNAMIC if isinstance(d, str) else d for axis, d in self.axes.items()}

    @property
    def axis_names(self) -> dict[int, str]:
        roots = {axis: getattr(size, "root", size) for axis, size in self.axes.items()}
        return {
            k: str(getattr(d, "__name__", d)) for k, d in roots.items() if isinstance(d, str | Dim)
        }

    def for_tracing(self) -> torch.Tensor:
        """PyTorch takes a size of 1 for fixed. It reads no values, so a longer example will do."""
        shape = list(self.tensor.shape)
        for axis, size in self.dims.items():
            if shape[axis] == 1 and (isinstance(size, Dim) or size == Dim.DYNAMIC):
                shape[axis] = max(2, size.min or 0)
        return self.tensor.new_empty(shape)


class Call:
    """Arguments bound to a function's parameters. All but their tensors are fixed."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        signature = inspect.signature(function)
        try:
            self._bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise GraphError(f"The example does not fit forward{signature}: {error}.") from None
        kinds = {parameter.kind: name for name, parameter in signature.parameters.items()}
        extra = self._bound.arguments.pop(kinds.get(inspect.Parameter.VAR_KEYWORD, ""), {})
        self._arguments = pytree.tree_map_only(
            np.ndarray, torch.tensor, {**self._bound.arguments, **extra}
        )

    def examples(self, dynamic_shapes: Any) -> list[Example]:
        return list(_examples((), self._arguments, dynamic_shapes))

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> tuple[Sequence[Any], dict[str, Any]]:
        remaining = iter(tensors)
        values = pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), self._arguments)
        named = {name: values.pop(name) for name in self._bound.arguments}
        bound = inspect.BoundArguments(self._bound.signature, OrderedDict(named))
        return bound.args, bound.kwargs | values


def _examples(path: pytree.KeyPath, value: Any, shapes: Any) -> Iterator[Example]:
    name = name_of(path) or "forward"
    if isinstance(value, torch.Tensor):
        axes = [*range(value.ndim), *range(-value.ndim, 0)]
        given = _keyed(shapes, axes, value.ndim, f"{name} has only {value.ndim} axes")
        yield Example(name, value, {k % value.ndim: d for k, d in given.items() if d is not None})
    elif not pytree.tree_is_leaf(value):
        children, _ = pytree.tree_flatten_with_path(value, is_leaf=lambda part: part is not value)
        keys = [key_of(step) for (step,), _ in children]
        given = _keyed(shapes, keys, len(keys), f"{name} has only {keys}")
        for key, (step, child) in zip(keys, children, strict=True):
            yield from _examples((*path, *step), child, given.get(key))


def _keyed(shapes: Any, keys: Sequence[Any], most: int, fault: str) -> Mapping[Any, Any]:
    """`shapes` by key. It may instead list up to `most` of them, in the order of `keys`."""
    if shapes is None:
        return {}
    if isinstance(shapes, tuple | list) and len(shapes) <= most:
        return dict(zip(keys, shapes, strict=False))
    if isinstance(shapes, Mapping) and all(key in keys for key in shapes):
        return shapes
    raise GraphError(f"dynamic_shapes gives {shapes!r}, but {fault}.")
