"""Print a kernel as one C file: its tasks, how to launch them, and the scratch that they need."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from luminal.ir import dims
from luminal_compiler import tiles
from luminal_compiler.code import Code, integer
from luminal_compiler.cpu.estimate import instructions
from luminal_compiler.cpu.nests import print_step
from luminal_compiler.cpu.ranges import Ranges
from luminal_compiler.cpu.schedule import Schedule
from luminal_compiler.cpu.values import register, stored
from luminal_compiler.terms import Axis, extent
from luminal_compiler.tiles import Bound, Kernel, Memory, Sort

_TASKS = "(struct call *call, char *const *memory, char *scratch, int64_t first, int64_t last)"
_LAUNCH = "(struct call *call, char *const *memory, int64_t copies)"
_SORTING_ONE = 100


@dataclass(frozen=True)
class Source:
    name: str
    """From a hash of the text. The file defines a `struct kernel` of this name."""
    text: str


def print_kernel(kernel: Kernel, schedule: Schedule, sizes: Iterable[str], lanes: int) -> Source:
    bounded = {*(bound.axis for bound in kernel.bounds), *filter(None, [kernel.cut])}
    ranges, names = Ranges(schedule, lanes, bounded), list(sizes)
    code = Code()
    code.line(f'#include "{"sort" if kernel.sort else "kernel"}.h"\n')
    with code.block(f"static void tasks{_TASKS}") as body:
        _count_tiles(body, schedule, names)
        for memory in kernel.memories[len(kernel.arguments) :]:
            _declare(body, memory, f"take(&scratch, {_nbytes(memory, ranges)})")
        with body.block("for (int64_t task = first; task < last; task++)") as task:
            _find_task(task, kernel, ranges)
            with _sequences(task, kernel, ranges) if kernel.cut else nullcontext(task) as part:
                _print_task(part, kernel, ranges)
    with code.block(f"\nstatic void launch{_LAUNCH}") as body:
        _count_tiles(body, schedule, names)
        count = " * ".join(["copies", *(f"{axis}_count" for axis in schedule.order)])
        share = f"{_work(kernel, lanes)} >= {schedule.shared_work}"
        body.line(f"dispatch(call, tasks, memory, {count}, {share});")
    with code.block("\nstatic double scratch_bytes(const int64_t *sizes)") as body:
        body.sizes(names, "sizes")
        rooms = (f"room({_nbytes(x, ranges)})" for x in kernel.memories if x.size is not None)
        body.line(f"return {' + '.join(rooms) or 0};")
    name = f"kernel_{hashlib.sha256(str(code).encode()).hexdigest()[:16]}"
    return Source(name, f"{code}\nconst struct kernel {name} = {{launch, scratch_bytes}};\n")


def _count_tiles(code: Code, schedule: Schedule, sizes: Sequence[str]) -> None:
    code.sizes(sizes, "call->sizes")
    for axis in schedule.order:
        whole, step = integer(extent(axis)), str(schedule.tiles[axis])
        if not isinstance(extent(axis), int):
            step = f"even_tile({whole}, {step}, {schedule.units[axis]})"
        code.line(
            f"const int64_t {axis}_step = {step}, {axis}_count = ceil_div({whole}, {axis}_step);"
        )


def _declare(code: Code, memory: Memory, place: str) -> None:
    code.line(f"{stored(memory.dtype)} *const {memory.name} = (void *){place};")


def _find_task(code: Code, kernel: Kernel, ranges: Ranges) -> None:
    """A task's number gives its tile along each axis, and what is left says which sibling."""
    code.line("uint64_t rest = task;")
    for axis in reversed(ranges.schedule.order):
        start, end = ranges.span(axis)
        code.line(f"const int64_t {start} = rest % greatest({axis}_count, 1) * {axis}_step;")
        code.line(f"const int64_t {end} = least({start} + {axis}_step, {integer(extent(axis))});")
        code.line(f"rest /= greatest({axis}_count, 1);")
    for number, memory in enumerate(kernel.arguments):
        _declare(code, memory, f"memory[rest * {len(kernel.arguments)} + {number}]")


