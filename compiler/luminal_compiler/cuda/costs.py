"""What one step costs a block, in the cycles of its multiprocessor.

The constants come from the makers' documents and from published microbenchmarks, not from runs of
this code. They only have to rank schedules.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from luminal.ir.ops import Op
from luminal_compiler import terms
from luminal_compiler.cuda.accesses import RUN, is_local, loads, runs_along
from luminal_compiler.cuda.methods import WARP, Block, Method, Panels, Side, Spread, Teams
from luminal_compiler.terms import Axis
from luminal_compiler.tiles import Kind, Step, Value, parts
from luminal_executors.gpus import Gpu

GHZ = 1.7
MEMORY, SHARED, BARRIER = 700, 30, 40
"""Latencies."""

_SECTOR = 32
_SCHEDULERS, _BYTES_PER_CYCLE, _LOADED_AT_ONCE = 4, 32, 32
_ISSUE_GAP, _PIPELINED_GAP = 2.5, 1.5
"""Cycles between the instructions of a warp that runs alone: in general, and in a product."""
_BOOKKEEPING, _SPARE_REGISTERS = 8, 28
# From sm_90 on, the full rate takes instructions that this back end does not use.
_SHARE_FOR_MMA = 0.62


@dataclass(frozen=True)
class Cost:
    busy: float = 0
    """Of the unit that it needs most. Other blocks cannot hide these."""
    alone: float = 0
    """From start to end, if no other block shares the multiprocessor."""
    nbytes: float = 0
    """To and from the L2 cache."""
    registers: int = 0

    def __add__(self, other: Cost) -> Cost:
        busy, alone = self.busy + other.busy, self.alone + other.alone
        return Cost(busy, alone, self.nbytes + other.nbytes, max(self.registers, other.registers))

    def __mul__(self, times: float) -> Cost:
        return Cost(self.busy * times, self.alone * times, self.nbytes * times, self.registers)

    __rmul__ = __mul__


def step_cost(step: Step, method: Method, block: Block, gpu: Gpu) -> Cost:
    match method:
        case Spread():
            cost = _spread(step, method, block)
        case Teams():
            cost = _teams(step, method, block)
        case Panels():
            cost = _panels(step, method, block, gpu)
    return cost + Cost(nbytes=sum(_moved(x, block, along) for x, along in _accesses(step)))


def _spread(step: Step, spread: Spread, block: Block) -> Cost:
    formula = _formula((step.value, step.target), spread.vector)
    own = [axis for axis in step.axes if axis not in step.ordered]
    items, again = block.count(own, {spread.vector: spread.width}), block.count(step.ordered)
    turns, instructions = -(-items // block.threads), formula.instructions(spread.width)
    unroll = min(spread.unroll, turns)
    return again * Cost(
        busy=-(-items // WARP) * instructions / _SCHEDULERS,
        alone=-(-turns // unroll) * formula.latency + turns * instructions * _ISSUE_GAP,
        registers=_SPARE_REGISTERS + unroll * formula.registers(spread.width),
    )


def _teams(step: Step, teams: Teams, block: Block) -> Cost:
    assert step.reduce is not None and step.innermost is not None
    inner, width = step.innermost, teams.width
    body, epilogue = _formula(inner.operands, teams.vector), _formula((step.value,), teams.vector)
    turns = -(-block.count(step.axes, teams.units) * teams.size // block.threads)
    rounds = -(-block.count(step.over, teams.units) // teams.size)
    within = block.count(step.depth[len(step.over) :], teams.units)
    cells = math.prod(n for _, n in teams.block)
    instructions, registers = cells * within * width * 1.0 + _BOOKKEEPING, 0
    # Each load of a nested dot takes a part of many cache lines.
    lines = 2 if step.nested and within > 1 else 1
    for operand in inner.operands:
        copies = within * math.prod(n for axis, n in teams.block if axis in operand.names)
        formula = _formula((operand,), teams.vector)
        instructions += copies * (formula.instructions(width) - _BOOKKEEPING)
        registers += copies * formula.registers(width)
    instructions += 6 * cells * bool(step.nested)
    unroll, steps = min(teams.unroll, rounds), teams.size.bit_length() - 1
    gathering = teams.totals * (2 * min(steps, 5) + bool(teams.room) * (2 + teams.size // WARP))
    finishing = cells * epilogue.instructions(1 if teams.across else width)
    issued = rounds * instructions + gathering + finishing
    waiting = -(-rounds // unroll) * body.latency + epilogue.latency
    return turns * Cost(
        busy=block.threads // WARP * max(issued / _SCHEDULERS, rounds * registers * lines),
        alone=waiting + steps * SHARED + 2 * BARRIER * bool(teams.room) + issued * _ISSUE_GAP,
        registers=_SPARE_REGISTERS + teams.totals + unroll * registers,
    )


def _panels(step: Step, panels: Panels, block: Block, gpu: Gpu) -> Cost:
    product, (rows, columns), warps = panels.product, panels.sides, block.threads // WARP
    down, along = (-(-block.count(x.operand.axes) // x.length) for x in panels.sides)
    passes = block.count(product.batch) * down * along
    again = (along - 1) * block.count(rows.operand.axes) * rows.operand.is_copy
    again += (down - 1) * block.count(columns.operand.axes) * columns.operand.is_copy
    refetched = again * block.count((*product.batch, *step.depth)) * product.itemsize
    turns, sums = -(-block.count(step.depth) // panels.depth), rows.each * columns.each // WARP
    # Each warp reads its own rows and columns, at 128 bytes a cycle.
    shared = (rows.each + columns.each) * panels.nbytes / 128
    if product.instruction:
        rate = gpu.half_tflops * (_SHARE_FOR_MMA if gpu.capability >= 90 else 1)
        halves = max(panels.nbytes, _SECTOR * panels.blocks * bool(step.nested)) / 2
        products = sums * WARP * halves
        issued = products / 2048 + shared / 4 * (5 if product.itemsize == 4 else 1)
    else:
        rate, products = gpu.float_tflops, sums * WARP * panels.depth
        reads = (rows.each / 8 + columns.each / 4) * panels.nbytes / RUN
        issued, shared = products / WARP + reads, 3 * reads
    multiplying = products * 2 * GHZ * gpu.processors / (1000 * rate)
    issued += 4 * sums * panels.blocks * bool(step.nested) + 2 * _BOOKKEEPING
    feeds = [x for side in panels.sides for x in _feeds(side, panels, block)]
    issued += sum(feed.busy for feed in feeds)
    shared += (rows.length + columns.length) * panels.nbytes / 128 / warps
    turn = warps * max(multiplying, shared, issued / _SCHEDULERS)
    # Instructions of different kinds overlap only in part.
    turn += 0.2 * warps * (multiplying + shared + issued / _SCHEDULERS)
    unhidden = max(turn, _SCHEDULERS * multiplying, issued * _PIPELINED_GAP) + BARRIER + 2 * SHARED
    latency = max(feed.alone for feed in feeds)
    first = max(_formula((x.operand.value,), None).latency for x in panels.sides)
    epilogue = _formula((step.value, step.target), columns.operand.axes[-1])
    finishing = sums / panels.width * epilogue.instructions(panels.width)
    results = (x for x in loads([step.value, step.target]) if not is_local(x))
    stored = (
        sum(x.dtype.itemsize for x in results if x.names >= set(step.axes)) * sums * block.threads
    )
    fragments = (rows.each + columns.each) // (4 if product.instruction else 2)
    held = (
        sums * (1 + bool(step.nested) + panels.banks)
        + fragments
        + sum(feed.registers for feed in feeds)
    )
    return Cost(nbytes=refetched) + passes * Cost(
        busy=turns * turn + warps * finishing / _SCHEDULERS,
        alone=first
        + unhidden
        + (turns - 1) * max(unhidden, latency)
        + epilogue.latency * -(-sums // _LOADED_AT_ONCE)
        + stored / _BYTES_PER_CYCLE
        + finishing * _ISSUE_GAP,
        registers=2 * _SPARE_REGISTERS + held * max(product.itemsize // 4, 1),
    )


def _feeds(side: Side, panels: Panels, block: Block) -> Iterable[Cost]:
    """For one turn of one thread: its instructions, its wait and its registers."""
    operand = side.operand
    vector = operand.wide or operand.deep
    formula = _formula((operand.value,), vector.axis)
    items = -(-side.length * panels.depth // (side.width * block.threads))
    if panels.is_copied(side):
        yield Cost(3 * items, formula.latency / (panels.stages - 1), registers=items)
    else:
        scattered = operand.wide and not (side is panels.columns and panels.transposed)
        instructions = formula.instructions(side.width) + (3 * side.width if scattered else 1)
        registers = items * (1 + formula.registers(side.width))
        yield Cost(items * instructions, formula.latency, registers=registers)
    for factor in operand.factors:
        formula, items = _formula((factor,), None), -(-side.length * panels.blocks // block.threads)
        yield Cost(items * formula.instructions(1), formula.latency, registers=2 * items)


@dataclass(frozen=True)
class _Formula:
    each: float
    """Instructions for each element."""
    once: float
    runs: Sequence[int]
    """The item sizes of the loads that run along the vector."""
    scattered: int
    latency: int

    def instructions(self, width: int) -> float:
        moves = sum(-(-size * width // RUN) for size in self.runs) + 4 * self.scattered * width
        return self.once + self.each * width + moves + _BOOKKEEPING

    def registers(self, width: int) -> int:
        return sum(-(-size * width // 4) for size in self.runs) + self.scattered * width


@lru_cache(maxsize=1 << 12)
def _formula(roots: tuple[Value, ...], vector: Axis | None) -> _Formula:
    each = once = 0.0
    waits: dict[Value, int] = {}
    for part in parts(roots):
        own = (SHARED if is_local(part) else MEMORY) if part.op is Kind.LOAD else 0
        waits[part] = own + max((waits[operand] for operand in part.operands), default=0)
        if isinstance(part.op, Op) and (vector in part.names or Kind.TOTAL in _ops(part)):
            each += terms.cost(part.op)
        elif part.op is not Kind.LITERAL:
            once += terms.cost(part.op) if isinstance(part.op, Op) else 2
    moving = [load for load in loads(roots) if vector and vector in load.names]
    runs = [x.dtype.itemsize for x in moving if vector and runs_along(x, vector)]
    return _Formula(each, once, runs, len(moving) - len(runs), max(waits.values(), default=0))


def _ops(value: Value) -> set[Op | Kind]:
    return {part.op for part in parts([value])}


@lru_cache(maxsize=1 << 12)
def _accesses(step: Step) -> list[tuple[Value, Axis | None]]:
    """Its loads and stores of device memory, each with the axis that its memory runs along."""
    axes = (*step.depth[::-1], *step.axes[::-1])
    found = (x for x in step.parts if x.op is Kind.LOAD and not is_local(x))
    return [(x, next((axis for axis in axes if runs_along(x, axis)), None)) for x in found]


def _moved(load: Value, block: Block, along: Axis | None) -> float:
    """Memory moves in whole sectors, so a short run wastes some of those at its ends."""
    nbytes = load.dtype.itemsize * block.count(load.names & block.extents.keys())
    if along and block.length(along) == block.extents[along]:
        return nbytes
    run = load.dtype.itemsize * (block.length(along) if along else 1)
    return nbytes * (max(run, _SECTOR) + _SECTOR / 2) / run
