"""The schedules of a kernel on a CPU: tiles for its caches, and blocks of its registers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.ops import Op
from luminal_compiler.cpu.target import Target
from luminal_compiler.slopes import divisions, lane_slope, slope
from luminal_compiler.terms import Axis, Sizes, extent, volume
from luminal_compiler.tiles import Kernel, Kind, Step, Value, Words, parts
from luminal_compiler.tuning import space
from luminal_compiler.tuning.space import Choice

_TILE_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1024, 4096)
_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16)
_CUTS = (2, 4, 8)
_LONG_BODY, _MOST_LANES = 12, 16
_FAR = 256
_SPARE: dict[Words | None, int] = dict.fromkeys(
    [Words.INT16, Words.INT7, Words.INT4, Words.SIGNED], 2
)
"""Registers for what one product needs on its way, where that is more than one."""


@dataclass(frozen=True)
class Block:
    """The accumulators of a reduction: `rows` by `vectors` registers."""

    rows: int = 1
    vectors: int = 1

    def __str__(self) -> str:
        return f"{self.rows}×{self.vectors}"


@dataclass(frozen=True)
class Schedule:
    tiles: Mapping[Axis, int]
    units: Mapping[Axis, int]
    """What each tile's start is a multiple of."""
    blocks: Mapping[Step, Block]
    order: tuple[Axis, ...]
    """The grid, outermost first. Each thread starts with a run of neighbouring tiles."""
    rows_outside: bool
    """Whether a block's rows stay while its vectors change, or the reverse."""
    prefetch: int
    """Lines of the next panel of weights to ask for at each step of a dot."""
    unroll: int
    direct: bool
    """Whether the epilogue is written out for each accumulator, instead of as a loop."""
    shared_work: int
    """The least work for which other threads are woken."""

    def has_whole_blocks(self, step: Step) -> bool:
        """Whether the height of its blocks divides its rows, and the start of each tile."""
        if step.rows is None:
            return False
        rows = self.blocks[step].rows
        return extent(step.rows) % rows == 0 and self.units.get(step.rows, rows) % rows == 0


