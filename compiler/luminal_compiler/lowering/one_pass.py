"""Run all of a kernel's reductions over one axis in a single pass, a chunk at a time.

Each reduction carries its total from chunk to chunk. A sum that `rules/one_pass.egg` found to scale
with a maximum is corrected whenever that maximum grows, so nothing as long as the axis is stored.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

from luminal.ir.dtypes import DType
from luminal.ir.ops import Op, identity
from luminal_compiler.lowering import loops
from luminal_compiler.lowering.formulas import apply, literal
from luminal_compiler.lowering.frame import Frame
from luminal_compiler.lowering.partition import Group, needed_by_body
from luminal_compiler.lowering.stages import Stage
from luminal_compiler.terms import SUNK, Axis, Rescale, Sizes, Term
from luminal_compiler.tiles import Carry, Check, Kernel, Kind, Step, Value, value

Lower: TypeAlias = Callable[[Stage, Value | None], Step]


def one_pass(
    group: Group, grid: tuple[Axis, ...], frame: Frame, sizes: Sizes, lower: Lower
) -> Kernel:
    assert group.stream is not None
    stream = frame.axis(group.stream)
    reducing = [stage for stage in group.stages if group.stream in stage.over]
    needed = needed_by_body(group, reducing)
    late = set(reducing)
    for stage in group.stages:
        if stage in late or group.stream in stage.term.axes:
            late |= {stage, *(site.stage for site in stage.uses)}
    head: list[Step] = []
    loop: list[Step] = []
    tail: list[Step] = []
    checks: list[Check] = []
    corrections: dict[Rescale, Value] = {}
    carries: dict[Term, Carry] = {}

    def add(steps: list[Step], step: Step) -> None:
        *packs, step = loops.blocked(step, frame, sizes, alone=False)
        written = {other.target.arg for other in loop}
        for pack in packs:
            moves = stream in pack.axes or any(
                x.arg in written for x in pack.parts if x.op is Kind.LOAD
            )
            (head if steps is loop and not moves else steps).append(pack)
        steps.append(step)

    for stage in group.stages:
        step = lower(stage, None)
        if stage not in late:
            add(head, step)
        elif stage in reducing:
            assert stage.anchor is not None and step.reduce is not None
            combine, dtype = step.reduce.combine, step.reduce.dtype
            carried = before = frame.whole((stage, "carried"), dtype, step.axes)
            head.append(_store(step, carried, literal(identity(combine, dtype), dtype)))
            carry = Carry(step.axes, carried, combine)
            if (rescale := stage.anchor.arg.rescale) in corrections:
                before, peak = apply(Op.MUL, carried, corrections[rescale]), carries[rescale.peak]
                carry = replace(carry, peak=peak.total, floor=rescale.floor, rate=rescale.rate)
            carries[stage.anchor] = carry
            chunk = next(part for part in step.parts if part.op is Kind.TOTAL)
            grown = frame.whole((stage, "grown"), dtype, step.axes) if stage in needed else carried
            add(loop, replace(step, target=grown, value=apply(combine, before, chunk)))
            if stage in needed:
                for rescale in _scaled_by(stage, reducing):
                    corrections[rescale] = frame.whole(rescale, dtype, step.axes)
                    shrunk = ratio(carried, grown, rescale.floor, rescale.rate)
                    loop.append(_store(step, corrections[rescale], shrunk))
                loop += [_store(step, carried, grown), lower(stage, _finite(carried))]
            if combine is Op.MAX and any(limit.presumed for limit in group.limits):
                above = value(Op.LESS_THAN, DType.BOOL, literal(SUNK, dtype), carried)
                checks.append(Check(step.axes, above))
            tail.append(lower(stage, carried))
        else:
            if stage in needed:
                add(loop, step)
            if group.stream not in stage.term.axes:
                add(tail, step)
    kernel = Kernel(grid, tuple(head), stream, tuple(loop), tuple(tail))
    return replace(kernel, checks=tuple(checks), carries=tuple(carries.values()))


def _store(like: Step, target: Value, result: Value) -> Step:
    return Step(like.axes, like.axes[-1] if like.axes else None, target, result)


def _scaled_by(peak: Stage, reducing: list[Stage]) -> Iterator[Rescale]:
    rescales = dict.fromkeys(stage.anchor.arg.rescale for stage in reducing if stage.anchor)
    return (rescale for rescale in rescales if rescale and rescale.peak is peak.anchor)


def _finite(peak: Value, floor: float = float("-inf")) -> Value:
    """A maximum that has met only masked elements would turn them into NaN."""
    return apply(Op.MAX, peak, literal(max(floor, peak.dtype.finite_range[0]), peak.dtype))


def ratio(old: Value, new: Value, floor: float, rate: float) -> Value:
    """exp(rate · (old - new)), as one exponential: either alone might overflow."""
    highest = literal(new.dtype.finite_range[1], new.dtype)
    old, new = (apply(Op.MIN, _finite(x, floor), highest) for x in (old, new))
    difference = apply(Op.ADD, old, apply(Op.MUL, new, literal(-1, new.dtype)))
    return apply(Op.EXP, apply(Op.MUL, difference, literal(rate, new.dtype)))
