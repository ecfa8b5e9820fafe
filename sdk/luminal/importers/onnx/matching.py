"""Sizes that an operator needs to be equal, although the model gives them different names."""

from collections.abc import Sequence

from luminal.errors import ShapeError
from luminal.ir import dims
from luminal.ir.dims import Dim, Name, Shape
from luminal.tensor.shapes import axis_of, conform, is_unit
from luminal.tensor.tensor import Tensor


class SameSize(Exception):
    """An input's dynamic size is really another size. The import starts again, knowing that."""

    def __init__(self, options: dict[Name, Dim]) -> None:
        self.options = options


class NeverEmpty(Exception):
    """An input's dynamic size cannot be 0. The import starts again, knowing that."""

    def __init__(self, name: Name) -> None:
        self.name = name


def matched(x: Tensor, axis: int, size: Dim) -> Tensor:
    """`x` with `size` on `axis`. If that is neither sure nor impossible, each call checks it."""
    axis = axis_of(x.shape, axis)
    if (found := x.shape[axis]) == size:
        return x
    if dims.at_most(found + 1, size) or dims.at_most(size + 1, found):
        raise ShapeError(f"Axis {axis} of {list(x.shape)} must have the size {size}.")
    options = {
        name: other
        for one, other in ((found, size), (size, found))
        if (name := dims.as_name(one)) and name not in dims.names(other)
    }
    if options:
        raise SameSize(options)
    return x.wrap(conform(x.node, axis, size))


def simplest(sizes: Sequence[Dim]) -> Dim:
    return min(sizes, key=lambda size: (not isinstance(size, int), len(str(size))))


def common_shape(*shapes: Shape) -> Shape:
    """What `shapes` broadcast to, if those sizes that are not 1 are equal."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        result.append(simplest([size for size in sizes if not is_unit(size)] or sizes or [1]))
    return tuple(result)


def fitted(x: Tensor, shape: Shape) -> Tensor:
    """`x`, ready to be broadcast to `shape`."""
    for axis in range(-min(x.ndim, len(shape)), 0):
        if not is_unit(x.shape[axis]):
            x = matched(x, axis, shape[axis])
    return x


def aligned(*tensors: Tensor) -> list[Tensor]:
    """`tensors`, ready to be broadcast against each other."""
    shape = common_shape(*(x.shape for x in tensors))
    return [fitted(x, shape) for x in tensors]
