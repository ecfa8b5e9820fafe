"""Monte Carlo tree search over a space of schedules. Each level of the tree sets one knob."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from luminal_compiler.tuning.space import Choice

_EXPLORATION = 0.08  # In log time.


@dataclass
class _Node:
    visits: int = 0
    best: float = math.inf
    children: dict[int, _Node] = field(default_factory=dict)


def explore(
    options: Sequence[int],
    cost: Callable[[Choice], float],
    incumbent: Choice,
    playouts: int,
    rng: random.Random,
) -> dict[Choice, float]:
    """The schedules that the playouts reached, with their costs. `options` counts each knob's."""
    root, costs = _Node(), dict[Choice, float]()
    for _ in range(playouts):
        path, prefix = [root], list[int]()
        while len(prefix) < len(options) and path[-1].visits:
            option = _select(path[-1], options[len(prefix)], incumbent[len(prefix)], rng)
            prefix.append(option)
            path.append(path[-1].children.setdefault(option, _Node()))
        # The playout stays near the best schedule so far, turning about two more knobs.
        rest = list(zip(options, incumbent, strict=True))[len(prefix) :]
        turned = (rng.randrange(n) if rng.random() * len(rest) < 2 else kept for n, kept in rest)
        choice = (*prefix, *turned)
        if choice not in costs:
            costs[choice] = cost(choice)
        for node in path:
            node.visits, node.best = node.visits + 1, min(node.best, costs[choice])
    return costs


def _select(node: _Node, options: int, first: int, rng: random.Random) -> int:
    """Widen a node as its visits grow; otherwise take the child with the lowest bound."""
    untried = [option for option in range(options) if option not in node.children]
    if untried and len(node.children) ** 2 <= node.visits:
        return first if first in untried else rng.choice(untried)

    def bound(option: int) -> float:
        child = node.children[option]
        return child.best - _EXPLORATION * math.sqrt(math.log(node.visits) / child.visits)

    return min(node.children, key=bound)
