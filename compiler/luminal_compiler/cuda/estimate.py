"""A model of a launch's time, from its occupancy and the roofline. It picks the default schedule,
and alone ranks schedules where no such GPU is at hand."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cache

from luminal_compiler.cuda.accesses import RUN
from luminal_compiler.cuda.costs import BARRIER, GHZ, MEMORY, Cost, step_cost
from luminal_compiler.cuda.methods import WARP, Block, Method, Panels, Teams
from luminal_compiler.cuda.schedule import Schedule, Space, local_bytes
from luminal_compiler.terms import volume
from luminal_compiler.tiles import Kind, Step
from luminal_compiler.tuning import estimator
from luminal_compiler.tuning.estimator import Estimate, descend
from luminal_compiler.tuning.space import Choice

_LAUNCH_NS, _NS_TO_START_A_BLOCK, _CYCLES_FOR_A_WARP = 1500, 0.5, 12
_REGISTERS, _MOST_REGISTERS, _MOST_RESIDENT = 65536, 255, 16
_L2_BYTES_PER_CYCLE = 28
"""For one multiprocessor, while all of them read."""
_REACHABLE = 0.9
"""Of the memory's rated bandwidth."""
_ROW_BYTES = 8
"""What each jump to another row of memory costs, as so many bytes more."""
_STRAGGLING = 0.1
_FRUGAL = (0.8, 0.6, 0.45, 0.3, 0.15)
_SORTING_STEP = 60


