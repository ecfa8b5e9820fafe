"""A graph as a reader thinks of it: steps, not primitives, and repeated blocks told once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, TypeAlias

from luminal.inspection import costs
from luminal.ir.node import Node, beneath, postorder, toposort
from luminal.ir.ops import POINTWISE, REDUCTIONS, VIEWS, Op
from luminal.ir.program import Program

Kind: TypeAlias = Literal["port", "contraction", "pointwise", "reduction", "other"]

_LONGEST_BLOCK = 400
_LEAST_FOLDED = 4


@dataclass(frozen=True)
class Step:
    kind: Kind
    label: str
    result: str
    weights: tuple[Node, ...]
    sources: tuple[int, ...]
    """The places of earlier steps."""
    flops: int


@dataclass(frozen=True)
class Repeat:
    """`count` copies of the `length` steps from `start`, alike but for their weights' values."""

    start: int
    length: int
    count: int

    @property
    def span(self) -> range:
        return range(self.start, self.start + self.length * self.count)


def steps(program: Program, sizes: Mapping[str, int]) -> list[Step]:
    """Views vanish, a product joins its sum, and a chain of pointwise operations is one step."""
    # Each layer has its own caches. Drawn as ports, they would keep the layers from being alike.
    states = {} if program.paging else program.states
    caches = {state.node for name, state in program.states.items() if name not in states}
    nodes = costs.varying((*program.inputs.values(), *program.roots))
    nodes = [node for node in nodes if node not in caches]
    varying = set(nodes)
    readers = Counter((*program.roots, *(s for node in nodes for s in set(node.sources))))

    def joined(node: Node) -> Iterator[Node]:
        if costs.is_contraction(node):
            yield node.sources[0]
        elif node.op in POINTWISE and node not in products:
            for source in node.sources:
                if source in varying and source.op in POINTWISE and readers[source] == 1:
                    yield source

    def reads(node: Node) -> list[Node]:
        outside = (s for member in members[node] for s in member.sources if s not in members[node])
        return [n for n in dict.fromkeys(map(beneath, outside)) if n in varying]

    products = {node.sources[0] for node in nodes if costs.is_contraction(node)}
    members = {node: postorder([node], joined) for node in nodes if node.op not in VIEWS}
    ends = map(beneath, (*program.inputs.values(), *program.roots))
    depth: dict[Node, int] = {}
    for node in postorder((node for node in ends if node in varying), reads):
        depth[node] = 1 + max((depth[source] for source in reads(node)), default=0)
    # By depth, what all layers share (a mask) comes before the first, and leaves it like the rest.
    place = {node: index for index, node in enumerate(sorted(depth, key=depth.__getitem__))}

    def step(node: Node) -> Step:
        fixed = (s for member in members[node] for s in member.sources if s not in varying)
        return Step(
            *_describe(node, members[node]),
            result="" if node.op is Op.SCAN else _type(node),
            weights=tuple(n for n in toposort(fixed) if n.op is Op.CONSTANT and n.size != 1),
            sources=tuple(place[source] for source in reads(node)),
            flops=sum(costs.flops(member, sizes) for member in members[node]),
        )

    def port(label: str, node: Node) -> Step:
        source = beneath(node)
        return Step("port", label, _type(node), (), (place[source],) if source in place else (), 0)

    return [
        *map(step, place),
        *(port(f"output {name}", node) for name, node in program.outputs.items()),
        *(port(f"next {name}", state.update) for name, state in states.items()),
    ]


def repeats(steps: Sequence[Step]) -> list[Repeat]:
    """The runs that fold away the most steps, in order. None overlaps another."""
    kinds: dict[object, int] = {}
    looks = [
        kinds.setdefault((s.label, s.result, len(s.sources), *map(_type, s.weights)), len(kinds))
        for s in steps
    ]

    def copies(first: int, length: int) -> bool:
        """The later step reads the same steps as the first, or their copies."""
        return looks[first] == looks[first + length] and all(
            later - earlier in (0, length)
            for earlier, later in zip(
                steps[first].sources, steps[first + length].sources, strict=True
            )
        )

    runs = []
    for length in range(1, min(len(steps) // 2, _LONGEST_BLOCK) + 1):
        start = 0
        for same, group in groupby(copies(i, length) for i in range(len(steps) - length)):
            size = sum(1 for _ in group)
            if same and size // length * length >= _LEAST_FOLDED:
                # What does not fill a copy is left before the run, so that blocks end together.
                runs.append(Repeat(start + size % length, length, size // length + 1))
            start += size
    chosen: list[Repeat] = []
    taken: set[int] = set()
    for run in sorted(runs, key=lambda run: run.length - len(run.span)):
        if taken.isdisjoint(run.span):
            chosen.append(run)
            taken.update(run.span)
    return sorted(chosen, key=lambda run: run.start)


def fold(steps: Sequence[Step]) -> tuple[list[Step], list[Repeat]]:
    """The steps with one copy of each repeat, and where those copies now are."""
    found = repeats(steps)
    original = {i: r.start + (i - r.start) % r.length for r in found for i in r.span}
    kept = [i for i in range(len(steps)) if original.get(i, i) == i]
    place = {index: new for new, index in enumerate(kept)}
    shown = [
        replace(steps[i], sources=tuple(place[original.get(s, s)] for s in steps[i].sources))
        for i in kept
    ]
    return shown, [replace(repeat, start=place[repeat.start]) for repeat in found]


def _describe(node: Node, members: Sequence[Node]) -> tuple[Kind, str]:
    if node.op is Op.INPUT:
        return "port", f"input {node.arg}"
    if costs.is_contraction(node):
        views = {view.op for view in postorder(members[0].sources, _under_view)}
        if views.isdisjoint({Op.WINDOW, Op.EXPAND}):
            return "reduction", "sum of products"
        return "contraction", "convolution" if Op.WINDOW in views else "matmul"
    if node.op is Op.SCAN:
        return "other", f"scan of {node.arg.count} steps"
    label = ", ".join(dict.fromkeys(member.op.replace("_", " ") for member in members))
    if node.op in POINTWISE:
        return "pointwise", label
    return "reduction" if node.op in REDUCTIONS else "other", label


def _under_view(node: Node) -> tuple[Node, ...]:
    return node.sources[:1] if node.op in VIEWS else ()


def _type(node: Node) -> str:
    return f"{node.dtype}[{', '.join(map(str, node.shape))}]"
