"""The cycles that a kernel takes on a CPU under a schedule.

The constants describe a recent server core. They only have to rank schedules.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from luminal.ir.dims import Dim
from luminal.ir.ops import Op
from luminal_compiler import terms
from luminal_compiler.cpu.schedule import (
    Block,
    Schedule,
    Space,
    epilogue_loads,
    is_unpacked,
    ladder,
    line_lengths,
    paged_loads,
    streamed_weights,
    strided_loads,
)
from luminal_compiler.slopes import lane_slope, slope
from luminal_compiler.terms import Axis, volume
from luminal_compiler.tiles import Kind, Step, Value, parts
from luminal_compiler.tuning import estimator
from luminal_compiler.tuning.estimator import Estimate
from luminal_compiler.tuning.space import Choice
from luminal_executors import host

_L1_BYTES, _L2_BYTES = 0.85 * host.cache_bytes(1), 0.8 * host.cache_bytes(2)
_BYTES_PER_CYCLE = 24
_LATENCY = 4
_WAY_BYTES, _SPARE_WAYS = 4096, 6
_TASK, _LOOP, _WAKING, _PLACING = 100, 12, 1500, 4
_POINTERS, _LINE = 10, 64
_FAR_RUN = 60  # For a dot in chunks to reach a row that lies beyond the core's cache.
# Where bounds narrow an axis, it is taken to be this much longer than a tile of the grid.
_BOUNDED_LENGTH = 96


def instructions(values: Iterable[Value], vector: Axis | None, lanes: int) -> float:
    total = 0.0
    for part in parts(values):
        if isinstance(part.op, Op):
            total += terms.cost(part.op)
        elif part.op is Kind.LOAD and vector is not None and vector in part.names:
            total += 1 if lane_slope(part.index, vector, lanes) == 1 else 2 * lanes
        else:
            total += part.op not in (Kind.LITERAL, Kind.TOTAL)
    return total


@dataclass(frozen=True)
class _Operand:
    instructions: float
    axes: frozenset[Axis]
    jumps: bool
    """Whether each step of the reduction takes it to another cache line, which no CPU foresees."""
    crowding: float
    """The share of a block's rows that fall into one set of the first cache."""


@dataclass(frozen=True)
class _Costs:
    epilogue: float
    operands: Sequence[_Operand]
    weighted: bool
    paged: bool
    scattered: bool
    """Whether it reads far rows of more than a core's cache holds."""
    lines: Collection[Dim]
    lying: Sequence[Axis]
    """For each load that is gathered lane by lane, the axis along which its memory lies."""
    far_memories: int
    """Around a dot in chunks, the arguments that it reads or writes in short runs."""


