"""The sizes to tune for. A model gets one plan for each, and any plan is right for all sizes."""

import math
from dataclasses import dataclass

from luminal.errors import ShapeError
from luminal.ir import caches, dims
from luminal.ir.ops import REDUCTIONS
from luminal.ir.program import Program
from luminal.ir.samples import fit_sizes
from luminal.ir.work import runs, steps
from luminal_compiler.terms import Sizes

INTERPRETABLE = 16_000_000_000
"""The most operations that the interpreter computes to check one call."""

_TRIVIAL = 1 << 19  # Below so many operations, one plan serves all sizes.
_TOO_LARGE = 1 << 25
_TOO_LONG = 100_000  # Nodes for the interpreter to compute, when it verifies.


@dataclass(frozen=True)
class Loads:
    """The calls that a kind of device should be good at: short requests, long ones and batches."""

    one_size: tuple[int, ...]
    texts: tuple[tuple[int, int], ...]
    """Rows and their length. The first dynamic size is taken to count the rows."""
    images: tuple[tuple[int, int], ...]
    """Rows and their sides."""
    steps: tuple[tuple[int, int, int], ...]
    """Streams, and then prompts: the sequences, and the new and all tokens of each."""
    most_work: int
    """In operations. More would be too slow to time."""
    most_buckets: int


CPU_LOADS = Loads(
    one_size=(1, 16, 256, 4096, 1 << 20),
    texts=((1, 16), (1, 128), (8, 128)),
    images=((1, 64), (1, 224), (8, 224)),
    steps=((1, 1, 256), (16, 1, 256), (4, 64, 256)),
    most_work=INTERPRETABLE,
    most_buckets=3,
)
GPU_LOADS = Loads(
    one_size=(1, 8, 64, 1024, 1 << 14, 1 << 20),
    texts=((1, 16), (1, 128), (8, 128), (64, 128)),
    images=((1, 64), (1, 224), (8, 224), (64, 224)),
    steps=((1, 1, 1024), (8, 1, 1024), (64, 1, 512), (2, 256, 1024)),
    most_work=100 * INTERPRETABLE,
    most_buckets=4,
)
_LONG_TEXT = (1, 2048)


def choose_buckets(program: Program, loads: Loads = CPU_LOADS) -> list[dict[str, int]]:
    """From small to large."""
    if (paging := program.paging) is not None:
        # No step writes more pages than the caches have.
        written = {x: x[0] * -(-x[1] // paging.page_tokens) for x in loads.steps}
        return [paging.sizes(*x) for x in loads.steps if written[x] <= caches.capacity(program)]
    fitted = (fit(program, wanted) for wanted in _wanted(program, loads))
    found = list({_scale(sizes): sizes for sizes in fitted if sizes}.values())
    smallest, *larger = found or [fit_sizes(program, {})]
    buckets = [smallest, *(sizes for sizes in larger if _affordable(program, sizes, loads))]
    worthwhile = [sizes for sizes in buckets if work(program, sizes) > _TRIVIAL]
    return sorted(worthwhile[: loads.most_buckets], key=_scale) or [max(buckets, key=_scale)]


def deciding(program: Program) -> int:
    """How many of its sizes choose a call's plan. Of a paged step, the tokens alone."""
    return 1 if program.paging else len(program.bindings)


def awkward_sizes(program: Program) -> dict[str, int]:
    """Small sizes that fill no tile or vector, where the ranges allow."""
    wanted = {b.name.name: 3 if n == 0 else 5 + 2 * n for n, b in enumerate(program.bindings)}
    if program.packing is not None:
        wanted = _packed(program, 3, 7)
    sizes = fit(program, wanted)
    return sizes if sizes and work(program, sizes) <= INTERPRETABLE / 8 else fit_sizes(program, {})


def fit(program: Program, wanted: dict[str, int]) -> dict[str, int] | None:
    try:
        return fit_sizes(program, wanted)
    except ShapeError:
        return None


def work(program: Program, sizes: Sizes) -> int:
    """Roughly the operations of one call."""
    inner = sum(
        dims.evaluate(times, sizes) * dims.evaluate(node.sources[0].size, sizes)
        for node, times in runs(program.roots)
        if node.op in REDUCTIONS
    )
    return inner + ported(program, sizes)


def ported(program: Program, sizes: Sizes) -> int:
    """The elements that go in and come out."""
    return sum(dims.evaluate(x.size, sizes) for x in (*program.inputs.values(), *program.roots))


def _affordable(program: Program, sizes: Sizes, loads: Loads) -> bool:
    return (
        work(program, sizes) <= loads.most_work
        and ported(program, sizes) <= _TOO_LARGE
        and steps(program, sizes) <= _TOO_LONG
    )


def _wanted(program: Program, loads: Loads) -> list[dict[str, int]]:
    names = [binding.name.name for binding in program.bindings]
    if program.packing is not None:
        return [_packed(program, rows, length) for rows, length in loads.texts]
    if len(names) < 2:
        return [dict.fromkeys(names, size) for size in loads.one_size]
    shapes = (*loads.texts, _LONG_TEXT) if len(names) == 2 else loads.images
    return [{**dict.fromkeys(names, length), names[0]: rows} for rows, length in shapes]


def _packed(program: Program, rows: int, length: int) -> dict[str, int]:
    packing = program.packing
    assert packing is not None
    wanted = ((packing.rows, rows), (packing.tokens, rows * min(length, packing.longest)))
    return {name.name: size for value, size in wanted for name in dims.names(value)}


def _scale(sizes: Sizes) -> int:
    return math.prod(sizes.values())
