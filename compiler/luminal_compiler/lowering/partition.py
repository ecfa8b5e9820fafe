"""Stage 3c: group stages into kernels.

A kernel cuts the axes that all its stages share, its grid, into tiles, and runs every stage on one
tile before the next. A stage that only its own kernel reads then never leaves the cache.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from luminal.ir import dims
from luminal.ir.node import Node, postorder
from luminal.ir.ops import Op
from luminal_compiler import weights
from luminal_compiler.lowering.machine import Machine
from luminal_compiler.lowering.stages import Site, Stage, find_stages
from luminal_compiler.rewriting.extract import Extraction, Fusions
from luminal_compiler.terms import Axis, Form, Limit, Sizes, Term, extent, volume

# The most elements of a local stage for each point of the grid. More would not stay in the cache.
_FOOTPRINT = 4096
_MANY_ROWS = 256
_SMALL_WORK, _LONG_ROW = 1 << 16, 1 << 18
_ROWS_TO_REUSE_A_WEIGHT = 32
_WORTH_STREAMING, _WORTH_STREAMING_ON_A_GPU = 512, 64
_SCALING = frozenset({Form.VIEW, Op.CAST, Op.MUL})
_UNFUSED = frozenset({Form.SOURCE, Op.SCATTER, Op.SORT, Op.SCAN, Op.RESULT})


class Reach(IntEnum):
    """How far tiles reach across contractions with weights, which each tile must read again."""

    BETWEEN_WEIGHTS = 0
    INTO_PRODUCERS = 1
    THROUGH_WEIGHTS = 2


@dataclass(eq=False)
class Group:
    stages: list[Stage]
    grid: tuple[Axis, ...]
    local: set[Stage] = field(default_factory=set)
    limits: list[Limit] = field(default_factory=list)
    stream: Axis | None = None
    """An axis whose reductions all run in one pass, a chunk at a time."""

    def uses(self, stage: Stage) -> list[Site]:
        return [site for site in stage.uses if site.stage in self.stages]

    def footprint(self, stage: Stage, sizes: Sizes, grid: Iterable[Axis | None]) -> int:
        return volume(set(stage.term.axes).difference(grid), sizes)


def partition(
    extraction: Extraction,
    sizes: Sizes,
    machine: Machine,
    reach: Reach,
    learnt: Container[Node] = (),
) -> list[Group]:
    """The groups, each after those that it reads. The sources in `learnt` count as weights."""
    groups: list[Group] = []
    place: dict[Stage, int] = {}
    for stage in reversed(find_stages(extraction, sizes, learnt)):
        # Only the first group to read a stage can take it: the others will find it computed.
        first = max((place[site.stage] for site in stage.uses), default=None)
        grid = None
        if first is not None and _may_join(stage, groups[first], extraction.fusions):
            grid = _joint_grid(stage, groups[first], sizes, machine, reach)
        if first is not None and grid:
            group, place[stage] = groups[first], first
            group.grid = grid
            group.local.update([stage] if group.uses(stage) == stage.uses else [])
            group.stages.insert(0, stage)
        else:
            place[stage] = len(groups)
            groups.append(Group([stage], stage.term.axes))
    for group in groups:
        _plan_reductions(
            group, sizes, _WORTH_STREAMING_ON_A_GPU if machine.gpu else _WORTH_STREAMING
        )
    return groups[::-1]


def _may_join(stage: Stage, group: Group, allowed: Fusions) -> bool:
    if {stage.term.op, group.stages[-1].term.op} & _UNFUSED:
        return False
    if any(site.part == "bound" or site.guarded for site in group.uses(stage)):
        return False
    return all((reader, stage.term) in allowed.shares_tile for reader in stage.readers)


def _joint_grid(
    stage: Stage, group: Group, sizes: Sizes, machine: Machine, reach: Reach
) -> tuple[Axis, ...] | None:
    """The grid that `group` would have with `stage` in it, if that is likely to be faster."""
    uses = group.uses(stage)
    grid = tuple(axis for axis in group.grid if all(site.keeps(axis) for site in uses))
    tiles, threads = volume(grid, sizes), machine.threads
    has_dot = any(other.anchor and other.anchor.op is Form.DOT for other in group.stages)
    if _has_weight(stage) or any(map(_has_weight, group.stages)):
        needed = Reach.THROUGH_WEIGHTS if has_dot else Reach.INTO_PRODUCERS
        if reach < needed or tiles < _ROWS_TO_REUSE_A_WEIGHT * threads:
            return None
    elif grid != group.grid and uses != stage.uses and (has_dot or not machine.gpu):
        return None  # The stage is stored either way, but a GPU would be spared a launch.
    if grid == group.grid:
        return grid
    if machine.gpu and any(dims.as_name(at) is None for site in uses for _, at in site.index):
        return None  # Axes that a reshape hides, such as attention's heads, are work for blocks.
    work = sum(volume((*other.term.axes, *other.over), sizes) for other in (stage, *group.stages))
    if tiles < threads and work > _SMALL_WORK:
        return None
    if machine.gpu and not has_dot and tiles < _MANY_ROWS and work > tiles * _LONG_ROW:
        return None  # Alone, the stage can be split among blocks.
    lost = set(group.grid) - set(grid)
    grown = (other for other in group.local if lost.intersection(other.term.axes))
    return (
        None if any(group.footprint(other, sizes, grid) > _FOOTPRINT for other in grown) else grid
    )


def _has_weight(stage: Stage) -> bool:
    def is_weight(term: Term) -> bool:
        parts = postorder([term], lambda part: part.operands if part.op in _SCALING else ())
        return all(part.op in _SCALING or weights.is_constant(part) for part in parts)

    if stage.anchor is None or stage.anchor.op is not Form.DOT:
        return False
    return stage.learnt or stage.nested is not None or any(map(is_weight, stage.anchor.operands))


def _plan_reductions(group: Group, sizes: Sizes, chunk: int) -> None:
    reduced = dict.fromkeys(a for stage in group.stages if stage.anchor for a in stage.over)
    long = (axis for axis in reduced if dims.bounds(extent(axis))[1] > chunk)
    streamable = [axis for axis in long if _is_private(group, axis) and _streams(group, axis)]
    group.stream = max(streamable, key=lambda axis: volume([axis], sizes), default=None)
    tiled = (*group.grid, group.stream)
    # A few long rows at a time leave the cache, but still take far less memory than all of them.
    most = _FOOTPRINT * max(volume(group.grid, sizes) // _MANY_ROWS, 1)
    group.local = {s for s in group.local if group.footprint(s, sizes, tiled) <= most}
    if group.stream and not _is_private(group, group.stream):
        group.stream = None
    for axis in reduced:
        if _is_private(group, axis):
            first, *others = (s.anchor.arg.limits for s in _reducing(group, axis) if s.anchor)
            common = (limit for limit in first if all(limit in other for other in others))
            checked = axis == group.stream and _finds_own_peaks(_reducing(group, axis))
            group.limits += [x for x in common if x.axis == axis and (checked or not x.presumed)]


def _finds_own_peaks(reducing: list[Stage]) -> bool:
    anchors = [stage.anchor for stage in reducing if stage.anchor]
    sums = (anchor.arg for anchor in anchors if anchor.arg.combine is not Op.MAX)
    return all(each.rescale and each.rescale.peak in anchors for each in sums)


def _reducing(group: Group, axis: Axis) -> list[Stage]:
    return [stage for stage in group.stages if axis in stage.over]


def _is_private(group: Group, axis: Axis) -> bool:
    """Whether each element along `axis` is needed only by the same element of the reductions."""
    along = [stage for stage in group.stages if axis in stage.term.axes]
    return all(s in group.local and all(site.keeps(axis) for site in s.uses) for s in along)


def _streams(group: Group, axis: Axis) -> bool:
    """Whether the reductions over `axis` can share one pass, and would gain from it."""
    if not any(axis in stage.term.axes for stage in group.stages):
        return False
    reducing = _reducing(group, axis)
    for stage in reducing:
        assert stage.anchor is not None
        awaited = [other.anchor for other in needed_by_body(group, [stage]) if other in reducing]
        rescale = stage.anchor.arg.rescale
        if awaited and (not rescale or awaited != [rescale.peak]):
            return False
        if awaited and not set(rescale.peak.axes) <= set(stage.term.axes):
            return False
    return True


def needed_by_body(group: Group, reducing: Sequence[Stage]) -> list[Stage]:
    """The stages of `group` that the bodies of these reductions read, however indirectly."""
    needed: list[Stage] = []
    for stage in reversed(group.stages):
        if any(
            site.stage in needed or (site.stage in reducing and site.part == "body")
            for site in stage.uses
        ):
            needed.append(stage)
    return needed[::-1]
