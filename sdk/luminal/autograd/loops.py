"""The derivative of a scan is a scan that takes the same steps, from the last to the first.

It keeps the carried values of every step, and computes the rest of a step again.
"""

import itertools
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from typing import TypeAlias

from luminal.autograd.movement import is_sparse
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.node import Loop, Node, postorder, toposort
from luminal.ir.ops import Op
from luminal.tensor.scanning import close_loop
from luminal.tensor.tensor import Tensor

Partials: TypeAlias = Callable[
    [Sequence[tuple[Node, Tensor]], Collection[Node]], Mapping[Node, Tensor]
]
"""From the gradients of some nodes, those of others, which are taken to be independent."""

_KEYS = itertools.count(-1, -1)  # A graph and a file number their parameters upward.


def invariants(
    scanned: Node, children: Callable[[Node], Sequence[Node]], wanted: Container[Node]
) -> list[Node]:
    """The values that every step reads alike, as they are spelled outside the loop."""
    changing = scanned.arg.parameters[: 1 + scanned.arg.carried]
    results, varying = _opened(scanned, changing), set(changing)
    for node in toposort(results):
        varying.update([] if varying.isdisjoint(node.sources) else [node])

    def inside(node: Node) -> bool:
        # Summed over the steps, the gradient of a broadcast would be as large as a product.
        return node in varying or (node.op is Op.EXPAND and node not in wanted)

    met = postorder(results, lambda node: children(node) if inside(node) else ())
    return [node for node in met if not inside(node)]


def reverse(
    scanned: Node, given: Mapping[int, Tensor], varied: Sequence[Node], partials: Partials
) -> Iterator[tuple[Node, Tensor]]:
    """The gradients of the initial values and of the invariants `varied`.

    `given` has those of the scan's results, by their numbers.
    """
    loop: Loop = scanned.arg
    wrap = next(iter(given.values())).wrap
    step = _parameter(p.full((), 0, DType.INT64))
    time = (loop.count - 1 - wrap(step)).node
    before = [p.gather(history, [time]) for history in _histories(scanned)]
    results = _opened(scanned, [time, *before])

    floats = [n for n in range(loop.carried) if results[n].dtype.is_float]
    arriving = [_parameter(results[n]) for n in floats]
    seeds = [(results[n], wrap(g)) for n, g in zip(floats, arriving, strict=True)]
    stacked = ((n, g.node) for n, g in given.items() if n >= loop.carried)
    seeds += [(results[n], wrap(p.gather(g, [time]))) for n, g in stacked]
    found = {x: g.node for x, g in partials(seeds, [*(before[n] for n in floats), *varied]).items()}

    # A step that reads a few rows leaves their gradients, and one scatter places those of all.
    sparse = [x for x in varied if x in found and is_sparse(found[x])]
    dense = [x for x in varied if x in found and x not in sparse]
    sums = [*map(_parameter, dense)]
    initial = [given[n].node if n in given else _zeros(results[n]) for n in floats]
    body = [
        *(found.get(before[n]) or _zeros(results[n]) for n in floats),
        *(p.elementwise(Op.ADD, total, found[x]) for total, x in zip(sums, dense, strict=True)),
        *(part for x in sparse for part in found[x].sources[1:]),
    ]
    parameters, initial = [step, *arriving, *sums], [*initial, *map(_zeros, dense)]
    ends = iter(close_loop(loop.count, parameters, initial, body, _KEYS))
    for x in (*(scanned.sources[n] for n in floats), *dense):
        yield x, wrap(next(ends))
    for x in sparse:
        updates, *indices = (next(ends) for _ in found[x].sources[1:])
        yield x, wrap(p.scatter(_zeros(x), updates, indices, Op.ADD))


def _histories(scanned: Node) -> list[Node]:
    """Each carried value as every step found it."""
    loop: Loop = scanned.arg
    count = loop.carried
    recording = p.with_results(scanned, [*loop.results[:count], *loop.parameters[1 : 1 + count]])
    return [p.result(recording, count + n) for n in range(count)]


def _opened(scanned: Node, changing: Sequence[Node]) -> list[Node]:
    """The body's results, from this step and these carried values, and the values around it."""
    loop: Loop = scanned.arg
    values = dict(zip(loop.parameters, (*changing, *scanned.sources[loop.carried :]), strict=True))
    return p.rewritten(loop.results, lambda old, node: values.get(old, node))


def _parameter(like: Node) -> Node:
    return p.parameter(next(_KEYS), like.shape, like.dtype)


def _zeros(like: Node) -> Node:
    return p.full(like.shape, 0, like.dtype)
