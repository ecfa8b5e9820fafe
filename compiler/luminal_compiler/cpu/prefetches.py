"""Have a dot ask early for what it will read next: weights, pages of a cache, or far rows."""

from luminal.ir import dims
from luminal_compiler.code import Code, integer
from luminal_compiler.cpu.ranges import Cursor
from luminal_compiler.cpu.schedule import (
    epilogue_loads,
    paged_loads,
    streamed_weights,
    strided_loads,
)
from luminal_compiler.terms import extent
from luminal_compiler.tiles import Value

_LINE = 64
_KEYS_AHEAD, _STEPS_AHEAD = 64, 12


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
            for column in self._lines_of(load, width):
                lanes = cursor.lanes(code, 0, column if summed else column + width, "ALL")
                lanes.at = {**lanes.at, **{axis: dims.lift(axis) + _KEYS_AHEAD for axis in summed}}
                lanes.guessing = True
                lanes.hoist([load], self._outside, set(step.over))
                code.line(f"__builtin_prefetch({lanes.place(load)});")

    def strides(self, code: Code, height: int, width: int) -> None:
        """Nor does it follow a stride of many lines."""
        cursor, step = self._cursor, self._cursor.step
        for load, stride in strided_loads(step).items() if cursor.ranges.schedule.prefetch else ():
            for column in self._lines_of(load, width):
                lanes = cursor.lanes(code, height - 1, column, "ALL")
                lanes.outside, lanes.moving = self._outside, step.over
                code.line(f"__builtin_prefetch({lanes.place(load)} + {stride * _STEPS_AHEAD});")

    def epilogue(self, height: int, width: int) -> None:
        """Its short runs, a row apart, can arrive while the dot is summed."""
        cursor, row = self._cursor, dims.lift(dims.Name("r", 0, height - 1))
        for load in epilogue_loads(cursor.step) if cursor.ranges.schedule.prefetch else ():
            with self._outside.block(f"for (int64_t r = 0; r < {height}; r++)") as code:
                for column in self._lines_of(load, width):
                    place = cursor.lanes(code, row, column, "ALL").place(load)
                    code.line(f"__builtin_prefetch({place}, 0, 2);")

    def _lines_of(self, load: Value, width: int) -> range:
        """One of a block's columns for each line of the cache that `load` reads."""
        each = max(_LINE // (self._cursor.width * load.dtype.itemsize), 1)
        return range(0, width if self._cursor.step.vector in load.names else 1, each)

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
