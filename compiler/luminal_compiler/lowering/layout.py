"""Stage 4a: for each stage, which axis lies along the vector lanes, and its order in memory.

Stages choose in turn, knowing how their operands lie. Constants will be packed to suit, so a
contraction with a weight takes the weight's own axis. What follows inherits that order, which is
how convolutions come to keep their channels innermost.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal_compiler import weights
from luminal_compiler.lowering.partition import Group
from luminal_compiler.lowering.stages import Site, Stage
from luminal_compiler.slopes import lane_slope, slope
from luminal_compiler.terms import ROW_MAJOR, Axis, Form, Sizes, extent, row_major, volume

_ACROSS_LANES = 8
_TYPICAL_TILE = 64


@dataclass(frozen=True)
class Layout:
    order: tuple[Axis, ...]
    vector: Axis | None = None
    over: tuple[Axis, ...] = ()
    """The reduced axes, in the order of their loops."""


@dataclass(frozen=True)
class _Access:
    offset: Dim
    site: Site
    constant: bool
    learnt: bool


def choose_layouts(groups: Sequence[Group], sizes: Sizes, lanes: int) -> dict[Stage, Layout]:
    layouts: dict[Stage, Layout] = {}
    reads: dict[Stage, list[_Access]] = defaultdict(list)
    for group in groups:
        for stage in group.stages:
            layouts[stage] = layout = _choose(stage, group, reads.pop(stage, []), sizes, lanes)
            constant = weights.is_constant(stage.term)
            learnt = stage.learnt and stage.term.op is Form.SOURCE
            for site in stage.uses:
                offset = dims.substitute(row_major(layout.order), dict(site.index))
                reads[site.stage].append(_Access(offset, site, constant, learnt))
    return layouts


def _choose(stage: Stage, group: Group, reads: list[_Access], sizes: Sizes, lanes: int) -> Layout:
    fixed = _is_row_major(stage)
    order = stage.term.axes if fixed else _as_read(stage)
    if not stage.term.operands:
        return Layout(order)
    over = stage.anchor.arg.over if stage.anchor else ()
    across = () if stage.nested else over[::-1]
    candidates = [axis for axis in (*order[::-1], *across) if extent(axis) != 1]
    costs = {axis: _cost(stage, group, axis, reads, sizes, lanes) for axis in candidates}
    vector = min(costs, key=costs.__getitem__, default=None)
    if not fixed:
        order = tuple(sorted(order, key=lambda axis: axis == vector))
    body = [read for read in reads if read.site.part == "body" and not read.constant]
    strides = {axis: _stride(body, axis, sizes) for axis in over}
    return Layout(order, vector, tuple(sorted(over, key=lambda a: (a == vector, -strides[a]))))


def _is_row_major(stage: Stage) -> bool:
    """Bytes for a nested dot must lie as their blocks do, or it could not take them as words."""
    nested = any(site.stage.nested for site in stage.uses)
    return stage.term.op in ROW_MAJOR or (nested and stage.term.dtype.itemsize == 1)


def _as_read(stage: Stage) -> tuple[Axis, ...]:
    """The stage's axes, with those that a reader takes as one next to each other."""
    for site in stage.uses:
        loops = (*site.stage.term.axes, *site.stage.over)
        if any(slope(at, axis) is None for _, at in site.index for axis in loops):
            depth: Mapping[Axis, int] = {
                own: max((n for n, axis in enumerate(loops) if axis in dims.names(at)), default=-1)
                for own, at in site.index
            }
            return tuple(sorted(stage.term.axes, key=depth.__getitem__))
    return stage.term.axes


def _stride(reads: list[_Access], axis: Axis, sizes: Sizes) -> int:
    def at(offset: Dim, position: int) -> int:
        point = {name.name: position * (name == axis) for name in dims.names(offset)}
        return dims.evaluate(offset, {**point, **{name: max(n, 1) for name, n in sizes.items()}})

    return max((abs(at(read.offset, 1) - at(read.offset, 0)) for read in reads), default=0)


def _cost(
    stage: Stage, group: Group, vector: Axis, reads: list[_Access], sizes: Sizes, lanes: int
) -> float:
    """Roughly the cycles that the stage would take with `vector` along the lanes."""
    axes, loops = stage.term.axes, {*stage.term.axes, *stage.over}
    is_dot = stage.anchor is not None and stage.anchor.op is Form.DOT
    length, outputs = volume([vector], sizes), volume(axes, sizes)
    share = -(-length // lanes) / length
    inner = volume(loops, sizes) * share
    outer = outputs * (share if vector in axes else 1)
    cycles = inner + outer * (1 if vector in axes else _ACROSS_LANES)
    if _is_row_major(stage) and vector in axes and slope(row_major(axes), vector) != 1:
        cycles += outputs
    for read in reads:
        names, in_body = dims.names(read.offset), read.site.part == "body"
        looked_up = any(name not in loops and name.name not in sizes for name in names)
        if vector not in names and not looked_up:
            continue
        if read.constant and not looked_up:
            contiguous = any(lane_slope(at, vector, lanes) == 1 for _, at in read.site.index)
        else:
            contiguous = lane_slope(read.offset, vector, lanes) == 1
        if not (is_dot and in_body):
            cycles += (inner if in_body else outer) * (0 if contiguous else lanes)
        elif not contiguous:  # It will be copied once for each tile that reads it.
            # A weight's tiles are as long as they can be.
            again = 0 if read.learnt else volume(set(group.grid) - names, sizes) / _TYPICAL_TILE
            cycles += 2 * volume(names & loops, sizes) * (1 + again) + looked_up * inner
        elif not read.constant:
            cycles += inner / 4
    return cycles
