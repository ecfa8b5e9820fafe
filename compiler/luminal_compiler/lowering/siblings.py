"""Sibling contractions, such as those for queries, keys and values, run as one launch.

Their weights stay apart, so each keeps its own epilogue and nothing is copied. Threads share the
tasks of all of them, and wait for each other once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from luminal_compiler.lowering.plan import Action, Launch, Place

_MOST_PASSED = 3


def merge_siblings(actions: Iterable[Action]) -> list[Action]:
    merged: list[Action] = []
    for action in actions:
        if isinstance(action, Launch) and (found := _sibling(merged, action)):
            place, first = found
            merged[place] = replace(
                first,
                places=(*first.places, *action.places),
                rules=(*action.rules, "siblings"),
                copies=first.copies + 1,
            )
        else:
            merged.append(action)
    return merged


def _sibling(earlier: Sequence[Action], launch: Launch) -> tuple[int, Launch] | None:
    """One that `launch` can move up to, past a few others that it has nothing to do with."""
    if not any(step.is_dot for step in launch.kernel.steps):
        return None
    for place in range(len(earlier))[: -_MOST_PASSED - 2 : -1]:
        other = earlier[place]
        if not isinstance(other, Launch) or not _independent(other, launch):
            return None
        if other.kernel == launch.kernel:
            return place, other
    return None


def _independent(first: Launch, second: Launch) -> bool:
    return _written(first).isdisjoint(second.places) and _written(second).isdisjoint(first.places)


def _written(launch: Launch) -> set[Place]:
    kernel = launch.kernel
    memories = kernel.arguments * launch.copies
    return {
        place
        for place, memory in zip(launch.places, memories, strict=True)
        if memory in kernel.written
    }
