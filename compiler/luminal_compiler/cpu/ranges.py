"""Where the loops of a step run within the current tile, and the places that they visit."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal_compiler import tiles
from luminal_compiler.code import Code, integer
from luminal_compiler.cpu.schedule import Block, Schedule, line_lengths
from luminal_compiler.cpu.values import Lanes
from luminal_compiler.terms import Axis, extent
from luminal_compiler.tiles import Step


@dataclass(frozen=True)
class Ranges:
    """Where each axis runs in the current tile."""

    schedule: Schedule
    lanes: int
    bounded: Collection[Axis]

    def span(self, axis: Axis) -> tuple[str, str]:
        if axis in self.schedule.tiles or axis in self.bounded:
            return tiles.first(axis).name, f"{axis}_end"
        return "0", integer(extent(axis))

    def lengths(self, axis: Axis) -> set[int] | None:
        """The lengths that its range can have, if they are known."""
        whole = extent(axis)
        if not isinstance(whole, int) or axis in self.bounded:
            return None
        tile = self.schedule.tiles.get(axis, whole + 1)
        return {min(tile, whole), whole % tile} - {0}

    @contextmanager
    def loops(self, code: Code, axes: Sequence[Axis], unroll: int = 1) -> Iterator[Code]:
        with ExitStack() as stack:
            for axis in axes:
                start, end = self.span(axis)
                pragma = f"#pragma GCC unroll {unroll}\n" if axis == axes[-1] and unroll > 1 else ""
                header = f"{pragma}for (int64_t {axis} = {start}; {axis} < {end}; {axis}++)"
                code = stack.enter_context(code.block(header))
            yield code

    def scalars(self, code: Code) -> Lanes:
        return Lanes(code, self.constants(), Name("lane", 0, self.lanes - 1), "1")

    def constants(self) -> dict[Name, Dim]:
        return {tiles.tile(axis): length for axis, length in self.schedule.tiles.items()}


class Cursor:
    """A place in a step's loops. The vector axis is counted in whole vectors, by `v`."""

    def __init__(self, step: Step, ranges: Ranges) -> None:
        self.step, self.ranges, self.width = step, ranges, ranges.lanes
        self.lane = Name("lane", 0, self.width - 1)
        self.v = Name("v", 0, step.vector.high if step.vector else 0)
        self.start, self.end = ranges.span(step.vector) if step.vector else ("0", "1")
        self.lengths = ranges.lengths(step.vector) if step.vector else {1}
        self.ragged = self.lengths is None or any(n % self.width for n in self.lengths)
        self.across = step.vector in step.over
        self.whole_blocks = (
            ranges.schedule.has_whole_blocks(step) and step.rows not in ranges.bounded
        )
        block = ranges.schedule.blocks.get(step, Block())
        # The places within a block, for loops over it.
        self.row = dims.lift(Name("r", 0, block.rows - 1))
        self.column = dims.lift(Name("c", 0, block.vectors - 1))
        self._first_row: Dim = dims.lift(step.rows) if step.rows else 0
        if self.whole_blocks and line_lengths(step):
            # Written so, the rows of a block within one line of an image share one pointer.
            self._first_row = self._first_row // block.rows * block.rows

    def mask(self, code: Code, column: Dim) -> str:
        if not self.ragged:
            return "ALL"
        place = integer((dims.lift(self.v) + column) * self.width)
        return code.define("mask", f"first_lanes({self.end} - {place})")

    def lanes(self, code: Code, row: Dim, column: Dim, mask: str) -> Lanes:
        step, at = self.step, self.ranges.constants()
        if step.rows:
            at[step.rows] = self._first_row + row
        if step.vector:
            at[step.vector] = (dims.lift(self.v) + column) * self.width + dims.lift(self.lane)
        return Lanes(code, at, self.lane, mask)
