"""Print one step as a loop nest: its blocks, in each shape that they can have, and its epilogue."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from itertools import product

from luminal.ir.dims import Dim
from luminal_compiler import tiles
from luminal_compiler.code import Code
from luminal_compiler.cpu.accumulators import Accumulators
from luminal_compiler.cpu.ranges import Cursor, Ranges
from luminal_compiler.cpu.schedule import ladder
from luminal_compiler.cpu.values import register
from luminal_compiler.tiles import Kind, Step, Value


def print_step(code: Code, step: Step, ranges: Ranges) -> None:
    nest = _Nest(step, ranges)
    outer = [axis for axis in step.axes if axis not in (step.vector, step.rows)]
    with code.block() as code, ranges.loops(code, outer) as code:
        if step.reduce is None:
            nest.map(code)
        else:
            nest.reduce(code)


class _Nest:
    def __init__(self, step: Step, ranges: Ranges) -> None:
        self.step, self.cursor = step, Cursor(step, ranges)

    def map(self, code: Code) -> None:
        self._hoist(code, 0)
        code.line(f"int64_t v = {self.cursor.start} / LANES;")
        if self.step.vector:
            with code.block(f"for (; (v + 1) * LANES <= {self.cursor.end}; v++)") as body:
                self._finish(body, 0, 0, partial=False)
        if self.cursor.ragged:
            with code.block(f"if (v * LANES < {self.cursor.end})") as body:
                self._finish(body, 0, 0, partial=True)

    def reduce(self, code: Code) -> None:
        step, schedule = self.step, self.cursor.ranges.schedule
        assert step.reduce is not None
        block, heights, widths = schedule.blocks[step], self._heights(), self._widths()
        with ExitStack() as stack:
            loops = [self._columns(widths), self._rows(heights)]
            for header, counter in loops[::-1] if schedule.rows_outside else loops:
                code = stack.enter_context(code.block(header))
                code.line(counter)
            code.line(f"{register(step.reduce.dtype)}v totals[{block.rows}][{block.vectors}];")
            for number, (height, width) in enumerate(product(heights, widths)):
                test = f"{'else ' * bool(number)}if (rows == {height} && columns == {width})"
                with code.block(test) as variant:
                    totals = Accumulators(self.cursor).run(variant, height, width, widths[width])
                    if number == 0 and schedule.direct:
                        for (row, column), total in totals.items():
                            partial = widths[width] and column == width - 1
                            self._finish(variant, row, column, partial, total)
                        variant.line("continue;")
                    else:
                        for (row, column), total in totals.items():
                            variant.line(f"totals[{row}][{column}] = {total};")
            with code.block("for (int64_t r = 0; r < rows; r++)") as code:
                self._finish_row(code)

    def _finish_row(self, code: Code) -> None:
        r, c = self.cursor.row, self.cursor.column
        partial = self.cursor.ragged and not self.cursor.across
        whole = f"least(columns, {self.cursor.end} / LANES - v)" if partial else "columns"
        self._hoist(code, r)
        code.line("int64_t c = 0;")
        if self.step.vector:
            with code.block(f"for (; c < {whole}; c++)") as body:
                self._finish(body, r, c, False, "totals[r][c]")
        if partial:
            with code.block("if (c < columns)") as body:
                self._finish(body, r, c, True, "totals[r][c]")

    def _hoist(self, code: Code, row: Dim) -> None:
        """Compute once what all of a row's vectors share. Stores keep the C compiler from it."""
        step, varying = self.step, set[Value]()
        if step.vector not in step.axes:
            return
        lanes = self.cursor.lanes(code, row, 0, "ALL")
        for part in tiles.parts([step.value, step.target]):
            if step.vector in part.names or part.op is Kind.TOTAL or varying & set(part.operands):
                varying.add(part)
            else:
                lanes.value(part)

    def _heights(self) -> list[int]:
        most = self.cursor.ranges.schedule.blocks[self.step].rows
        if self.cursor.whole_blocks:
            return [most]
        lengths = self.cursor.ranges.lengths(self.step.rows) if self.step.rows else {1}
        if lengths is None:
            return ladder(most)
        heights = {part for length in lengths for part in (min(length, most), length % most)}
        return sorted(heights - {0}, reverse=True) or [1]

    def _widths(self) -> dict[int, bool]:
        """The numbers of vectors that a block can have, and whether the last may be partial."""
        most = self.cursor.ranges.schedule.blocks[self.step].vectors
        if self.cursor.across:
            return {1: False}
        if self.cursor.lengths is None:
            return {width: width == 1 for width in ladder(most)}
        widths: dict[int, bool] = {}
        span = most * self.cursor.width
        for part in {part for n in self.cursor.lengths for part in (min(n, span), n % span)} - {0}:
            width = -(-part // self.cursor.width)
            widths[width] = widths.get(width, False) or part % self.cursor.width > 0
        return dict(sorted(widths.items(), reverse=True)) or {1: True}

    def _rows(self, heights: list[int]) -> tuple[str, str]:
        axis = self.step.rows
        name, (start, end) = axis or "row", self.cursor.ranges.span(axis) if axis else ("0", "1")
        choices = "".join(f"{end} - {name} >= {height} ? {height} : " for height in heights[:-1])
        header = f"for (int64_t {name} = {start}, rows; {name} < {end}; {name} += rows)"
        return header, f"rows = {choices}{heights[-1]};"

    def _columns(self, widths: Mapping[int, bool]) -> tuple[str, str]:
        start, end = ("0", "1") if self.cursor.across else (self.cursor.start, self.cursor.end)
        *wider, last = widths
        needs = {
            w: (w - 1) * self.cursor.width + 1 if widths[w] else w * self.cursor.width
            for w in wider
        }
        choices = "".join(f"{end} - v * LANES >= {need} ? {w} : " for w, need in needs.items())
        header = f"for (int64_t v = {start} / LANES, columns; v * LANES < {end}; v += columns)"
        return header, f"columns = {choices}{last};"

    def _finish(self, code: Code, row: Dim, column: Dim, partial: bool, total: str = "") -> None:
        mask = "1" if self.cursor.across else self.cursor.mask(code, column) if partial else "ALL"
        lanes = self.cursor.lanes(code, row, column, mask)
        lanes.total = total
        lanes.store(self.step.target, self.step.value)
