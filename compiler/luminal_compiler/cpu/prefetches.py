"""Have a dot ask early for what it will read next: a panel of weights, or pages of a cache."""

from luminal.ir import dims
from luminal_compiler.code import Code, integer
from luminal_compiler.cpu.ranges import Cursor
from luminal_compiler.cpu.schedule import paged_loads, streamed_weights
from luminal_compiler.terms import extent
from luminal_compiler.tiles import Value

_LINE = 64
_KEYS_AHEAD = 64


class Prefetches:
    def __init__(self, cursor: Cursor, code: Code) -> None:
        """`code` comes before the dot's loops."""
        self._cursor, self._lines = cursor, dict[bool, list[str]]({False: [], True: []})
        self._outside = code
        for weight in streamed_weights(cursor.step) if cursor.ranges.schedule.prefetch else ():
            self._follow(weight, code)

    def print(self, code: Code, nested: bool) -> None:
        for line in self._lines[nested]:
            code.line(line)

    def pages(self, code: Code, width: int) -> None:
        """No CPU can foresee where the next page lies."""
        cursor, step = self._cursor, self._cursor.step
        for load in paged_loads(step) if cursor.ranges.schedule.prefetch else ():
            summed = load.operands[0].names.intersection(step.over)
            for column in range(0, width, max(_LINE // (cursor.width * load.dtype.itemsize), 1)):
                lanes = cursor.lanes(code, 0, column if summed else column + width, "ALL")
                lanes.at = {**lanes.at, **{axis: dims.lift(axis) + _KEYS_AHEAD for axis in summed}}
                lanes.guessing = True
                lanes.hoist([load], self._outside, set(step.over))
                code.line(f"__builtin_prefetch({lanes.place(load)});")

    def _follow(self, weight: Value, code: Code) -> None:
        """The next panel is spread over all the rows that use this one."""
        cursor, step, schedule = self._cursor, self._cursor.step, self._cursor.ranges.schedule
        block, ahead = schedule.blocks[step], code.fresh()
        nested = not weight.names.isdisjoint(step.depth[len(step.over) :])
        loops = step.depth if nested else step.over
        lanes, here = (cursor.lanes(code, 0, column, "ALL") for column in (block.vectors, 0))
        origin = dict.fromkeys(loops, 0)
        panel, own = (dims.substitute(weight.index, {**x.at, **origin}) for x in (lanes, here))
        start, end = cursor.ranges.span(step.rows) if step.rows else ("0", "1")
        steps = dims.product(extent(axis) for axis in loops if axis in weight.names)
        nbytes = block.vectors * cursor.width * weight.dtype.itemsize
        if isinstance(span := panel - own, int) and isinstance(steps, int) and steps:
            # Several steps may read the same element, as the blocks of a group do their scale.
            nbytes = min(nbytes, max(-(-span * weight.dtype.itemsize // steps), 1))
        count = min(schedule.prefetch, -(-nbytes // _LINE))
        turns = f"{count} * ceil_div({end} - {start}, {block.rows})"
        depth = integer(count * steps)
        done = f"({step.rows or 0} - {start}) / {block.rows} * {ahead}_pace * {depth}"
        code.line(f"int64_t {ahead}_pace = least({_LINE}, ceil_div({nbytes}, {turns}));")
        code.line(f"const char *{ahead} = (const char *){lanes.address(weight, panel)} + {done};")
        once = "".join(f"if (!{axis}) " for axis in loops if axis not in weight.names)
        line = f"{once}__builtin_prefetch({ahead}, 0, 2), {ahead} += {ahead}_pace;"
        self._lines[nested] += [line] * count
