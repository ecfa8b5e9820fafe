"""Derivatives of reductions, and of scatters, which reduce the updates that meet in one place."""

from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal.tensor.arithmetic import where
from luminal.tensor.joining import positions
from luminal.tensor.tensor import Tensor


def total(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    return [_kept(g, y).expand(x.shape)]


def greatest(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    """Equal maxima share the gradient."""
    hits = _hits(x, _kept(y, y))
    count = hits.sum(y.node.arg, dtype=x.dtype.wide)
    return [where(hits, _kept(g / count, y).to(x.dtype), 0)]


def first_greatest(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    """Of equal maxima, the first in row-major order takes it all."""
    axes, place = y.node.arg, x.graph.full((), 0)
    for axis in axes:
        place = place * x.shape[axis] + positions(x, axis)
    count = dims.product(x.shape[axis] for axis in axes)
    rank = -place.to(DType.INT32 if dims.bounds(count)[1] < 2**31 else DType.INT64)
    first = where(_hits(x, _kept(y, y)), rank, rank.dtype.lowest).amax(axes, keepdim=True)
    return [where(rank == first, _kept(g, y), 0)]


def product(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    axes = y.node.arg
    whole, zeros = _nonzero(x).prod(axes, keepdim=True), (x == 0).sum(axes, keepdim=True)
    return [_kept(g, y) * _others(x, whole, zeros)]


def scatter(g: Tensor, y: Tensor, x: Tensor, updates: Tensor, *indices: Tensor) -> list[Tensor]:
    at, combine = [index.node for index in indices], y.node.arg

    def read(data: Tensor) -> Tensor:
        return data.wrap(p.gather(data.node, at))

    def write(data: Tensor, values: Tensor, how: Op | None) -> Tensor:
        return data.wrap(p.scatter(data.node, values.node, at, how))

    if combine is Op.ADD:
        return [g, read(g)]
    if combine is Op.MUL:
        whole = write(_nonzero(x), _nonzero(updates), Op.MUL)
        zeros = write((x == 0).long(), (updates == 0).long(), Op.ADD)
        return [g * _others(x, whole, zeros), read(g) * _others(updates, read(whole), read(zeros))]
    if combine is None:  # Only the last update of a place is seen.
        turn = x.graph.arange(indices[0].numel()).reshape(indices[0].shape)
        last = write(x.graph.full(x.shape[: len(at)], -1), turn, None)
        rest = (..., *[None] * (x.ndim - len(at)))
        return [where((last < 0)[rest], g, 0), where((read(last) == turn)[rest], read(g), 0)]
    own, given = _hits(x, y), _hits(updates, read(y))
    share = g / write(own.long(), given.long(), Op.ADD)
    return [where(own, share, 0), where(given, read(share), 0)]


def _kept(x: Tensor, y: Tensor) -> Tensor:
    """`x`, which is shaped as the reduction `y`, with a 1 for each axis that that removed."""
    sizes = enumerate(y.node.sources[0].shape)
    return x.reshape([1 if axis in y.node.arg else size for axis, size in sizes])


def _hits(x: Tensor, extreme: Tensor) -> Tensor:
    return (x == extreme) | x.isnan()


def _nonzero(x: Tensor) -> Tensor:
    return where(x == 0, 1, x)


def _others(x: Tensor, whole: Tensor, zeros: Tensor) -> Tensor:
    """The product of the other factors, from that of all but the zeros, and how many those are."""
    return where(zeros > (x == 0), 0, whole / _nonzero(x))
