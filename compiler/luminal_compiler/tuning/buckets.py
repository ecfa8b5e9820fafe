"""The sizes to tune for. A model gets one plan for each, and any plan is right for all sizes."""

import math
from collections.abc import Iterator, Sequence

from luminal.errors import ShapeError
from luminal.ir import dims
from luminal.ir.node import Node, toposort
from luminal.ir.ops import REDUCTIONS, Op
from luminal.ir.program import Program
from luminal.ir.samples import fit_sizes

# A short request, a long one, and a batch. The first dynamic size is taken to count the rows.
_ONE_SIZE = (1, 16, 256, 4096, 1 << 20)
_ROWS_AND_LENGTH = ((1, 16), (1, 128), (8, 128), (1, 2048))
_ROWS_AND_SIDES = ((1, 64), (1, 224), (8, 224))
# One stream, many streams, and prompts: the sequences, and the new and all tokens of each.
_STEPS = ((1, 1, 256), (16, 1, 256), (4, 64, 256))

# In operations. Below the first, one plan serves all sizes; above the second, timing is too slow.
_TRIVIAL, _TOO_SLOW = 1 << 19, 16_000_000_000
_TOO_LARGE = 1 << 25
_TOO_LONG = 100_000  # Nodes for the interpreter to compute, when it verifies.
_MOST_BUCKETS = 3


def choose_buckets(program: Program) -> list[dict[str, int]]:
    """From small to large."""
    if program.paging is not None:
        return [program.paging.sizes(*step) for step in _STEPS]
    fitted = (fit(program, wanted) for wanted in _wanted(program))
    found = list({_scale(sizes): sizes for sizes in fitted if sizes}.values())
    smallest, *larger = found or [fit_sizes(program, {})]
    buckets = [smallest, *(sizes for sizes in larger if _affordable(program, sizes))]
    worthwhile = [sizes for sizes in buckets if work(program, sizes) > _TRIVIAL]
    return sorted(worthwhile[:_MOST_BUCKETS], key=_scale) or [max(buckets, key=_scale)]


def deciding(program: Program) -> int:
    """How many of its sizes choose a call's plan. Of a paged step, the tokens alone."""
    return 1 if program.paging else len(program.bindings)


def awkward_sizes(program: Program) -> dict[str, int]:
    """Small sizes that fill no tile or vector, where the ranges allow."""
    wanted = {b.name.name: 3 if n == 0 else 5 + 2 * n for n, b in enumerate(program.bindings)}
    if program.packing is not None:
        wanted = _packed(program, 3, 7)
    sizes = fit(program, wanted)
    return sizes if sizes and work(program, sizes) <= _TOO_SLOW / 8 else fit_sizes(program, {})


def fit(program: Program, wanted: dict[str, int]) -> dict[str, int] | None:
    try:
        return fit_sizes(program, wanted)
    except ShapeError:
        return None


def work(program: Program, sizes: dict[str, int]) -> int:
    """Roughly the operations of one call."""
    inner = sum(
        times * dims.evaluate(node.sources[0].size, sizes)
        for node, times in _runs(program.roots, sizes)
        if node.op in REDUCTIONS
    )
    return inner + _ported(program, sizes)


def _ported(program: Program, sizes: dict[str, int]) -> int:
    """The elements that go in and come out."""
    return sum(dims.evaluate(x.size, sizes) for x in (*program.inputs.values(), *program.roots))


def _runs(roots: Sequence[Node], sizes: dict[str, int]) -> Iterator[tuple[Node, int]]:
    """Each node, and how often it is computed."""
    for node in toposort(roots):
        yield node, 1
        if node.op is Op.SCAN:
            count = dims.evaluate(node.arg.count, sizes)
            yield from ((inner, count * times) for inner, times in _runs(node.arg.results, sizes))


def _affordable(program: Program, sizes: dict[str, int]) -> bool:
    elements, steps = _ported(program, sizes), sum(n for _, n in _runs(program.roots, sizes))
    return work(program, sizes) <= _TOO_SLOW and elements <= _TOO_LARGE and steps <= _TOO_LONG


def _wanted(program: Program) -> list[dict[str, int]]:
    names = [binding.name.name for binding in program.bindings]
    if program.packing is not None:
        return [_packed(program, rows, length) for rows, length in _ROWS_AND_LENGTH[:3]]
    if len(names) < 2:
        return [dict.fromkeys(names, size) for size in _ONE_SIZE]
    shapes = _ROWS_AND_LENGTH if len(names) == 2 else _ROWS_AND_SIDES
    return [{**dict.fromkeys(names, length), names[0]: rows} for rows, length in shapes]


def _packed(program: Program, rows: int, length: int) -> dict[str, int]:
    packing = program.packing
    assert packing is not None
    wanted = ((packing.rows, rows), (packing.tokens, rows * min(length, packing.longest)))
    return {name.name: size for value, size in wanted for name in dims.names(value)}


def _scale(sizes: dict[str, int]) -> int:
    return math.prod(sizes.values())
