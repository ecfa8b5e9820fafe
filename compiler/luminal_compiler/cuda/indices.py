"""Whether a kernel can count in 32 bits, which takes a GPU half the registers and instructions."""

from collections.abc import Iterator

from luminal.ir import dims
from luminal.ir.dims import Call, Dim
from luminal_compiler import tiles
from luminal_compiler.cuda.magnitudes import magnitude
from luminal_compiler.cuda.schedule import Schedule
from luminal_compiler.cuda.source import INDEX_LIMIT
from luminal_compiler.terms import Sizes, extent
from luminal_compiler.tiles import Kernel, Kind

# Calls may be this much larger than those that the kernel is tuned for.
_HEADROOM = 16


def large_indices(kernel: Kernel, schedule: Schedule, sizes: Sizes) -> tuple[Dim, ...] | None:
    """What must stay below `INDEX_LIMIT`, yet might not. None if the kernel needs 64 bits."""
    found = {magnitude(index) for index in _counted(kernel, schedule)}
    large = [x for x in found if dims.bounds(x)[1] >= INDEX_LIMIT]
    if any(dims.evaluate(x, sizes) * _HEADROOM >= INDEX_LIMIT for x in large):
        return None
    return tuple(sorted(large, key=str))


def _counted(kernel: Kernel, schedule: Schedule) -> Iterator[Dim]:
    sort, steps = kernel.sort, schedule.methods
    roots = [x for step in steps for x in step.parts] + [bound.edge for bound in kernel.bounds]
    for part in tiles.parts([*roots, *([sort.key, sort.target] if sort else [])]):
        if part.op is Kind.LOAD and part.arg.size is not None:
            yield dims.substitute(part.arg.size, schedule.pitches)
        elif part.op is not Kind.INDEX:
            yield from _within(part.index)
        yield from (x for guard in part.guards for x in _within(guard))
    yield dims.product(map(extent, kernel.grid))
    yield from map(extent, kernel.tiled)
    for axes in (x for step in steps for x in (step.axes, step.depth)):
        yield dims.product(schedule.tiles.get(axis) or extent(axis) for axis in axes)


def _within(index: Dim) -> Iterator[Dim]:
    yield index
    for factor in dims.factors(index):
        for operand in factor.operands if isinstance(factor, Call) else ():
            yield from _within(operand)
