"""Spread the fetching of a dot's next panel of weights over all the rows that use this one."""

from luminal.ir import dims
from luminal_compiler.cpu.code import Code, integer
from luminal_compiler.cpu.ranges import Cursor
from luminal_compiler.terms import extent
from luminal_compiler.tiles import Value
from luminal_compiler.tuning.schedule import streamed_weights

_LINE = 64


class Prefetches:
    def __init__(self, cursor: Cursor, code: Code) -> None:
        """`code` comes before the dot's loops."""
        self._cursor, self._lines = cursor, dict[bool, list[str]]({False: [], True: []})
        for weight in streamed_weights(cursor.step) if cursor.ranges.schedule.prefetch else ():
            self._follow(weight, code)

    def print(self, code: Code, nested: bool) -> None:
        for line in self._lines[nested]:
            code.line(line)

    def _follow(self, weight: Value, code: Code) -> None:
        cursor, step, schedule = self._cursor, self._cursor.step, self._cursor.ranges.schedule
        block, ahead = schedule.blocks[step], code.fresh()
        nested = not weight.names.isdisjoint(step.depth[len(step.over) :])
        loops = step.depth if nested else step.over
        lanes = cursor.lanes(code, 0, block.vectors, "ALL")
        panel = dims.substitute(weight.index, {**lanes.at, **dict.fromkeys(loops, 0)})
        start, end = cursor.ranges.span(step.rows) if step.rows else ("0", "1")
        nbytes = block.vectors * cursor.width * weight.dtype.itemsize
        count = min(schedule.prefetch, -(-nbytes // _LINE))
        turns = f"{count} * ceil_div({end} - {start}, {block.rows})"
        depth = integer(count * dims.product(extent(a) for a in loops if a in weight.names))
        done = f"({step.rows or 0} - {start}) / {block.rows} * {ahead}_pace * {depth}"
        code.line(f"int64_t {ahead}_pace = least({_LINE}, ceil_div({nbytes}, {turns}));")
        code.line(f"const char *{ahead} = (const char *){lanes.address(weight, panel)} + {done};")
        once = "".join(f"if (!{axis}) " for axis in loops if axis not in weight.names)
        line = f"{once}__builtin_prefetch({ahead}, 0, 2), {ahead} += {ahead}_pace;"
        self._lines[nested] += [line] * count