@contextmanager
def _sequences(code: Code, kernel: Kernel, ranges: Ranges) -> Iterator[Code]:
    """Go through the tile in runs of rows whose ranges overlap: others have nothing to share."""
    assert kernel.cut is not None
    axis, (start, end) = kernel.cut, ranges.span(kernel.cut)
    upper, lower = sorted(kernel.bounds, key=lambda bound: bound.below)
    code.line(f"const int64_t tile_start = {start}, tile_end = {end};")
    with code.block(
        f"for (int64_t {start} = tile_start, {end}; {start} < tile_end; {start} = {end})"
    ) as run:
        run.line(f"{end} = {start};")
        with run.block(f"for (int64_t reach = INT64_MIN; {end} < tile_end; {end}++)") as row:
            row.line(f"const int64_t {axis} = {end};")
            edges = [ranges.scalars(row).value(bound.edge) for bound in (lower, upper)]
            row.line(f"if ({end} > {start} && {edges[0]}[0] >= reach) break;")
            row.line(f"reach = greatest(reach, {edges[1]}[0]);")
        yield run


def _print_task(code: Code, kernel: Kernel, ranges: Ranges) -> None:
    if kernel.sort:
        _print_sort(code, kernel.sort, ranges)
    with code.block("for (int presuming = 1;; presuming = 0)" * bool(kernel.checks)) as code:
        for axis in dict.fromkeys([*(bound.axis for bound in kernel.bounds), *kernel.tiled]):
            if axis not in kernel.grid:
                code.line(f"int64_t {tiles.first(axis)} = 0, {axis}_end = {integer(extent(axis))};")
        for bound in kernel.bounds:
            _print_bound(code, bound, ranges, any(x.vector == bound.axis for x in kernel.steps))
        for step in kernel.head:
            print_step(code, step, ranges)
        if kernel.stream:
            _print_stream(code, kernel, kernel.stream, ranges)
        if kernel.checks:
            code.line("int held = 1;")
            for check in kernel.checks:
                with code.block() as scope, ranges.loops(scope, check.axes) as body:
                    body.line(f"held &= {ranges.scalars(body).value(check.holds)}[0];")
            code.line("if (presuming && !held) continue;")
        for step in kernel.tail:
            print_step(code, step, ranges)
        if kernel.checks:
            code.line("break;")


def _print_stream(code: Code, kernel: Kernel, axis: Axis, ranges: Ranges) -> None:
    (start, end), step = ranges.span(axis), ranges.schedule.tiles[axis]
    with code.block(f"for (const int64_t stop = {end}; {start} < stop; {start} += {step})") as code:
        code.line(f"{end} = least({start} + {step}, stop);")
        for inner in kernel.loop:
            print_step(code, inner, ranges)


def _print_bound(code: Code, bound: Bound, ranges: Ranges, aligned: bool) -> None:
    start, end = ranges.span(bound.axis)
    with code.block("if (presuming)" * bound.presumed) as code:
        code.line(f"int64_t edge = {end if bound.below else start};")
        with ranges.loops(code, bound.axes) as body:
            edge = ranges.scalars(body).value(bound.edge)
            body.line(f"edge = {'least' if bound.below else 'greatest'}(edge, {edge}[0]);")
        if bound.below:
            code.line(f"{start} = greatest({start}, edge{' & -LANES' * aligned});")
        else:
            code.line(f"{end} = least({end}, edge);")


def _print_sort(code: Code, sort: Sort, ranges: Ranges) -> None:
    kind = register(sort.key.dtype)
    kind = kind if kind in ("f32", "f64", "u64") else "i64"
    # A true bool is -1 in registers, so its order is the other way round.
    flip = "~" if sort.descending != (register(sort.key.dtype) == "bool") else ""
    entries = f"((struct entry *){sort.entries.name})"
    with ranges.loops(code, sort.axes) as code:
        with ranges.loops(code, [sort.along]) as body:
            key = f"{flip}key_of_{kind}({ranges.scalars(body).value(sort.key)}[0])"
            body.line(f"{entries}[{sort.along}] = (struct entry){{{key}, {sort.along}}};")
        target = ranges.scalars(code).address(sort.target, sort.target.index)
        code.line(f"sort_entries({entries}, {integer(extent(sort.along))}, {target});")


def _nbytes(memory: Memory, ranges: Ranges) -> str:
    assert memory.size is not None
    return (
        f"{memory.dtype.itemsize}.0 * {integer(dims.substitute(memory.size, ranges.constants()))}"
    )


def _work(kernel: Kernel, lanes: int) -> str:
    """Roughly the kernel's vector instructions."""
    loops = [((*kernel.sort.axes, kernel.sort.along), _SORTING_ONE * 1.0)] if kernel.sort else []
    for step in kernel.steps:
        loops.append((step.axes, instructions([step.value, step.target], step.vector, lanes)))
        if step.reduce:
            loops.append(((*step.axes, *step.depth), 1.0))
    products = (
        " * ".join([f"{cost / lanes:#.3g}", *(integer(extent(axis)) for axis in axes)])
        for axes, cost in loops
    )
    return " + ".join(products)
