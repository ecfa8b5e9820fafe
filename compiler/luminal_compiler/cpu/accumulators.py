"""Print the inner loops of a reduction, on a block of accumulators in registers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import NamedTuple, TypeAlias

from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op, identity
from luminal_compiler.code import Code
from luminal_compiler.cpu.prefetches import Prefetches
from luminal_compiler.cpu.ranges import Cursor
from luminal_compiler.cpu.values import constant, register
from luminal_compiler.slopes import lane_slope
from luminal_compiler.terms import Axis, extent, volume
from luminal_compiler.tiles import Kind, Reduce, Words, parts

Totals: TypeAlias = Mapping[tuple[int, int], str]
"""The variable of each accumulator, by its row and its column."""

_CROWDED = _SHORT = 8
_BANK_EVERY, _LONG = 2048, 16384


class _Cell(NamedTuple):
    """One accumulator."""

    total: str
    row: int
    column: int
    mask: str

    @property
    def partial(self) -> str:
        """Its fellow in the nested dot."""
        return f"p{self.row}_{self.column}"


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
        # Whichever side has fewer values stays in registers while the other streams past.
        order = sorted(totals, key=lambda at: at if height >= width else at[::-1])
        cells = [_Cell(totals[row, column], row, column, masks[column]) for row, column in order]
        prefetches = Prefetches(self.cursor, code)
        prefetches.epilogue(height, width)
        unroll = 1 if self.step.nested else self._unroll(reduce.over[-1])
        with self.cursor.ranges.loops(code, reduce.over, unroll) as body:
            prefetches.print(body, nested=False)
            prefetches.pages(body, width)
            prefetches.strides(body, height, width)
            if self.step.nested:
                self._nested(body, code, cells, prefetches)
            for cell in cells:
                body.line(f"{cell.total} = {self._update(body, code, cell, reduce)};")
            self._bank(body, totals)
        self._withdraw(code, totals)
        return totals

    def _nested(self, code: Code, outside: Code, cells: list[_Cell], ahead: Prefetches) -> None:
        dot = self.step.innermost
        assert dot is not None
        partials = [cell._replace(total=cell.partial) for cell in cells]
        code.line(f"{register(dot.dtype)}v {', '.join(f'{x.total} = {{0}}' for x in partials)};")
        with ExitStack() as stack:
            body = code
            for axis in dot.over:
                loop = self.cursor.ranges.loops(body, [axis], self._unroll(axis))
                body = stack.enter_context(loop)
            ahead.print(body, nested=True)
            for cell in partials:
                body.line(f"{cell.total} = {self._update(body, outside, cell, dot)};")
        for cell in partials if dot.words is Words.INT4 else ():
            code.line(f"{cell.total} = finish_int4({cell.total});")

    def _unroll(self, axis: Axis) -> int:
        if self._gathers():  # GCC would take minutes over so many addresses.
            return 1
        length = extent(axis)
        short = self.step.is_dot and isinstance(length, int) and length <= _SHORT
        return volume([axis], {}) if short else self.cursor.ranges.schedule.unroll

    def _gathers(self) -> bool:
        """Whether its innermost loop loads a vector lane by lane."""
        reduce, vector, lanes = self.step.innermost, self.step.vector, self.cursor.ranges.lanes
        if reduce is None or vector is None:
            return False
        loads = (part for part in parts(reduce.operands) if part.op is Kind.LOAD)
        return any(lane_slope(load.index, vector, lanes) not in (0, 1) for load in loads)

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
                    update = self._update(body, code, _Cell(total, row, column, "ALL"), reduce)
                    body.line(f"{total} = {update};")
                self._bank(body, totals)
            if self.cursor.lengths is None or any(
                n % (width * self.cursor.width) for n in self.cursor.lengths
            ):
                with outer.block(f"for (; v * LANES < {self.cursor.end}; v++)") as body:
                    mask = self.cursor.mask(body, 0)
                    for row, total in firsts.items():
                        update = self._update(body, code, _Cell(total, row, 0, mask), reduce)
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

    def _update(self, code: Code, outside: Code, cell: _Cell, reduce: Reduce) -> str:
        step, cursor = self.step, self.cursor
        lanes = cursor.lanes(code, cell.row, cell.column, cell.mask)
        moving = {*step.depth, *([cursor.v] if cursor.across else [])}
        if all(cursor.ranges.lengths(axis) for axis in step.depth):
            lanes.hoist(reduce.operands, outside, moving)
        lanes.outside, lanes.moving = outside, moving
        if step.nested:
            lanes.assume(step.nested, cell.partial)
        operands = [*map(lanes.value, reduce.operands)]
        shared = step.is_dot and not cursor.across and reduce == step.innermost
        if shared and reduce.operands[0].dtype is DType.FLOAT32:
            # A scalar that only one product uses is best read by that instruction itself.
            narrow = cursor.ranges.schedule.blocks[step].vectors == 1
            for number, x in enumerate(reduce.operands):
                if step.vector in x.names or not narrow:
                    operands[number] = code.define("f32v", f"in_register({operands[number]})")
        function = f"{'fma' if step.is_dot else reduce.combine}_{register(reduce.dtype)}"
        function = f"dot_{reduce.words}" if reduce.words else function
        return f"{function}({', '.join(operands)}, {cell.total})"