class Estimator(estimator.Estimator[Space]):
    def __init__(self, space: Space, threads: int) -> None:
        super().__init__(space)
        self._threads, self._lanes = threads, space.target.lanes
        kernel = space.kernel
        axes = {*kernel.tiled, *(a for step in kernel.steps for a in (*step.axes, *step.depth))}
        self._extents = {axis: volume([axis], space.sizes) for axis in axes}
        self._costs = {step: self._step_costs(step) for step in kernel.steps}
        loads = {x: None for step in kernel.steps for x in step.parts if x.op is Kind.LOAD}
        touched = {x.arg: (x.dtype.itemsize, x.names & axes) for x in loads}
        self._shared = [use for memory, use in touched.items() if memory.size is None]
        self._local = [use for memory, use in touched.items() if memory.size is not None]
        self._known: dict[object, float] = {}
        self._main = max(kernel.steps, key=self._points, default=None)

    def estimate(self, choice: Choice) -> Estimate:
        kernel, schedule = self.space.kernel, self.space.schedule(choice)
        extents = dict(self._extents)
        for bound in kernel.bounds:
            tile = math.prod(schedule.tiles.get(axis, 1) for axis in bound.axes)
            extents[bound.axis] = min(extents[bound.axis], _BOUNDED_LENGTH + tile)
        counts = {axis: -(-extents[axis] // tile) for axis, tile in schedule.tiles.items()}
        tasks = math.prod(counts[axis] for axis in kernel.grid)
        compute = float(_TASK * tasks)
        for steps, around in (
            (kernel.head + kernel.tail, kernel.grid),
            (kernel.loop, kernel.tiled),
        ):
            for step in steps:
                again = math.prod(counts[axis] for axis in around if axis not in step.axes)
                spans = [(extents[a], schedule.tiles.get(a)) for a in (*step.axes, *step.over)]
                knobs = schedule.direct, schedule.unroll, schedule.prefetch
                if (key := (step, schedule.blocks.get(step), *spans, *knobs)) not in self._known:
                    self._known[key] = self._step_cycles(step, schedule, extents, counts)
                compute += again * self._known[key]
        within = {axis: min(n, schedule.tiles.get(axis, n)) for axis, n in extents.items()}
        local = _nbytes(self._local, within)
        compute *= 1 + 0.03 * math.log2(1 + local / _L1_BYTES) + 0.3 * (local > _L2_BYTES)
        threads = min(self._threads, tasks) if compute > schedule.shared_work else 1
        traffic = self._traffic(schedule, extents, counts, threads) / _BYTES_PER_CYCLE
        # Threads finish apart by part of a task, however evenly the tasks divide.
        largest = tasks * math.prod(within[axis] / extents[axis] for axis in kernel.grid)
        rounds = -(-tasks // threads) + (1.2 * largest - 1) * (threads > 1)
        cycles = (compute + traffic) * rounds / tasks + _WAKING * (threads > 1)
        return Estimate(compute, traffic, tasks, cycles)

    def _step_cycles(
        self,
        step: Step,
        schedule: Schedule,
        extents: Mapping[Axis, int],
        counts: Mapping[Axis, int],
    ) -> float:
        costs, block = self._costs[step], schedule.blocks.get(step, Block())
        across = step.vector in step.over

        def pieces(axis: Axis | None, unit: int, most: int) -> dict[int, int]:
            whole = extents[axis] if axis else 1
            tile = schedule.tiles.get(axis, whole) if axis else 1
            static = axis is None or isinstance(axis.high, int)
            found: dict[int, int] = {}
            for length, times in ((tile, whole // tile), (whole % tile, 1)):
                left = -(-length // unit)
                for size in [most, left % most or 1] if static else ladder(most):
                    found[size] = found.get(size, 0) + times * (left // size)
                    left %= size
            return found

        others = math.prod(extents[a] for a in step.axes if a not in (step.rows, step.vector))
        columns = {block.vectors: 1} if across else pieces(step.vector, self._lanes, block.vectors)
        if step.reduce is None:
            runs = counts.get(step.vector, 1) if step.vector else 1
            each = costs.epilogue / 2 + self._transposing(step, schedule)
            return others * (columns[1] * each + runs * (_LATENCY + costs.far_memories * _FAR_RUN))
        depth = math.prod(extents[axis] / counts.get(axis, 1) for axis in step.depth)
        depth /= self._lanes * block.vectors if across else 1
        plane = {
            axis: extents[axis] / counts.get(axis, 1)
            for axis in (step.rows, step.vector, *step.depth)
            if axis
        }
        read = _nbytes(((4, x.axes.intersection(plane)) for x in costs.operands), plane)
        # Chunks short enough for the first cache gain nothing, since each stores its totals.
        cached = read < _L1_BYTES and not self.space.kernel.in_chunks
        cycles = 0.0
        # A block that may run into the next line of an image finds each row's place anew.
        astray = any(line % block.rows != 0 for line in costs.lines)
        for rows, row_count in pieces(step.rows, 1, block.rows).items():
            for vectors, count in columns.items():
                inner = self._inner_cycles(step, Block(rows, vectors), schedule, cached)
                results = rows * (4 if across else vectors)
                overhead = _LOOP + results * (costs.epilogue / 2 + 1 - schedule.direct)
                if astray:
                    overhead += _PLACING * rows
                    inner += max(rows - _POINTERS, 0) / 2
                cycles += row_count * count * (depth * inner + overhead)
        # Writing a long epilogue out many times costs compile time and instruction cache.
        return others * cycles * (1 + 0.002 * costs.epilogue * schedule.direct)

    def _transposing(self, step: Step, schedule: Schedule) -> float:
        """Each lane reads a line of its own, which serves its neighbours too if it stays cached."""
        lengths = {axis: schedule.tiles.get(axis, self._extents[axis]) for axis in step.axes}
        stays = step.vector is None or 2 * _LINE * lengths[step.vector] < _L1_BYTES
        uses = (min(lengths[axis], _LINE // 4) if stays else 1 for axis in self._costs[step].lying)
        return sum(_LATENCY * self._lanes / n for n in uses)

    def _inner_cycles(self, step: Step, block: Block, schedule: Schedule, cached: bool) -> float:
        rows, vectors, loads, missed = block.rows, block.vectors, 0.0, 0.0
        if step.nested and (step.rows is None or self._extents[step.rows] == 1):
            # Its blocks hide each other's latency, and memory is fastest as a single stream.
            return vectors * (1 + 0.3 * vectors) + 0.05 * schedule.prefetch
        for operand in self._costs[step].operands:
            down, along = step.rows in operand.axes, step.vector in operand.axes
            loads += operand.instructions * (rows if down else 1) * (vectors if along else 1)
            if operand.jumps and not cached:
                missed += 1 + along * vectors * self._lanes / 32
            missed += rows * (rows * operand.crowding > _SPARE_WAYS)
        cycles = max(rows * vectors / 2, loads / 2, _LATENCY) + 0.04 * (loads + vectors + 3)
        cycles += 0.4 * missed + self._costs[step].paged * (not schedule.prefetch) * vectors
        cycles *= 1 + 0.1 * self._costs[step].scattered * (not schedule.prefetch)
        cycles *= 1 + 0.003 * (schedule.unroll - 1) + 0.004 * max(rows - 8, 0)
        return cycles + 0.05 * schedule.prefetch

    def _traffic(
        self,
        schedule: Schedule,
        extents: Mapping[Axis, int],
        counts: Mapping[Axis, int],
        threads: int,
    ) -> float:
        """The bytes that come from beyond a core's own cache, counted once for each core."""
        loops = [(axis, counts[axis]) for axis in schedule.order]
        # The blocks of a dot in chunks read nothing but copies.
        step, exposed = None if self.space.kernel.in_chunks else self._main, 1.0
        if step and step.reduce and step.rows and step.vector and step.vector in step.axes:
            block = schedule.blocks[step]
            inner = [(step.vector, block.vectors * self._lanes), (step.rows, block.rows)]
            for axis, size in inner[::-1] if schedule.rows_outside else inner:
                loops.append((axis, -(-schedule.tiles.get(axis, extents[axis]) // size)))
            if self._costs[step].weighted:
                asked = schedule.prefetch * loops[-1][1] * (not schedule.rows_outside)
                exposed = 1 - 0.5 * min(1, asked / block.vectors)
        held: dict[Axis, float] = dict(extents)
        totals = [float(_nbytes([memory], held)) for memory in self._shared]
        if step and step.vector and step.vector in schedule.order and counts[step.vector] > 1:
            # A tile's short runs begin and end within lines, and the CPU never learns to prefetch.
            waste = 1 + 16 / schedule.tiles[step.vector]
            pairs = zip(totals, self._shared, strict=True)
            totals = [
                n * (waste if {step.vector, step.rows or step.axes[0]} <= on else 1)
                for n, (_, on) in pairs
            ]
        for axis, count in loops:
            held[axis] /= count
            evicted = min(max(_nbytes(self._shared, held) / _L2_BYTES - 1, 0), 1)
            again = evicted * count + (1 - evicted) * min(count, threads)
            totals = [
                n * (1 if axis in on else again)
                for n, (_, on) in zip(totals, self._shared, strict=True)
            ]
            threads = -(-threads // count)
        return sum(totals) * exposed

    def _step_costs(self, step: Step) -> _Costs:
        operands = []
        for x in step.innermost.operands if step.innermost else ():
            stride = slope(x.index, step.depth[-1]) if step.over else 0
            jumps = not isinstance(stride, int) or abs(stride) > self._lanes
            cost = instructions([x], step.vector, self._lanes)
            # Codes are unpacked beside the products, by other units of the core.
            cost = min(cost, 1.5) if step.nested else cost
            operands.append(_Operand(cost, x.names, jumps, _crowding(x, step)))
        epilogue = instructions([step.value, step.target], step.vector, self._lanes)
        far = (
            x.names & self._extents.keys() for x in (*strided_loads(step), *epilogue_loads(step))
        )
        scattered = _nbytes(((4, axes) for axes in far), self._extents) > _L2_BYTES
        weighted, paged = bool(streamed_weights(step)), bool(paged_loads(step))
        along = [x for x in step.parts if x.op is Kind.LOAD and step.vector in x.names]
        lines, lying = line_lengths(step), _lying_across(step, along)
        arguments = {x.arg for x in along if x.arg.size is None}
        far_memories = len(arguments) if self.space.kernel.in_chunks else 0
        return _Costs(epilogue, operands, weighted, paged, scattered, lines, lying, far_memories)

    def _points(self, step: Step) -> int:
        return math.prod(self._extents[axis] for axis in (*step.axes, *step.depth))


def _lying_across(step: Step, loads: Iterable[Value]) -> list[Axis]:
    others = [axis for axis in step.axes if axis != step.vector]
    return [axis for x in loads for axis in others if slope(x.index, axis) == 1]


def _crowding(operand: Value, step: Step) -> float:
    apart = slope(operand.index, step.rows) if step.rows and is_unpacked(step) else None
    if not apart or not isinstance(apart, int):
        return 0
    return math.gcd(apart * operand.dtype.itemsize, _WAY_BYTES) / _WAY_BYTES


def _nbytes(
    memories: Iterable[tuple[int, frozenset[Axis]]], lengths: Mapping[Axis, float]
) -> float:
    return sum(itemsize * math.prod(lengths[axis] for axis in axes) for itemsize, axes in memories)
