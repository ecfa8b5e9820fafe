"""Made-up sizes and inputs that a program accepts, for timing and for verification."""

import heapq
import itertools
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from luminal.errors import ShapeError
from luminal.ir import caches, dims
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node, postorder
from luminal.ir.ops import VIEWS, Op
from luminal.ir.program import Program

_ATTEMPTS = 200
_NEARBY = 1024  # Sizes this close are tried one by one, which is what finds a multiple.


def sample_inputs(program: Program, sizes: Mapping[str, int], seed: int = 0) -> dict[str, Array]:
    """Normal floats, ids that fit their tables, masks that are mostly on, and even sequences.

    Indices that the graph computes from an input can only be guessed at: such an input gets 0 or 1.
    """
    rng = np.random.default_rng(seed)
    limits = _index_limits(program, sizes)
    inputs = {}
    for name, node in program.inputs.items():
        shape = tuple(dims.evaluate(size, sizes) for size in node.shape)
        value: Array
        if program.packing is not None and node is program.packing.offsets:
            value = _offsets(shape[0] - 1, dims.evaluate(program.packing.tokens, sizes))
        elif node.dtype is DType.BOOL or ("mask" in name and limits.get(node, 2) > 1):
            value = np.asarray(rng.random(shape) < 0.8)
            value[(..., slice(1))[: node.rank + 1]] = True  # No row is masked whole.
        elif node.dtype.is_float:
            value = rng.standard_normal(shape)
        else:
            limit = min(limits.get(node, 10), int(node.dtype.finite_range[1]) + 1)
            value = rng.integers(max(limit, 1), size=shape)
        inputs[name] = np.asarray(value).astype(node.dtype.numpy)
    if program.paging is not None:
        inputs |= program.paging.sample(sizes, caches.capacity(program))
    return inputs


def trial_step(program: Program, seed: int = 0) -> dict[str, Array]:
    """Inputs to check a paged program on."""
    assert program.paging is not None
    layout = program.paging.trial(caches.capacity(program))
    sizes = {str(program.inputs[name].shape[0]): len(value) for name, value in layout.items()}
    return sample_inputs(program, sizes, seed) | layout


def fit_sizes(program: Program, wanted: Mapping[str, int]) -> dict[str, int]:
    """Sizes that the program accepts, near those `wanted`.

    Sizes that are not named give way first, and are as small as leaves no tensor empty.
    """
    names = [binding.name for binding in program.bindings]
    required = list(program.guards)
    if (packing := program.packing) is not None:
        required += [packing.tokens - packing.rows, packing.rows * packing.longest - packing.tokens]
    extents = dict.fromkeys(size for node in program.nodes for size in node.shape)
    filled = [
        size - 1
        for size in extents
        if dims.bounds(size)[1] > 0 and not any(name.name in wanted for name in dims.names(size))
    ]
    for conditions in ([*required, *filled], required):
        if (found := _search(names, wanted, conditions)) is not None:
            return found
    raise ShapeError(
        f"Found no sizes near {dict(wanted)} that the graph accepts; check its dimensions' ranges."
    )


def _offsets(rows: int, tokens: int) -> Array:
    return np.arange(rows + 1) * tokens // max(rows, 1)


def _index_limits(program: Program, sizes: Mapping[str, int]) -> dict[Node, int]:
    """For each node that an index comes from, a bound below which its values are likely safe."""
    feeds: dict[Node, list[Node]] = {}
    uses: dict[int, list[Node]] = {}
    for node in program.nodes:
        if node.op is Op.SCAN:
            for parameter, source in zip(node.arg.parameters[1:], node.sources, strict=True):
                feeds.setdefault(parameter, []).append(source)
        elif node.op in (Op.GATHER, Op.SCATTER):
            indices = node.sources[1 if node.op is Op.GATHER else 2 :]
            for index, size in zip(indices, node.sources[0].shape, strict=False):
                uses.setdefault(dims.evaluate(size, sizes), []).append(index)

    def copied(node: Node) -> Sequence[Node]:
        if node.op in VIEWS or node.op in (Op.CAST, Op.CONTIGUOUS, Op.GATHER):
            return node.sources[:1]
        return node.sources[1:] if node.op is Op.SELECT else feeds.get(node, ())

    def computed(node: Node) -> Sequence[Node]:
        return node.sources if node.op is not Op.SORT and not copied(node) else copied(node)

    limits: dict[Node, int] = {}
    for size in sorted(uses, reverse=True):
        limits.update(dict.fromkeys(postorder(uses[size], copied), size))
    guessed = postorder(itertools.chain(*uses.values()), computed)
    return dict.fromkeys(guessed, 2) | limits


def _search(
    names: Sequence[Name], wanted: Mapping[str, int], conditions: Sequence[Dim]
) -> dict[str, int] | None:
    """Best first: mend the first broken condition by moving one size, until none is broken."""
    start = tuple(min(max(wanted.get(n.name, 1), n.low), n.bounds[1]) for n in names)
    frontier, seen = [((0.0, 0), start)], {start}
    for _ in range(_ATTEMPTS):
        if not frontier:
            break
        _, point = heapq.heappop(frontier)
        sizes = {name.name: size for name, size in zip(names, point, strict=True)}
        broken = next((c for c in conditions if not _holds(c, sizes)), None)
        if broken is None:
            return sizes
        for position, name in enumerate(names):
            for size in _mend(broken, name, sizes) if name in dims.names(broken) else ():
                moved = (*point[:position], size, *point[position + 1 :])
                if moved not in seen:
                    seen.add(moved)
                    pairs = zip(names, start, moved, strict=True)
                    change = sum(abs(b - a) / (a + 1) for n, a, b in pairs if n.name in wanted)
                    heapq.heappush(frontier, ((change, sum(moved)), moved))
    return None


def _mend(condition: Dim, name: Name, sizes: Mapping[str, int]) -> Iterator[int]:
    """The nearest values of `name`, above and below, at which `condition` holds."""

    def holds(size: int) -> bool:
        return _holds(condition, {**sizes, name.name: size})

    here = sizes[name.name]
    for outward in (range(here + 1, name.bounds[1] + 1), range(here - 1, name.low - 1, -1)):
        nearest = next(filter(holds, outward[:_NEARBY]), None)
        if nearest is not None:
            yield nearest
        elif outward and holds(outward[-1]):
            yield outward[bisect_left(outward, True, key=holds)]


def _holds(condition: Dim, sizes: Mapping[str, int]) -> bool:
    divisible = all(dims.evaluate(divisor, sizes) > 0 for divisor in dims.divisors(condition))
    return divisible and dims.evaluate(condition, sizes) >= 0
