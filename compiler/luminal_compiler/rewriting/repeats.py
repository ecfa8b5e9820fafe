"""Convolutions of an enlarged image: where several taps meet one element, add their weights first.

Over an axis whose elements are each repeated twice, a window of three sees only two of them. Which
taps coincide depends on the window's phase, so each phase gets a weight of its own. A 3×3
convolution after nearest upsampling then takes four products for each result instead of nine.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from luminal.ir import blocks, dims, interpreter
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node, beneath
from luminal.ir.ops import Op
from luminal_compiler.rewriting import indexing
from luminal_compiler.terms import Axis, new_axis

_MOST_TAPS = 15


@dataclass(frozen=True)
class _Repeat:
    place: int
    """This axis of a product counts the windows."""
    tap: int
    """This one runs through each."""
    kept: Array
    """By phase and tap: which of every `len(kept)`-th tap reads the same element."""


def merge_taps(node: Node) -> Node:
    """`node` with fewer products, if it is such a convolution."""
    if node.op is not Op.SUM_REDUCE or node.dtype not in (DType.FLOAT32, DType.FLOAT64):
        return node
    (product,) = node.sources
    if product.op is not Op.MUL or len(node.arg) < 2:
        return node
    x, weight = product.sources
    if beneath(weight).op is not Op.CONSTANT:
        return node
    if (repeat := next(_repeats(x, weight, node.arg), None)) is None:
        return node
    place, tap, times = repeat.place, repeat.tap, len(repeat.kept)
    x = p.slice(x, tap, 0, dims.ceil_div(x.shape[tap], times), times)
    x = p.reshape(x, (*x.shape[:place], x.shape[place] // times, times, *x.shape[place + 1 :]))
    product = p.elementwise(Op.MUL, x, p.expand(_merged(weight, repeat), x.shape))
    total = p.reduce(Op.SUM_REDUCE, product, [axis + (axis > place) for axis in node.arg])
    return p.reshape(merge_taps(total), node.shape)


def _repeats(x: Node, weight: Node, summed: tuple[int, ...]) -> Iterator[_Repeat]:
    axes, index, guards = indexing.trace_all(x)
    for at in index:
        for times in dims.divisors(at):
            used = [n for n, axis in enumerate(axes) if axis in dims.names(at)]
            if not isinstance(times, int) or [n in summed for n in used] != [False, True]:
                continue
            place, tap = used
            if x.shape[place] % times != 0 or not _is_shared(weight, place):
                continue
            reading = [*index, *(guard // times for guard in guards)]  # That keeps their signs.
            if (kept := _kept_taps(reading, axes[place], axes[tap], times)) is not None:
                yield _Repeat(place, tap, kept)


def _is_shared(weight: Node, axis: int) -> bool:
    if weight.op is not Op.EXPAND:
        return False
    (stored,) = weight.sources
    return stored.shape[axis] == 1 and not dims.names(*stored.shape)


def _kept_taps(reading: list[Dim], place: Axis, tap: Axis, times: int) -> Array | None:
    """None unless every `times`-th tap reads all that the window does, in each phase."""
    if not isinstance(tap.high, int) or not times <= tap.high < _MOST_TAPS:
        return None
    whole = dims.lift(new_axis(place.name, (place.high + 1) // times))
    kept = []
    for phase in range(times):
        points = ({place: times * whole + phase, tap: n} for n in range(tap.high + 1))
        reads = [[dims.substitute(at, point) for at in reading] for point in points]
        if any(read not in reads[::times] for read in reads):
            return None
        kept.append([reads[::times].index(read) for read in reads])
    return np.array(kept)


def _merged(weight: Node, repeat: _Repeat) -> Node:
    """The sums of the weights of the taps that coincide, with the phases after `repeat.place`."""
    (data,) = interpreter.evaluate(weight.sources, {}, {})
    taps, times = repeat.kept.shape[1], len(repeat.kept)
    data = np.moveaxis(data, repeat.tap, 0)
    data = blocks.spread(data, (taps, *data.shape[1:]))
    sums = np.zeros((times, len(range(0, taps, times)), *data.shape[1:]), data.dtype)
    for (phase, tap), kept in np.ndenumerate(repeat.kept):
        sums[phase, kept] += data[tap]
    return p.constant(np.moveaxis(sums, (0, 1), (repeat.place + 1, repeat.tap + 1)))
