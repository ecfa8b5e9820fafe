"""The caches of a paged program. They start blank, so their size and dtype can still change."""

from collections.abc import Callable
from dataclasses import replace

from luminal.errors import GraphError
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.node import Node, toposort
from luminal.ir.ops import Op
from luminal.ir.program import Program, State


def capacity(program: Program) -> int:
    """In pages."""
    return len(next(iter(program.states.values())).initial)


def page_bytes(program: Program) -> int:
    """Of one page, in all caches together."""
    return sum(state.initial[0].nbytes for state in program.states.values())


def resized(program: Program, pages: int) -> Program:
    return _rebuilt(program, lambda old: p.input(old.arg, (pages, *old.shape[1:]), old.dtype))


def retyped(program: Program, dtype: DType) -> Program:
    """What is written is rounded to `dtype`, and what is read is cast back."""
    return _rebuilt(program, lambda old: p.input(old.arg, old.shape, dtype))


def _rebuilt(program: Program, change: Callable[[Node], Node]) -> Program:
    caches = {state.node: change(state.node) for state in program.states.values()}
    new = dict(caches)
    for node in toposort(program.roots):
        sources = [new[source] for source in node.sources]
        if node.op is Op.SCATTER and node.sources[0] in caches:
            cache, updates, *indices = sources
            caches[node] = p.scatter(cache, p.cast(updates, cache.dtype), indices, node.arg)
        if node in caches:
            new[node] = caches[node]
        elif node.op is Op.GATHER and node.sources[0] in caches:
            new[node] = p.cast(p.gather(sources[0], sources[1:]), node.dtype)
        elif caches.keys().isdisjoint(node.sources):
            new[node] = p.with_sources(node, sources)
        else:
            raise GraphError(f"A cache can only be scattered to and gathered from, not {node.op}.")
    return replace(
        program,
        outputs={name: new[node] for name, node in program.outputs.items()},
        states={k: State.blank(new[s.node], new[s.update]) for k, s in program.states.items()},
    )
