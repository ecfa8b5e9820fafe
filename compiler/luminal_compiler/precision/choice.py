"""Choose a format for each contraction: the fastest that keeps the outputs within a stated error.

Contractions with weights of one shape share their format, so that repeated blocks stay one kernel.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from luminal.ir import dims, interpreter, primitives, signature
from luminal.ir.dims import Shape
from luminal.ir.dtypes import Array
from luminal.ir.node import Node, toposort
from luminal.ir.program import Program
from luminal_compiler.precision.narrowing import Contraction
from luminal_compiler.tiles import Words
from luminal_compiler.trials import Tensors

LIMIT = 0.02
"""The most that any output may be off on any sample: the norm of its error over its own norm."""

_TRIED_ALONE = 6


def choose_formats(
    program: Program, formats: Sequence[Words], samples: Sequence[Tensors], exact: Sequence[Tensors]
) -> tuple[Program, dict[str, int]]:
    """`formats` go from the most accurate to the fastest. `exact` are the samples' true outputs."""
    sizes = signature.bind(program, samples[0])
    kinds: dict[Node, Shape] = {}
    work = Counter[Shape]()
    for node in toposort(program.roots):
        if found := Contraction.find(node):
            kinds[node] = found.weight.base.shape
            work[kinds[node]] += dims.evaluate(node.sources[0].size, sizes)

    def rewritten(chosen: Mapping[Shape, Words]) -> Program:
        new: dict[Node, Node] = {}
        for node in toposort(program.roots):
            new[node] = primitives.with_sources(node, [new[source] for source in node.sources])
            if kinds.get(node) in chosen and (found := Contraction.find(new[node])):
                new[node] = found.narrowed(chosen[kinds[node]])
        outputs = {name: new[node] for name, node in program.outputs.items()}
        states = {name: replace(x, update=new[x.update]) for name, x in program.states.items()}
        return replace(program, outputs=outputs, states=states)

    def holds(chosen: Mapping[Shape, Words]) -> bool:
        trial = rewritten(chosen)
        # Compiled code rounds a little differently, and must keep the limit too.
        return error([interpreter.run(trial, inputs) for inputs in samples], exact) <= 0.9 * LIMIT

    chosen: dict[Shape, Words] = {}
    for words in formats if work else ():
        if holds(everywhere := dict.fromkeys(work, words)):
            chosen = everywhere
            continue
        for kind, _ in work.most_common(_TRIED_ALONE):
            if holds(chosen | {kind: words}):
                chosen[kind] = words
    counts = Counter(chosen[kind].value for kind in kinds.values() if kind in chosen)
    return rewritten(chosen) if chosen else program, dict(counts)


def error(actual: Sequence[Tensors], exact: Sequence[Tensors]) -> float:
    pairs = zip(actual, exact, strict=True)
    return max(
        (_error(ours[name], x) for ours, theirs in pairs for name, x in theirs.items()), default=0.0
    )


def _error(actual: Array, exact: Array) -> float:
    """For integers, such as labels, the share that differ."""
    if exact.dtype.kind in "biu":
        return np.count_nonzero(actual != exact) / max(exact.size, 1)
    finite = np.isfinite(exact)
    ours, theirs = (np.asarray(x[finite], np.float64) for x in (actual, exact))
    ratio = np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-30)
    return float(np.nan_to_num(ratio, nan=np.inf))
