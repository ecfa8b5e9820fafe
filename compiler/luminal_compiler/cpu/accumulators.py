"""Print the inner loops of a reduction, on a block of accumulators in registers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op, identity
from luminal_compiler.cpu.code import Code, integer
from luminal_compiler.cpu.ranges import Cursor
from luminal_compiler.cpu.values import constant, register
from luminal_compiler.terms import extent
from luminal_compiler.tuning.schedule import streamed_weight

Totals: TypeAlias = Mapping[tuple[int, int], str]
"""The variable of each accumulator, by its row and its column."""

_CROWDED = 8
_BANK_EVERY, _LONG = 2048, 16384


class Accumulators:
    def __init__(self, cursor: Cursor) -> None:
        self.cursor, self.step = cursor, cursor.step
        reduce, tiles = cursor.step.reduce, cursor.ranges.schedule.tiles
        assert reduce is not None
        terms = math.prod(tiles.get(axis) or dims.bounds(extent(axis))[1] for axis in reduce.over)
        self._long = (reduce.combine, reduce.dtype) == (Op.ADD, DType.FLOAT32) and terms > _LONG

    def run(self, code: Code, height: int, width: int, partial: bool) -> Totals:
        """The whole reduction for a block of this shape. Its last vector may be `partial`."""
        reduce, schedule = self.step.reduce, self.cursor.ranges.schedule
        assert reduce is not None
        kind = register(reduce.dtype)
        width = schedule.blocks[self.step].vectors if self.cursor.across else width
        totals = {
            (row, column): f"a{row}_{column}" for row in range(height) for column in range(width)
        }
        start = constant(identity(reduce.combine, reduce.dtype), reduce.dtype)
        if len(totals) >= _CROWDED:
            code.line("free_registers();")
        code.line(f"const {kind}v start = {start};")
        code.line(f"{kind}v {', '.join(f'{total} = start' for total in totals.values())};")
        if self._long:
            code.line(f"f32v banked[{len(totals)}] = {{0}};")
            code.line("int unbanked = 0;")
        if self.cursor.across:
            return self._across(code, totals)
        masks = ["ALL"] * (width - 1) + [self.cursor.mask(code, width - 1) if partial else "ALL"]
        prefetches = self._prefetches(code)
        with self.cursor.ranges.loops(code, reduce.over, schedule.unroll) as body:
            for line in prefetches:
                body.line(line)
            # Whichever side has fewer values stays in registers while the other streams past.
            for row, column in sorted(totals, key=lambda at: at if height >= width else at[::-1]):
                update = self._update(body, code, totals[row, column], row, column, masks[column])
                body.line(f"{totals[row, column]} = {update};")
            self._bank(body, totals)
        self._withdraw(code, totals)
        return totals

    def _across(self, code: Code, totals: Totals) -> Totals:
        reduce = self.step.reduce
        assert reduce is not None
        kind, width = register(reduce.dtype), 1 + max(column for _, column in totals)
        firsts = {row: total for (row, column), total in totals.items() if column == 0}
        with self.cursor.ranges.loops(code, reduce.over[:-1]) as outer, outer.block() as outer:
            outer.line(f"int64_t v = {self.cursor.start} / LANES;")
            with outer.block(
                f"for (; (v + {width}) * LANES <= {self.cursor.end}; v += {width})"
            ) as body:
                for (row, column), total in totals.items():
                    body.line(f"{total} = {self._update(body, code, total, row, column, 'ALL')};")
                self._bank(body, totals)
            if self.cursor.lengths is None or any(
                n % (width * self.cursor.width) for n in self.cursor.lengths
            ):
                with outer.block(f"for (; v * LANES < {self.cursor.end}; v++)") as body:
                    mask = self.cursor.mask(body, 0)
                    for row, total in firsts.items():
                        update = self._update(body, code, total, row, 0, mask)
                        body.line(f"{total} = select_{kind}(spread({mask}), {update}, {total});")
                    self._bank(body, totals)
        self._withdraw(code, totals)
        combine = f"{reduce.combine}_{kind}"
        for (row, column), total in totals.items():
            if column:
                code.line(f"{firsts[row]} = {combine}({firsts[row]}, {total});")
        for total in firsts.values():
            code.line(f"{total} = ACROSS_LANES({kind}, {combine}, {total});")
        return {(row, 0): total for row, total in firsts.items()}

    def _bank(self, code: Code, totals: Totals) -> None:
        """A float32 total that dwarfs its terms drops their digits, so it is set aside in time."""
        if self._long:
            with code.block(f"if (__builtin_expect(++unbanked == {_BANK_EVERY}, 0))") as body:
                body.line("unbanked = 0;")
                for number, total in enumerate(totals.values()):
                    body.line(f"banked[{number}] += {total}, {total} = start;")

    def _withdraw(self, code: Code, totals: Totals) -> None:
        for number, total in enumerate(totals.values() if self._long else ()):
            code.line(f"{total} += banked[{number}];")

    def _update(
        self, code: Code, outside: Code, total: str, row: int, column: int, mask: str
    ) -> str:
        reduce = self.step.reduce
        assert reduce is not None
        lanes = self.cursor.lanes(code, row, column, mask)
        lanes.outside, lanes.moving = (
            outside,
            {*reduce.over, *([self.cursor.v] if self.cursor.across else [])},
        )
        operands = [*map(lanes.value, reduce.operands)]
        if (
            self.step.is_dot
            and reduce.operands[0].dtype is DType.FLOAT32
            and not self.cursor.across
        ):
            operands = [code.define("f32v", f"in_register({x})") for x in operands]
        function = f"{'fma' if self.step.is_dot else reduce.combine}_{register(reduce.dtype)}"
        return (
            f"{f'dot_{reduce.words}' if reduce.words else function}({', '.join(operands)}, {total})"
        )

    def _prefetches(self, code: Code) -> list[str]:
        """Spread the fetching of the next panel of weights over all the rows that use this one."""
        step, schedule = self.step, self.cursor.ranges.schedule
        weight = streamed_weight(step)
        if weight is None or step.vector is None or not schedule.prefetch:
            return []
        block = schedule.blocks[step]
        lanes = self.cursor.lanes(code, 0, block.vectors, "ALL")
        panel = dims.substitute(weight.index, {**lanes.at, **dict.fromkeys(step.over, 0)})
        start, end = self.cursor.ranges.span(step.rows) if step.rows else ("0", "1")
        blocks = f"ceil_div({end} - {start}, {block.rows})"
        nbytes = block.vectors * self.cursor.width * weight.dtype.itemsize
        depth = integer(dims.product(map(extent, step.over)) * schedule.prefetch)
        code.line(f"int64_t pace = least(64, ceil_div({nbytes}, {schedule.prefetch} * {blocks}));")
        done = f"({step.rows or 0} - {start}) / {block.rows} * pace * {depth}"
        code.line(f"const char *ahead = (const char *){lanes.address(weight, panel)} + {done};")
        return ["__builtin_prefetch(ahead, 0, 2), ahead += pace;"] * schedule.prefetch
