"""Print a kernel as one CUDA file. Each block takes a tile of the grid, or a part of one."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.indices import large_indices
from luminal_compiler.cuda.magnitudes import magnitude
from luminal_compiler.cuda.schedule import Space, local_bytes
from luminal_compiler.cuda.source import Source
from luminal_compiler.cuda.spans import left
from luminal_compiler.cuda.tasks import Task
from luminal_compiler.cuda.values import in_64_bits, stored
from luminal_compiler.cuda.walks import Span, Tile, counter, variable
from luminal_compiler.terms import extent
from luminal_compiler.tiles import Memory
from luminal_compiler.tuning.space import Choice

_NAME = "KERNEL_NAME"
_MOST_SPLIT_TILES = 1024  # As in `call.cuh`.
_MOST_BLOCKS = 1 << 22
_LINE = 128


def print_kernel(space: Space, choice: Choice) -> Source:
    printer = _Printer(space, choice)
    indices, code = large_indices(space.kernel, printer.schedule, space.sizes), Code()
    code.line(f'#include "{"sort" if space.kernel.sort else "products"}.cuh"\n')
    with code.block(printer.heading()) as body:
        if indices is not None:
            body.line("typedef i32 Index;")
        printer.prologue(body)
        printer.tasks(body)
        body.line("report(call, fault);")
    name = f"kernel_{hashlib.sha256(str(code).encode()).hexdigest()[:16]}"
    return Source(
        name=name,
        text=str(code).replace(_NAME, name),
        threads=printer.schedule.block.threads,
        blocks=printer.blocks,
        copies=space.copies,
        shared_bytes=printer.schedule.shared_bytes,
        scratch_bytes=printer.scratch_bytes,
        indices=indices or (),
    )


class _Printer:
    """Scratch holds the totals of split tiles, and then what of a block's tiles is not shared."""

    def __init__(self, space: Space, choice: Choice) -> None:
        self.space, self.kernel, self.schedule = space, space.kernel, space.schedule(choice)
        schedule, kernel, parts = self.schedule, self.kernel, self.schedule.parts
        self.split = space.split(parts) if parts > 1 else None
        self.counts = {a: dims.ceil_div(extent(a), schedule.tiles[a]) for a in schedule.order}
        self.tiles = dims.product(self.counts.values())
        own = kernel.memories[len(kernel.arguments) :]
        self.private = self._packed([x for x in own if x not in schedule.shared])
        self.totals = self._packed(self.split.totals if self.split else ())
        most = 2 * space.gpu.processors if self.private[0] else _MOST_BLOCKS
        self.slots = dims.minimum(magnitude(self.tiles), _MOST_SPLIT_TILES)
        self.blocks = dims.minimum(
            self.slots * parts if self.split else magnitude(self.tiles), most
        )
        each = self.slots * self.totals[1] + dims.maximum(self.blocks, 1) * self.private[1]
        self.scratch_bytes = space.copies * each

    def heading(self) -> str:
        arguments, copies = self.kernel.arguments, self.space.copies
        suffixes = [f"_{n}" for n in range(copies)] if copies > 1 else [""]
        pointers = (f"{self._pointer(x)}{suffix}" for suffix in suffixes for x in arguments)
        listed = ",\n    ".join(["Call *call", "char *scratch", *pointers])
        bounds = f"__launch_bounds__({self.schedule.block.threads}, 1)"
        return f'extern "C" __global__ void {bounds} {_NAME}(\n    {listed})'

    def prologue(self, code: Code) -> None:
        code.line("const Index thread = threadIdx.x;")
        code.line("char *const shared = shared_memory();")
        code.line("Fault fault;")
        for number, name in enumerate(self.space.sizes):
            code.line(f"const Index {name} = call->sizes[{number}];")
        for memory in self.kernel.arguments if (copies := self.space.copies) > 1 else ():
            choices = "".join(f"blockIdx.y == {n} ? {memory.name}_{n} : " for n in range(1, copies))
            code.line(f"{self._pointer(memory)} = {choices}{memory.name}_0;")
        for memory, byte in self.schedule.shared.items():
            _declare(code, memory, f"shared + {byte}")
        offsets, each = self.private
        start = in_64_bits(copies * self.slots * self.totals[1])
        for memory, offset in offsets.items():
            block = "((i64)blockIdx.y * gridDim.x + blockIdx.x)"
            _declare(
                code,
                memory,
                f"scratch + {start} + {block} * {in_64_bits(each)} + {in_64_bits(offset)}",
            )

    def tasks(self, code: Code) -> None:
        code.line(f"const Index tiles = {integer(self.tiles)};")
        if self.split is None:
            with code.block(
                "for (Index task = blockIdx.x; task < tiles; task += gridDim.x)"
            ) as body:
                Task(self.space, self.schedule).print(body, self.kernel, self._tile(body, "task"))
            return
        split, parts, copies = self.split, self.schedule.parts, self.space.copies
        # Many tiles keep the GPU busy as they are, so one block then does all the parts of each.
        code.line(f"const bool apart = tiles <= MOST_SPLIT_TILES / {copies};")
        code.line(f"const Index tasks = apart ? tiles * {parts} : tiles;")
        code.line("const Index busy = apart ? gridDim.x : least(gridDim.x, MOST_SPLIT_TILES);")
        loop = "for (Index task = blockIdx.x; task < tasks && blockIdx.x < busy; task += busy)"
        with code.block(loop) as body:
            body.line(f"const Index number = apart ? task / {parts} : task;")
            slot = f"{integer(self.slots)} * blockIdx.y + (apart ? number : blockIdx.x)"
            for memory, offset in self.totals[0].items():
                place = f"(i64)({slot}) * {in_64_bits(self.totals[1])} + {in_64_bits(offset)}"
                _declare(body, memory, f"scratch + {place}")
            tile, task = self._tile(body, "number"), Task(self.space, self.schedule)
            first, last = f"apart ? task % {parts} : 0", f"apart ? part + 1 : {parts}"
            with body.block(
                f"for (Index part = {first}, last = {last}; part < last; part++)"
            ) as each:
                task.print(each, split.kernel, tile, counter("part", parts))
            arrivals = "call->arrivals + tiles * blockIdx.y + number"
            body.line(f"if (apart && !last_to_arrive({arrivals}, {parts})) continue;")
            task.steps(body, split.merge, tile)
            task.barrier(body)

    def _tile(self, code: Code, number: str) -> Tile:
        schedule = self.schedule
        tile, rest = Tile(schedule.block.threads, {}, schedule.pitches), counter(number, self.tiles)
        for axis in reversed(schedule.order):
            count, length, whole = self.counts[axis], schedule.tiles[axis], extent(axis)
            if not isinstance(count, int):
                count = variable(code, f"{axis}_count", count, low=1)
            at = rest if axis == schedule.order[0] else rest % (count or 1)
            first = length * variable(code, f"{axis}_at", 0 if count == 1 else at)
            real = left(code, f"{axis}_real", whole, first, length)
            tile, rest = tile.with_span(axis, Span(first, length, real)), rest // (count or 1)
        return tile

    def _packed(self, memories: Sequence[Memory]) -> tuple[dict[Memory, Dim], Dim]:
        """Their offsets, in whole cache lines, and their end."""
        offsets: dict[Memory, Dim] = {}
        end: Dim = 0
        for memory in memories:
            nbytes = magnitude(local_bytes(memory, self.schedule.pitches) or 0)
            offsets[memory], end = end, end + dims.ceil_div(nbytes, _LINE) * _LINE
        return offsets, end

    def _pointer(self, memory: Memory) -> str:
        """Threads hand results to each other through memory that they write, so it may alias."""
        if memory in self.kernel.written:
            return f"{stored(memory.dtype)} *{memory.name}"
        return f"const {stored(memory.dtype)} *__restrict__ {memory.name}"


def _declare(code: Code, memory: Memory, place: str) -> None:
    kind = stored(memory.dtype)
    code.line(f"{kind} *const {memory.name} = ({kind} *)({place});")
