"""Sibling contractions, such as those for queries, keys and values, run as one launch.

Their weights stay apart, so each keeps its own epilogue and nothing is copied. Threads share the
tasks of all of them, and wait for each other once.
"""

from collections.abc import Iterable
from dataclasses import replace

from luminal_compiler.lowering.plan import Action, Launch, Place


def merge_siblings(actions: Iterable[Action]) -> list[Action]:
    merged: list[Action] = []
    for action in actions:
        last = merged[-1] if merged else None
        if isinstance(action, Launch) and isinstance(last, Launch) and _independent(last, action):
            merged[-1] = replace(
                last,
                places=(*last.places, *action.places),
                rules=(*action.rules, "siblings"),
                copies=last.copies + 1,
            )
        else:
            merged.append(action)
    return merged


def _independent(first: Launch, second: Launch) -> bool:
    if first.kernel != second.kernel or not any(step.is_dot for step in first.kernel.steps):
        return False
    return _written(first).isdisjoint(second.places)


def _written(launch: Launch) -> set[Place]:
    targets = {step.target.arg for step in launch.kernel.steps}
    memories = launch.kernel.arguments * launch.copies
    return {
        place for place, memory in zip(launch.places, memories, strict=True) if memory in targets
    }
