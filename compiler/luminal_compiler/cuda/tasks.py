"""Print what a block does with one tile: its bounds, its steps, and the barriers between them."""

from __future__ import annotations

from collections.abc import Iterable

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.accesses import RUN
from luminal_compiler.cuda.methods import Panels, Spread, Teams
from luminal_compiler.cuda.products import print_product
from luminal_compiler.cuda.schedule import Schedule, Space
from luminal_compiler.cuda.spans import bounded, left, part_of, sequences
from luminal_compiler.cuda.steps import print_map, print_teams
from luminal_compiler.cuda.walks import Span, Tile, where
from luminal_compiler.terms import Axis, extent
from luminal_compiler.tiles import Kernel, Kind, Sort, Step


class Task:
    def __init__(self, space: Space, schedule: Schedule) -> None:
        self._space, self._schedule = space, schedule
        self._since_barrier: list[Step] = []

    def print(self, code: Code, kernel: Kernel, tile: Tile, part: Dim | None = None) -> None:
        """The whole of `tile`, or only this `part` of the axis that is split."""
        if kernel.sort:
            _print_sort(code, kernel.sort, tile)
        elif cut := self._schedule.block.unaligned:
            with sequences(code, kernel, cut, tile) as (body, run):
                self._run(body, kernel, run, part)
        else:
            self._run(code, kernel, tile, part)

    def _run(self, code: Code, kernel: Kernel, tile: Tile, part: Dim | None) -> None:
        again = "for (bool presuming = true;; presuming = false)" * bool(kernel.checks)
        with code.block(again) as code:
            for axis in dict.fromkeys(bound.axis for bound in kernel.bounds):
                tile = bounded(code, axis, [x for x in kernel.bounds if x.axis == axis], tile)
            if part is not None and self._space.split_axis:
                tile = part_of(code, self._space.split_axis, part, self._schedule.parts, tile)
            self.steps(code, kernel.head, tile)
            if kernel.stream:
                self._stream(code, kernel, kernel.stream, tile)
            if kernel.checks:
                self._checks(code, kernel, tile)
            self.steps(code, kernel.tail, tile)
            if len(kernel.steps) > 1 or part is not None:
                self.barrier(code)
            self._since_barrier = []
            code.line("break;" * bool(kernel.checks))

    def steps(self, code: Code, steps: Iterable[Step], tile: Tile) -> None:
        for step in steps:
            if any(self._must_wait(step, earlier) for earlier in self._since_barrier):
                self.barrier(code)
            self._since_barrier.append(step)
            with code.block() as body:
                match self._schedule.methods[step]:
                    case Spread() as spread:
                        beside = (x for x in self._schedule.methods if self._alike(step, x))
                        unfenced = any(x.target in step.parts and x != step for x in beside)
                        print_map(body, step, spread, tile, unfenced)
                    case Teams() as teams:
                        print_teams(body, step, teams, tile)
                    case Panels() as panels:
                        print_product(body, step, panels, tile)

    def barrier(self, code: Code) -> None:
        code.line("__syncthreads();")
        self._since_barrier = []

    def _stream(self, code: Code, kernel: Kernel, axis: Axis, tile: Tile) -> None:
        span, length = tile.span(axis), self._schedule.tiles[axis]
        self.barrier(code)
        done = dims.lift(dims.Name(f"{axis}_done", 0, dims.bounds(span.length)[1] // RUN))
        loop = f"for (Index {done} = 0; {integer(RUN * done)} < {integer(span.real)}; "
        with code.block(f"#pragma unroll 1\n{loop}{done} += {length // RUN})") as body:
            first = span.first + RUN * done
            real = left(body, f"{axis}_chunk", span.real, RUN * done, length)
            self.steps(body, kernel.loop, tile.with_span(axis, Span(first, length, real)))
            self.barrier(body)

    def _checks(self, code: Code, kernel: Kernel, tile: Tile) -> None:
        code.line("bool held = true;")
        for check in kernel.checks:
            with tile.walk(check.axes).shared(code, tile.thread, tile.threads) as (body, place):
                body.line(f"held &= {tile.at(body, place).value(check.holds)};")
        code.line("if (!__syncthreads_and(held) && presuming) continue;")

    def _alike(self, step: Step, other: Step) -> bool:
        """Whether each thread has the same points in both."""
        method, others = (self._schedule.methods[x] for x in (step, other))
        return isinstance(method, Spread) and method == others and step.axes == other.axes

    def _must_wait(self, step: Step, earlier: Step) -> bool:
        """Whether one of them may use an element that another thread writes in the other."""
        alike = self._alike(step, earlier)
        return any(
            part.op is Kind.LOAD and part.arg == target.arg and not (alike and part is target)
            for user, target in ((step, earlier.target), (earlier, step.target))
            for part in user.parts
        )


def _print_sort(code: Code, sort: Sort, tile: Tile) -> None:
    entries, along = f"((Entry *){sort.entries.name})", tile.walk([sort.along])
    with tile.walk(sort.axes).shared(code, 0, 1) as (code, row), where(code, *row.tests) as code:
        with (
            along.shared(code, tile.thread, tile.threads) as (body, place),
            where(body, *place.tests) as body,
        ):
            key = f"{'~' * sort.descending}key_of({tile.at(body, row | place).value(sort.key)})"
            at = integer(place.offsets[sort.along])
            body.line(f"{entries}[{at}] = Entry{{{key}, {at}}};")
        start = dims.substitute(sort.target.index, tile.at(code, row).at)
        order = f"{sort.target.arg.name} + {integer(start)}"
        code.line(
            f"sort_entries<{tile.threads}>({entries}, {integer(extent(sort.along))}, {order});"
        )