class Estimator(estimator.Estimator[Space]):
    def __init__(self, space: Space) -> None:
        super().__init__(space)
        kernel = space.kernel
        axes = {*kernel.tiled, *(a for step in kernel.steps for a in (*step.axes, *step.depth))}
        used = {x.arg: x for step in kernel.steps for x in step.parts if x.op is Kind.LOAD}
        nbytes = {
            memory: x.dtype.itemsize * volume(x.names & axes, space.sizes)
            for memory, x in used.items()
            if memory.size is None
        }
        # Weights have left the cache since the last call. Other tensors stay, if they are small.
        cached = space.gpu.l2_mib << 18
        cold = sum(n for memory, n in nbytes.items() if memory.constant or n > cached)
        self._cold_bytes = cold * space.copies
        self._local_tiles = len(kernel.memories) - len(kernel.arguments)
        self._known: dict[object, Cost] = {}
        self._estimate = cache(self._model)

    def estimate(self, choice: Choice) -> Estimate:
        return self._estimate(choice)[0]

    def best(self) -> Choice:
        return self._best(1)

    def ranked(self) -> Iterator[Choice]:
        """The best, and then the best of those that need ever fewer registers."""
        tried = set()
        for choice in itertools.chain([self.best()], map(self._best, _FRUGAL)):
            if choice not in tried:
                tried.add(choice)
                yield choice

    def _best(self, share: float) -> Choice:
        """Among those that take at most this share of the registers that a thread can have."""

        def cost(choice: Choice) -> float:
            estimate, pressure = self._estimate(choice)
            return estimate.cycles * max(pressure / share, 1) ** 8

        best = descend(self.space, cost, self._starts())
        # Tiles and threads suit each other, so turning one alone may only harm.
        while cost(better := min(self._near(best), key=cost, default=best)) < cost(best):
            best = descend(self.space, cost, [better])
        return best

    def _starts(self) -> Iterator[Choice]:
        knobs = self.space.knobs
        for panels in knobs["panels"]:
            wanted = {
                "threads": 128,
                "panels": panels,
                "panel bytes": 128,
                "stages": 3,
                "unroll": 4,
            }
            side = 64 if panels else 4
            yield tuple(
                sum(
                    x <= wanted.get(name, side if name.startswith("tile") else 1) for x in found[1:]
                )
                for name, found in knobs.items()
            )

    def _near(self, choice: Choice) -> Iterator[Choice]:
        knobs = self.space.knobs
        shaping = [n for n, x in enumerate(knobs) if x.startswith(("tile", "threads", "parts"))]
        counts = [len(options) for options in knobs.values()]
        for pair in itertools.combinations(shaping, 2):
            for moves in itertools.product((-1, 1), repeat=2):
                moved = dict(zip(pair, moves, strict=True))
                near = tuple(at + moved.get(n, 0) for n, at in enumerate(choice))
                if all(0 <= near[n] < counts[n] for n in pair):
                    yield near

    def _model(self, choice: Choice) -> tuple[Estimate, float]:
        """The estimate, and the registers that a thread needs as a share of those it can have."""
        space, gpu, schedule = self.space, self.space.gpu, self.space.schedule(choice)
        block, cost = schedule.block, self._block_cost(schedule)
        tiles = math.prod(-(-block.extents[a] // block.tiles[a]) for a in space.kernel.grid)
        blocks = tiles * schedule.parts * space.copies
        most = min(_REGISTERS // block.threads, _MOST_REGISTERS)
        resident = min(
            gpu.resident_threads // block.threads,
            _REGISTERS // (block.threads * max(min(cost.registers, most), 32)),
            1024 * gpu.shared_kib // (schedule.shared_bytes + 1024) or 1,
            _MOST_RESIDENT,
        )
        each = -(-blocks // gpu.processors)
        # A few multiprocessors that read alone get twice their share of the cache.
        rate = _L2_BYTES_PER_CYCLE * min(max(gpu.processors / blocks, 1), 2)
        busy = each * _blend(
            cost.busy + _CYCLES_FOR_A_WARP * block.threads / WARP, cost.nbytes / rate
        )
        compute = _blend(busy, -(-each // resident) * cost.alone) / GHZ
        run = min(itertools.starmap(_run, schedule.methods.items()), default=math.inf)
        traffic = self._cold_bytes * (1 + _ROW_BYTES / run) / (_REACHABLE * gpu.bytes_per_ns)
        # Nothing hides the wait for the sizes, nor that for the last part of a split tile.
        waiting = MEMORY * (1 if schedule.parts == 1 else 5) / GHZ
        starting = _LAUNCH_NS + _NS_TO_START_A_BLOCK * min(blocks, gpu.processors * resident)
        # Blocks finish apart by a part of what one takes, however evenly they divide.
        straggling = _STRAGGLING * _blend(compute, traffic) / each
        ns = starting + waiting + _blend(compute, traffic) + straggling
        return Estimate(compute, traffic, blocks, ns), cost.registers / most

    def _block_cost(self, schedule: Schedule) -> Cost:
        kernel, block, total = self.space.kernel, schedule.block, Cost()

        def of(steps: tuple[Step, ...]) -> Cost:
            costs = (self._step(x, schedule.methods[x], block) for x in steps)
            return sum(costs, Cost(alone=BARRIER * len(steps)))

        if schedule.parts > 1:
            split = self.space.split(schedule.parts)
            kernel, merge = split.kernel, of(split.merge)
            totals = sum(local_bytes(x, schedule.pitches) or 0 for x in split.totals)
            moved = 2 * totals / schedule.parts if isinstance(totals, int) else 0
            merging = Cost(merge.busy / schedule.parts, merge.alone, moved)
            total = merging + Cost(nbytes=merge.nbytes / schedule.parts, registers=merge.registers)
        total += of(kernel.head + kernel.tail) + Cost(alone=MEMORY * bool(kernel.bounds))
        if kernel.stream:
            total += of(kernel.loop) * -(
                -block.extents[kernel.stream] // block.tiles[kernel.stream]
            )
        if sort := kernel.sort:
            length = volume([sort.along], self.space.sizes)
            rounds = block.count(sort.axes) * length.bit_length() ** 2 / 2
            waiting = _SORTING_STEP * -(-length // block.threads) + BARRIER
            total += Cost(length / 8 + block.threads / 32, waiting) * rounds
        return total * (1 + self._local_tiles - len(schedule.shared))  # Those are far slower.

    def _step(self, step: Step, method: Method, block: Block) -> Cost:
        key = step, method, block.threads, *map(block.length, (*step.axes, *step.depth))
        if key not in self._known:
            self._known[key] = step_cost(step, method, block, self.space.gpu)
        return self._known[key]


def _run(step: Step, method: Method) -> float:
    """The neighbouring bytes of a weight that a block asks for at once."""
    if isinstance(method, Panels):
        return method.nbytes
    if isinstance(method, Teams) and method.across:
        return method.size * RUN * (2 if step.nested else 1)
    return math.inf


def _blend(a: float, b: float) -> float:
    """Two limits on one time. The lesser is hidden behind the greater, but never quite."""
    return float((a**3 + b**3) ** (1 / 3))