class Space(space.Space):
    def __init__(self, kernel: Kernel, sizes: Sizes, target: Target) -> None:
        super().__init__(kernel, sizes)
        self.target = target
        reductions = [step for step in dict.fromkeys(kernel.steps) if step.reduce]
        self._reductions = sorted(reductions, key=lambda step: -self._work(step))
        dots = [step for step in self._reductions if step.is_dot and step.vector in step.axes]
        self._lengths = {axis: volume([axis], sizes) for axis in kernel.tiled}
        self._vectors = {step.vector for step in kernel.steps}
        for number, step in enumerate(self._reductions):
            self.knobs[f"block {number}"] = self._blocks(step)
        for axis in kernel.tiled:
            limit = self._lengths[axis] // (target.lanes if axis in self._vectors else 1)
            counts = [count for count in _TILE_COUNTS if count < 2 * limit] or [1]
            # A negative count asks for that many equal parts instead.
            self.knobs[f"tile {axis}"] = (*counts, *(-n for n in _CUTS if 2 * n <= limit))
        self.knobs["swap"] = (0, 1) if len(kernel.grid) > 1 and dots else (0,)
        self.knobs["rows outside"] = (0, 1) if dots else (0,)
        unforeseen = any(paged_loads(x) or strided_loads(x) or epilogue_loads(x) for x in dots)
        asks = (0, 1) if unforeseen else (0,)
        self.knobs["prefetch"] = (0, 1, 2, 4, 6) if any(map(streamed_weights, dots)) else asks
        self.knobs["unroll"] = (1, 2, 4) if dots else (1,)
        self.knobs["direct"] = (0, 1) if dots else (0,)
        self.knobs["shared work"] = (1 << 12, 1 << 15)

    def schedule(self, choice: Choice) -> Schedule:
        chosen = self.chosen(choice).values()
        blocks = dict(
            zip(self._reductions, (x for x in chosen if isinstance(x, Block)), strict=True)
        )
        *counts, swap, outside, prefetch, unroll, direct, shared = (
            x for x in chosen if isinstance(x, int)
        )
        units = {axis: self._unit(axis, blocks) for axis in self.kernel.tiled}
        tiles = {}
        for (axis, unit), count in zip(units.items(), counts, strict=True):
            most = -(-self._lengths[axis] // unit)
            tiles[axis] = unit * (min(count, most) if count > 0 else -(most // count))
        grid = self.kernel.grid
        order = (*grid[:-2], grid[-1], grid[-2]) if swap else grid
        return Schedule(
            tiles, units, blocks, order, bool(outside), prefetch, unroll, bool(direct), shared
        )

    def _blocks(self, step: Step) -> tuple[Block, ...]:
        reduce = step.innermost
        assert reduce is not None
        rows = volume([step.rows] if step.rows else [], self.sizes)
        vectors = -(-volume([step.vector] if step.vector else [], self.sizes) // self.target.lanes)
        registers = self.target.registers * 4 // max(reduce.dtype.itemsize, 4)
        plain = all(part.op is Kind.LOAD for part in reduce.operands)
        if not (step.is_dot and step.vector in step.axes):
            registers = min(registers, 12 if plain else 6)
        # Each accumulator has its own copy of the code.
        if sum(isinstance(part.op, Op) for part in parts(reduce.operands)) > _LONG_BODY:
            return (Block(),)
        spare, each = _SPARE.get(reduce.words, 1), 2 if step.nested else 1
        blocks = [
            Block(r, v)
            for r in _ROWS
            for v in range(1, min(vectors, 6) + 1)
            if r <= rows and each * r * v + min(r, v) + spare <= registers
        ]
        if rows == 1 and streamed_weights(step):  # It waits for memory, not for registers.
            return tuple(blocks)
        if self.kernel.in_chunks:  # Both operands are dense copies, so the fewest loads are best.
            blocks = [block for block in blocks if min(vectors, 2) <= block.vectors <= 4]
        most = max(block.rows * block.vectors for block in blocks)
        return tuple(block for block in blocks if 2 * block.rows * block.vectors >= most)

    def _unit(self, axis: Axis, blocks: Mapping[Step, Block]) -> int:
        if axis in self._vectors:
            widths = (
                b.vectors for step, b in blocks.items() if step.vector == axis and step.is_dot
            )
            return self.target.lanes * next(widths, 1)
        return next((block.rows for step, block in blocks.items() if step.rows == axis), 1)

    def _work(self, step: Step) -> int:
        return volume((*step.axes, *step.depth), self.sizes)


def streamed_weights(step: Step) -> list[Value]:
    """The loads of a dot that run along packed weights."""
    if step.reduce is None or not step.is_dot or step.vector not in step.axes:
        return []
    loads = (part for part in parts(step.reduce.operands) if part.op is Kind.LOAD)
    plain = (load for load in loads if load.arg.constant and not load.operands)
    return [x for x in plain if step.vector in x.names and step.rows not in x.names]


def paged_loads(step: Step) -> list[Value]:
    """The loads of a dot whose vectors lie in pages that are found by their numbers alone."""
    if step.reduce is None or not step.is_dot or step.vector not in step.axes or step.nested:
        return []
    loads = (x for x in parts(step.reduce.operands) if x.op is Kind.LOAD and not x.guards)
    looked_up = (x for x in loads if x.operands and step.vector in dims.names(x.index))
    return [
        x for x in looked_up if _is_uniform(x.operands, step.vector) and _is_checked(x.operands)
    ]


def strided_loads(step: Step) -> dict[Value, int]:
    """A dot's operands that leap far at each step, by how far. A weight's gradient has them."""
    if step.reduce is None or not is_unpacked(step):
        return {}
    strides = {x: slope(x.index, step.over[-1]) for x in step.reduce.operands if _is_direct(x)}
    return {x: n for x, n in strides.items() if isinstance(n, int) and n >= _FAR}


def epilogue_loads(step: Step) -> list[Value]:
    """The places of a dot's result and of what its epilogue reads, if that is as large."""
    if not is_unpacked(step):
        return []
    loads = [x for x in parts([step.value, step.target]) if _is_direct(x)]
    whole = [x for x in loads if {step.rows, step.vector} <= x.names]
    return whole if len(whole) > 1 else []


def is_unpacked(step: Step) -> bool:
    """Whether it is a dot that has no weights or pages to ask for."""
    plain = step.is_dot and step.vector in step.axes and step.rows is not None and not step.nested
    return plain and not streamed_weights(step) and not paged_loads(step)


def _is_direct(x: Value) -> bool:
    return x.op is Kind.LOAD and x.arg.size is None and not x.operands and not x.guards


def _is_checked(lookups: Sequence[Value]) -> bool:
    """Whether they read only at checked indices, and so may run past the ends of the loops."""
    loads = (part for part in parts(lookups) if part.op is Kind.LOAD)
    return all(dims.names(x.index) <= {lookup.arg for lookup in x.operands} for x in loads)


def _is_uniform(lookups: Sequence[Value], vector: Axis) -> bool:
    indices = (index for part in parts(lookups) for index in (part.index, *part.guards))
    return all(lane_slope(index, vector, _MOST_LANES) == 0 for index in indices)


def line_lengths(step: Step) -> set[Dim]:
    """Where its rows are the lines of an image end to end: what a row's number is divided by."""
    return {call.right for call in divisions(step) if step.rows in dims.names(call.left)}


def ladder(most: int) -> list[int]:
    """The block lengths, longest first, that make up a length which is not known beforehand."""
    return [most, *(n for n in (8, 4, 2, 1) if n < most and (n < 8 or most > 12))]
