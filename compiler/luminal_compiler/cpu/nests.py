"""Print one step as a loop nest, with the accumulators of its reduction in registers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import DType
from luminal.ir.ops import identity
from luminal_compiler import tiles
from luminal_compiler.cpu.code import Code, integer
from luminal_compiler.cpu.values import Lanes, constant, register
from luminal_compiler.terms import Axis, extent
from luminal_compiler.tiles import Kind, Step, Value
from luminal_compiler.tuning.schedule import Schedule, ladder, streamed_weight

_CROWDED = 8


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


def print_step(code: Code, step: Step, ranges: Ranges) -> None:
    nest = _Nest(step, ranges)
    outer = [axis for axis in step.axes if axis not in (step.vector, step.rows)]
    with code.block() as code, ranges.loops(code, outer) as code:
        if step.reduce is None:
            nest.map(code)
        else:
            nest.reduce(code)


class _Nest:
    """The vector axis is counted in whole vectors, by `v`."""

    def __init__(self, step: Step, ranges: Ranges) -> None:
        self.step, self.ranges, self.width = step, ranges, ranges.lanes
        self.lane = Name("lane", 0, self.width - 1)
        self.v = Name("v", 0, step.vector.high if step.vector else 0)
        self.start, self.end = ranges.span(step.vector) if step.vector else ("0", "1")
        self.lengths = ranges.lengths(step.vector) if step.vector else {1}
        self.ragged = self.lengths is None or any(n % self.width for n in self.lengths)
        self.across = step.vector in step.over

    def map(self, code: Code) -> None:
        self._hoist(code, 0)
        code.line(f"int64_t v = {self.start} / LANES;")
        if self.step.vector:
            with code.block(f"for (; (v + 1) * LANES <= {self.end}; v++)") as body:
                self._finish(body, 0, 0, partial=False)
        if self.ragged:
            with code.block(f"if (v * LANES < {self.end})") as body:
                self._finish(body, 0, 0, partial=True)

    def reduce(self, code: Code) -> None:
        step, schedule = self.step, self.ranges.schedule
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
                    totals = self._accumulate(variant, height, width, widths[width])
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
        r, c = (dims.lift(Name(name, 0, 64)) for name in "rc")
        partial = self.ragged and not self.across
        whole = f"least(columns, {self.end} / LANES - v)" if partial else "columns"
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
        lanes = self._lanes(code, row, 0, "ALL")
        for part in tiles.parts([step.value, step.target]):
            if step.vector in part.names or part.op is Kind.TOTAL or varying & set(part.operands):
                varying.add(part)
            else:
                lanes.value(part)

    def _heights(self) -> list[int]:
        most = self.ranges.schedule.blocks[self.step].rows
        lengths = self.ranges.lengths(self.step.rows) if self.step.rows else {1}
        if lengths is None:
            return ladder(most)
        heights = {part for length in lengths for part in (min(length, most), length % most)}
        return sorted(heights - {0}, reverse=True) or [1]

    def _widths(self) -> dict[int, bool]:
        """The numbers of vectors that a block can have, and whether the last may be partial."""
        most = self.ranges.schedule.blocks[self.step].vectors
        if self.across:
            return {1: False}
        if self.lengths is None:
            return {width: width == 1 for width in ladder(most)}
        widths: dict[int, bool] = {}
        span = most * self.width
        for part in {part for n in self.lengths for part in (min(n, span), n % span)} - {0}:
            width = -(-part // self.width)
            widths[width] = widths.get(width, False) or part % self.width > 0
        return dict(sorted(widths.items(), reverse=True)) or {1: True}

    def _rows(self, heights: list[int]) -> tuple[str, str]:
        axis = self.step.rows
        name, (start, end) = axis or "row", self.ranges.span(axis) if axis else ("0", "1")
        choices = "".join(f"{end} - {name} >= {height} ? {height} : " for height in heights[:-1])
        header = f"for (int64_t {name} = {start}, rows; {name} < {end}; {name} += rows)"
        return header, f"rows = {choices}{heights[-1]};"

    def _columns(self, widths: Mapping[int, bool]) -> tuple[str, str]:
        start, end = ("0", "1") if self.across else (self.start, self.end)
        *wider, last = widths
        needs = {w: (w - 1) * self.width + 1 if widths[w] else w * self.width for w in wider}
        choices = "".join(f"{end} - v * LANES >= {need} ? {w} : " for w, need in needs.items())
        header = f"for (int64_t v = {start} / LANES, columns; v * LANES < {end}; v += columns)"
        return header, f"columns = {choices}{last};"

    def _accumulate(
        self, code: Code, height: int, width: int, partial: bool
    ) -> dict[tuple[int, int], str]:
        reduce, schedule = self.step.reduce, self.ranges.schedule
        assert reduce is not None
        kind = register(reduce.dtype)
        width = schedule.blocks[self.step].vectors if self.across else width
        totals = {
            (row, column): f"a{row}_{column}" for row in range(height) for column in range(width)
        }
        start = constant(identity(reduce.combine, reduce.dtype), reduce.dtype)
        if len(totals) >= _CROWDED:
            code.line("free_registers();")
        code.line(f"const {kind}v start = {start};")
        code.line(f"{kind}v {', '.join(f'{total} = start' for total in totals.values())};")
        if self.across:
            return self._accumulate_across(code, totals)
        masks = ["ALL"] * (width - 1) + [self._mask(code, width - 1) if partial else "ALL"]
        prefetches = self._prefetches(code)
        with self.ranges.loops(code, reduce.over, schedule.unroll) as body:
            for line in prefetches:
                body.line(line)
            # Whichever side has fewer values stays in registers while the other streams past.
            for row, column in sorted(totals, key=lambda at: at if height >= width else at[::-1]):
                update = self._update(body, code, totals[row, column], row, column, masks[column])
                body.line(f"{totals[row, column]} = {update};")
        return totals

    def _accumulate_across(
        self, code: Code, totals: Mapping[tuple[int, int], str]
    ) -> dict[tuple[int, int], str]:
        reduce = self.step.reduce
        assert reduce is not None
        kind, width = register(reduce.dtype), 1 + max(column for _, column in totals)
        firsts = {row: total for (row, column), total in totals.items() if column == 0}
        with self.ranges.loops(code, reduce.over[:-1]) as outer, outer.block() as outer:
            outer.line(f"int64_t v = {self.start} / LANES;")
            with outer.block(f"for (; (v + {width}) * LANES <= {self.end}; v += {width})") as body:
                for (row, column), total in totals.items():
                    body.line(f"{total} = {self._update(body, code, total, row, column, 'ALL')};")
            if self.lengths is None or any(n % (width * self.width) for n in self.lengths):
                with outer.block(f"for (; v * LANES < {self.end}; v++)") as body:
                    mask = self._mask(body, 0)
                    for row, total in firsts.items():
                        update = self._update(body, code, total, row, 0, mask)
                        body.line(f"{total} = select_{kind}(spread({mask}), {update}, {total});")
        combine = f"{reduce.combine}_{kind}"
        for (row, column), total in totals.items():
            if column:
                code.line(f"{firsts[row]} = {combine}({firsts[row]}, {total});")
        for total in firsts.values():
            code.line(f"{total} = ACROSS_LANES({kind}, {combine}, {total});")
        return {(row, 0): total for row, total in firsts.items()}

    def _update(
        self, code: Code, outside: Code, total: str, row: int, column: int, mask: str
    ) -> str:
        reduce = self.step.reduce
        assert reduce is not None
        lanes = self._lanes(code, row, column, mask)
        lanes.outside, lanes.moving = outside, {*reduce.over, *([self.v] if self.across else [])}
        operands = [*map(lanes.value, reduce.operands)]
        if self.step.is_dot and reduce.operands[0].dtype is DType.FLOAT32 and not self.across:
            operands = [code.define("f32v", f"in_register({x})") for x in operands]
        function = f"{'fma' if self.step.is_dot else reduce.combine}_{register(reduce.dtype)}"
        return (
            f"{f'dot_{reduce.words}' if reduce.words else function}({', '.join(operands)}, {total})"
        )

    def _prefetches(self, code: Code) -> list[str]:
        """Spread the fetching of the next panel of weights over all the rows that use this one."""
        step, schedule = self.step, self.ranges.schedule
        weight = streamed_weight(step)
        if weight is None or step.vector is None or not schedule.prefetch:
            return []
        block = schedule.blocks[step]
        lanes = self._lanes(code, 0, block.vectors, "ALL")
        panel = dims.substitute(weight.index, {**lanes.at, **dict.fromkeys(step.over, 0)})
        start, end = self.ranges.span(step.rows) if step.rows else ("0", "1")
        blocks = f"ceil_div({end} - {start}, {block.rows})"
        nbytes = block.vectors * self.width * weight.dtype.itemsize
        depth = integer(dims.product(map(extent, step.over)) * schedule.prefetch)
        code.line(f"int64_t pace = least(64, ceil_div({nbytes}, {schedule.prefetch} * {blocks}));")
        done = f"({step.rows or 0} - {start}) / {block.rows} * pace * {depth}"
        code.line(f"const char *ahead = (const char *){lanes.address(weight, panel)} + {done};")
        return ["__builtin_prefetch(ahead, 0, 2), ahead += pace;"] * schedule.prefetch

    def _finish(self, code: Code, row: Dim, column: Dim, partial: bool, total: str = "") -> None:
        mask = "1" if self.across else self._mask(code, column) if partial else "ALL"
        lanes = self._lanes(code, row, column, mask)
        lanes.total = total
        lanes.store(self.step.target, self.step.value)

    def _mask(self, code: Code, column: Dim) -> str:
        if not self.ragged:
            return "ALL"
        place = integer((dims.lift(self.v) + column) * self.width)
        return code.define("mask", f"first_lanes({self.end} - {place})")

    def _lanes(self, code: Code, row: Dim, column: Dim, mask: str) -> Lanes:
        step, at = self.step, self.ranges.constants()
        if step.rows:
            at[step.rows] = dims.lift(step.rows) + row
        if step.vector:
            at[step.vector] = (dims.lift(self.v) + column) * self.width + dims.lift(self.lane)
        return Lanes(code, at, self.lane, mask)
