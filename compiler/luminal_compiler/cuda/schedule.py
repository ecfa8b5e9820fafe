"""The schedules of a kernel on a GPU: a block's tile and threads, and how they pipeline a dot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal_compiler import tiles
from luminal_compiler.cuda.accesses import RUN, Product, Reduction, Vector, loads, output_vector
from luminal_compiler.cuda.methods import Block, Method, Panels, Spread
from luminal_compiler.cuda.splits import Split, split, splittable
from luminal_compiler.lowering.machine import SKEW
from luminal_compiler.terms import Axis, Sizes, extent, volume
from luminal_compiler.tiles import Kernel, Kind, Memory, Step
from luminal_compiler.tuning import space
from luminal_compiler.tuning.space import Choice
from luminal_executors.gpus import Gpu

_THREADS = (64, 128, 256, 512, 1024)
_LONGEST_TILE, _LONGEST_CHUNK_OF_A_DOT = 8192, 256
_PARTS, _LEAST_PART = (1, 2, 4, 8, 16, 32, 128), 16
# Where bounds narrow an axis, it is taken to be this long: for a text, and for a cache.
_BOUNDED_LENGTH, _CACHED_LENGTH = 160, 1024


@dataclass(frozen=True)
class Schedule:
    block: Block
    order: tuple[Axis, ...]
    """The grid, outermost first."""
    parts: int
    methods: Mapping[Step, Method]
    pitches: Mapping[Name, Dim] = field(compare=False)
    """The room along each tiled axis in local tiles."""
    shared: Mapping[Memory, int] = field(compare=False)
    """The offsets of the local tiles that fit in shared memory, after the room for the methods."""
    shared_bytes: int

    @property
    def tiles(self) -> Mapping[Axis, int]:
        return self.block.tiles


class Space(space.Space):
    """Every choice can run: what does not fit in shared memory shrinks or moves out."""

    def __init__(self, kernel: Kernel, sizes: Sizes, gpu: Gpu, copies: int, tf32: bool) -> None:
        super().__init__(kernel, sizes)
        self.gpu, self.copies = gpu, copies
        self.split_axis = splittable(kernel, sizes)
        self.split = cache(lambda parts: split(kernel, parts))
        self._reduction = cache(lambda step: Reduction.of(step, sizes))
        self._vector = cache(lambda step: output_vector(step, step.vector))
        self._products = {x: Product.of(x, gpu, tf32) for x in kernel.steps}
        self._tf32, self._extents = tf32, self._typical_extents()
        self.schedule = cache(self.schedule)  # type: ignore[method-assign]
        staged = any(self._products.values())
        self.knobs["threads"] = _THREADS[:3] if staged and kernel.stream else _THREADS
        for axis in kernel.tiled:
            self.knobs[f"tile {axis}"] = self._lengths(axis)
        longest = self._extents[self.split_axis] if self.split_axis else 0
        self.knobs["parts"] = tuple(n for n in _PARTS if n == 1 or n * _LEAST_PART <= longest)
        self.knobs["panels"] = (0, 1) if staged else (0,)
        self.knobs["panel bytes"] = (32, 64, 128, 256) if staged else (0,)
        self.knobs["stages"] = (2, 3, 4) if staged and gpu.capability >= 80 else (2,)
        dots = any(self._reduction(step).columns for step in kernel.steps if step.is_dot)
        self.knobs["columns"] = (1, 2, 4) if dots else (1,)
        self.knobs["unroll"] = (1, 2, 4, 8) if kernel.steps else (1,)

    def schedule(self, choice: Choice) -> Schedule:
        chosen, kernel = self.chosen(choice), self.kernel
        lengths = {axis: chosen[f"tile {axis}"] for axis in kernel.tiled}
        cut = kernel.cut if kernel.cut and lengths[kernel.cut] > 1 else None
        parts = 1 if cut else chosen["parts"]
        extents, ranges = dict(self._extents), {bound.axis for bound in kernel.bounds}
        steps, memories = kernel.steps, kernel.memories
        if parts > 1 and (axis := self.split_axis):
            divided: Split = self.split(parts)
            steps = (*divided.kernel.steps, *divided.merge)
            extents |= {divided.part: parts, axis: -(-extents[axis] // (parts * RUN)) * RUN}
            ranges.add(axis)
        block = Block(chosen["threads"], lengths, extents, ranges, cut, self.gpu.capability >= 80)
        methods = {step: self._method(step, block, chosen) for step in steps}
        pitches: dict[Name, Dim] = {tiles.tile(a): self._pitch(a, n) for a, n in lengths.items()}
        shared: dict[Memory, int] = {}
        end = max((x.room for x in methods.values() if not isinstance(x, Spread)), default=0)
        static = [(n, x) for x in memories if isinstance(n := local_bytes(x, pitches), int)]
        for nbytes, memory in sorted(static, key=lambda pair: pair[0]):
            if (start := end + -end % RUN) + nbytes <= self.gpu.block_shared_bytes:
                shared[memory], end = start, start + nbytes
        return Schedule(block, self._order(), parts, methods, pitches, shared, end)

    def _method(self, step: Step, block: Block, chosen: Mapping[str, int]) -> Method:
        if step.reduce is None:
            return block.spread(self._vector(step), chosen["unroll"])
        if step not in self._products:
            self._products[step] = Product.of(step, self.gpu, self._tf32)
        if chosen["panels"] and (product := self._products[step]):
            for panels in _shrinking(block, product, chosen["panel bytes"], chosen["stages"]):
                if panels.room <= self.gpu.block_shared_bytes:
                    return panels
        shape = self._reduction(step)
        teams = block.teams(step, shape, chosen["columns"], chosen["unroll"])
        if teams.room > self.gpu.block_shared_bytes:
            return block.teams(
                step,
                Reduction(Vector(shape.vector.axis), shape.across, None, None),
                1,
                chosen["unroll"],
            )
        return teams

    def _lengths(self, axis: Axis) -> tuple[int, ...]:
        kernel, whole = self.kernel, self._extents[axis]
        dots = [step for step in kernel.steps if step.is_dot]
        if axis == kernel.cut and dots and all(step.rows != axis for step in dots):
            return (1,)  # Its elements are sequences of their own.
        powers = (1 << n for n in range(_LONGEST_TILE.bit_length()))
        if axis == kernel.stream:
            most = _LONGEST_CHUNK_OF_A_DOT if any(self._products.values()) else _LONGEST_TILE
            return tuple(n for n in powers if n == RUN or RUN < n <= min(2 * whole - 1, most))
        found = (n for n in powers if n < 2 * whole)
        return tuple(min(n, whole) if isinstance(extent(axis), int) else n for n in found)

    def _typical_extents(self) -> dict[Axis, int]:
        kernel = self.kernel
        axes = {*kernel.tiled, *(a for step in kernel.steps for a in (*step.axes, *step.depth))}
        extents = {axis: volume([axis], self.sizes) for axis in axes}
        cached = any(x.op is Kind.LOOKUP for step in kernel.loop for x in step.parts)
        for axis in {bound.axis for bound in kernel.bounds}:
            if cached:  # The next call's sequences are longer than this one's.
                extents[axis] = min(dims.bounds(extent(axis))[1], _CACHED_LENGTH)
            elif tiles.between(kernel.bounds):
                extents[axis] = min(extents[axis], _BOUNDED_LENGTH)
        return extents

    def _pitch(self, axis: Axis, length: int) -> int:
        rows = (x for x in self.kernel.steps if x.vector == axis and len(x.axes) > 1)
        skewed = length % 32 == 0 and any(x.target.arg.size is not None for x in rows)
        return length + SKEW * skewed

    def _order(self) -> tuple[Axis, ...]:
        """Neighbouring blocks share the largest operand, so it comes from memory only once."""
        read = [x for step in self.kernel.steps if step.reduce for x in loads(step.reduce.operands)]

        def nbytes(axis: Axis) -> int:
            own = (x for x in read if axis in x.names and x.arg.size is None)
            axes = self._extents.keys()
            return max(
                (x.dtype.itemsize * volume(x.names & axes, self.sizes) for x in own), default=0
            )

        return tuple(sorted(self.kernel.grid, key=nbytes, reverse=True))


def local_bytes(memory: Memory, pitches: Mapping[Name, Dim]) -> Dim | None:
    if memory.size is None:
        return None
    return dims.substitute(memory.size, pitches) * memory.dtype.itemsize


def _shrinking(block: Block, product: Product, nbytes: int, stages: int) -> Iterator[Panels]:
    assert product.step.reduce is not None
    registers = min(65536 // block.threads, 256) * 4 // product.step.reduce.dtype.itemsize
    sums = min(registers // 2, 128 if product.instruction else 64)
    sums = max(sums // (2 if product.step.nested else 1), 4)
    for fewer in range(stages, 1, -1):
        yield block.panels(product, nbytes, fewer, sums)
    while nbytes > 2 * RUN:
        nbytes //= 2
        yield block.panels(product, nbytes, 2, sums)
