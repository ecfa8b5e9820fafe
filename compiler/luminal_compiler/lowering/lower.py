"""Stage 4c: a group of stages becomes a kernel of the tile IR."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal_compiler import tiles, weights
from luminal_compiler.lowering import loops
from luminal_compiler.lowering.chunks import in_chunks
from luminal_compiler.lowering.formulas import Formulas, apply, cast, literal
from luminal_compiler.lowering.frame import Argument, Frame
from luminal_compiler.lowering.layout import Layout
from luminal_compiler.lowering.machine import Machine
from luminal_compiler.lowering.margins import Padded
from luminal_compiler.lowering.one_pass import one_pass
from luminal_compiler.lowering.partition import Group
from luminal_compiler.lowering.pieces import cut_at_seams
from luminal_compiler.lowering.stages import Stage
from luminal_compiler.lowering.words import in_words
from luminal_compiler.terms import (
    Axis,
    Form,
    Limit,
    Sizes,
    Term,
    extent,
    new_axis,
    row_major,
    volume,
)
from luminal_compiler.tiles import Bound, Kernel, Kind, Memory, Reduce, Sort, Step, Value, Words

_FAR = 1 << 40  # Beyond every axis, and far from overflowing.
_ATOMIC = frozenset({DType.FLOAT32, DType.FLOAT64, DType.INT32, DType.INT64})


@dataclass(frozen=True)
class Context:
    stages: Mapping[Term, Stage]
    layouts: Mapping[Stage, Layout]
    padded: Mapping[Term, Padded]
    sizes: Sizes
    machine: Machine
    decoding: bool
    """Whether the plan is for steps with one token of each sequence."""


def lower(group: Group, context: Context, copy: bool) -> list[tuple[Kernel, list[Argument]]]:
    """The kernels to launch in order, each with its arguments.

    Unless `copy`, the term's memory holds its first operand already: it is a paged cache.
    """
    term, lowering = group.stages[-1].term, _Lowering(group, context)
    if not copy:
        kernels = [lowering.scatter(distinct=True)] if term.op is Op.SCATTER else []
    elif term.op is Op.SORT:
        kernels = [lowering.sort()]
    elif term.op is Op.SCATTER:
        kernels = [*lowering.stages(), lowering.scatter(distinct=False)]
    elif padded := next((x for x in context.padded.values() if x.zeros and x.term is term), None):
        kernels = [lowering.borders(padded)]
    else:
        kernels = [*lowering.stages()]
    return [lowering.frame.close(kernel) for kernel in kernels]


class _Lowering:
    def __init__(self, group: Group, context: Context) -> None:
        self.group, self.context, self.frame = group, context, Frame(context.machine)
        order = context.layouts[group.stages[-1]].order
        self.grid = self.frame.axes([axis for axis in order if axis in group.grid])
        self.stream = self.frame.axis(group.stream) if group.stream else None
        self.frame.tiled = (*self.grid, self.stream)

    def stages(self) -> Iterator[Kernel]:
        group, frame, sizes = self.group, self.frame, self.context.sizes
        bounds = tuple(map(self._bound, group.limits))
        frame.singles = tiles.between(bounds) if self.context.decoding else None
        if self.stream:
            kernel = replace(one_pass(group, self.grid, frame, sizes, self._step), bounds=bounds)
            yield loops.one_at_a_time(kernel, frame.singles) if frame.singles else kernel
            return
        steps = [self._step(stage) for stage in group.stages]
        if not bounds and (chunked := in_chunks(steps, self.grid, frame, sizes)):
            yield chunked
            return
        if len(steps) > 1 or bounds:
            head = tuple(
                x for step in steps for x in loops.blocked(step, frame, sizes, alone=False)
            )
            yield Kernel(self.grid, head, bounds=bounds)
            return
        for piece in map(loops.merge_axes, cut_at_seams(steps[0], sizes)):
            frame.tiled = piece.axes
            yield Kernel(piece.axes, tuple(loops.blocked(piece, frame, sizes, alone=True)))

    def borders(self, padded: Padded) -> Kernel:
        layout, steps = self.context.layouts[self.group.stages[0]], []
        for cut, start, length in padded.borders():
            slab = new_axis(f"{cut} from {start}", length)
            axes = self.frame.axes([slab if axis == cut else axis for axis in layout.order])
            at: dict[Axis, Dim] = dict(zip(layout.order, map(dims.lift, axes), strict=True))
            at[cut] += start
            target = self._formulas(None).load(padded.term, at)
            steps.append(Step(axes, axes[-1], target, literal(0, padded.term.dtype)))
        whole = (axis for axis in self.grid[:-1] if all(axis in step.axes for step in steps))
        return Kernel(tuple(whole), tuple(steps))

    def scatter(self, distinct: bool) -> Kernel:
        """The updates, in order. Tiles cut only the axes along which none can meet another.

        A GPU needs more tiles. It takes them all at once if they are `distinct`, or if it can add.
        """
        term = self.group.stages[-1].term
        _, updates, *indices = term.operands
        leading, trailing = term.axes[: len(indices)], term.axes[len(indices) :]
        named = {dims.as_name(index.arg) for index in indices if index.op is Op.IOTA}
        ordered = self.frame.axes([axis for axis in term.arg.over if axis not in named])
        apart = self.frame.axes([*(axis for axis in term.arg.over if axis in named), *trailing])
        vector = apart[-1] if apart else None
        formulas = self._formulas(vector)
        at = self.frame.point((*term.arg.over, *trailing))
        target = formulas.load(term, *formulas.look_up(leading, indices, at))
        update = formulas.read(updates, at)
        axes, combine, gpu = (*ordered, *apart), term.arg.combine, self.context.machine.gpu
        atomic = gpu and bool(ordered) and combine is Op.ADD and term.dtype in _ATOMIC
        if atomic or (gpu and distinct and combine is None):
            return Kernel(axes, (Step(axes, vector, target, update, atomic=atomic),))
        update = update if combine is None else apply(combine, target, update)
        return Kernel(apart, (Step(axes, vector, target, update, ordered=ordered),))

    def sort(self) -> Kernel:
        term = self.group.stages[-1].term
        (keys,) = term.operands
        *axes, along = self.frame.axes(term.axes)
        key = tiles.load(self.frame.argument(keys, keys.dtype), row_major((*axes, along)))
        target = tiles.load(self.frame.argument(term, term.dtype), row_major(axes) * extent(along))
        entries = self.frame.scratch("entries", DType.INT64, 4 * extent(along))
        sort = Sort(tuple(axes), along, key, target, term.arg, entries)
        return Kernel(tuple(axes), sort=sort)

    def _step(self, stage: Stage, total: Value | None = None) -> Step:
        """The stage as one step. Given the `total` of its reduction, only what follows that."""
        layout, anchor = self.context.layouts[stage], stage.anchor
        at = self.frame.point((*layout.order, *layout.over))
        axes, over = self.frame.axes(layout.order), self.frame.axes(layout.over)
        vector = self.frame.axis(layout.vector) if layout.vector else None
        reduce = None
        if anchor and total is None:
            inner = None
            if stage.nested:
                # A CPU writes the shortest loop out, innermost. A GPU loads runs of the longest.
                order = 1 if self.context.machine.gpu else -1
                within = sorted(stage.nested.arg.over, key=lambda x: order * volume([x], {}))
                inner = self._reduce(stage.nested, stage, within, None).nested()
            reduce = self._reduce(anchor, stage, layout.over, inner)
            total = tiles.value(Kind.TOTAL, reduce.dtype)
        elif vector in over:
            vector = axes[-1] if axes else None
        formulas = self._formulas(vector, total=total)
        result = formulas.compute(stage.term, at)
        return Step(axes, vector, formulas.load(stage.term, at), result, reduce)

    def _reduce(
        self, term: Term, stage: Stage, over: Sequence[Axis], inner: Value | None
    ) -> Reduce:
        frame, layout, dtype = self.frame, self.context.layouts[stage], term.dtype.wide
        depth = [*dict.fromkeys((*layout.over, *over))]
        at = frame.point((*layout.order, *depth))
        vector = frame.axis(layout.vector) if layout.vector else None
        body = self._formulas(vector, frame.axes(depth) if term.op is Form.DOT else (), inner)
        operands = tuple(body.read(operand, at) for operand in term.operands)
        if term.arg.combine is Op.ADD and [x.op for x in operands] == [Op.MUL]:
            operands = operands[0].operands
        operands = tuple(cast(operand, dtype) for operand in operands)
        reduce = Reduce(term.arg.combine, frame.axes(over), operands, dtype)
        if {self.group.stream, *(limit.axis for limit in self.group.limits)}.intersection(over):
            return reduce
        words = [x for x in frame.machine.words if x is not Words.INT4 or term is stage.nested]
        return in_words(reduce, term, vector, frame, words)

    def _bound(self, limit: Limit) -> Bound:
        edge = self._formulas(None).read(limit.bound, self.frame.point(limit.bound.axes))
        if edge.dtype.itemsize == 8:
            edge = apply(Op.MIN, edge, literal(_FAR, edge.dtype))
        edge = apply(Op.MAX, cast(edge, DType.INT64), literal(-_FAR, DType.INT64))
        edge = apply(Op.ADD, edge, literal(limit.offset, DType.INT64))
        axes = self.frame.axes(limit.bound.axes)
        return Bound(self.frame.axis(limit.axis), limit.below, axes, edge, limit.presumed)

    def _formulas(
        self, vector: Axis | None, depth: Sequence[Axis] = (), total: Value | None = None
    ) -> Formulas:
        locate = partial(self._locate, vector, depth)
        return Formulas(self.context.stages, locate, self.frame.lookups, total)

    def _locate(
        self, vector: Axis | None, depth: Sequence[Axis], term: Term, index: Sequence[Dim]
    ) -> tuple[Memory, Dim]:
        if weights.is_constant(term):
            machine = self.context.machine
            along = depth[-1] if machine.gpu and depth else vector
            packed = weights.packing(term.arg, index, along, depth, machine.lanes)
            return self.frame.argument(packed, term.dtype), packed.offset(index)
        stage, at = self.context.stages[term], dict(zip(term.axes, index, strict=True))
        if padded := self.context.padded.get(term):
            return self._locate(vector, depth, padded.term, padded.point(at))
        order = self.context.layouts[stage].order
        if stage in self.group.local:
            index = [at[axis] for axis in order]
            return self.frame.local(stage, term.dtype, self.frame.axes(order), index)
        return self.frame.argument(term, term.dtype), dims.substitute(row_major(order), at)
