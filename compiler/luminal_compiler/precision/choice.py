"""Choose a format for each contraction: the fastest that keeps the outputs within a stated error.

Contractions with weights of one shape share their format, so that repeated blocks stay one kernel.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from luminal.ir import caches, dims, signature
from luminal.ir.dtypes import DType
from luminal.ir.node import Node, toposort
from luminal.ir.program import Program
from luminal_compiler import distances
from luminal_compiler.precision.narrowing import Contraction, in_bytes
from luminal_compiler.reference import interpret
from luminal_compiler.rewriting.blocks import BlockProduct
from luminal_compiler.tiles import Words
from luminal_compiler.trials import Tensors

LIMIT, DIVERGENCE_LIMIT = 0.02, 0.1
"""The most that `error` may be: by norm, and in nats."""

_TRIED_ALONE = 6
_DENSE = (Words.BF16, Words.INT16, Words.INT8)
_BLOCKS, _CACHES = "int8 by blocks", "float16 caches"


def choose_formats(
    program: Program, words: Sequence[Words], samples: Sequence[Tensors], exact: Sequence[Tensors]
) -> tuple[Program, dict[str, int]]:
    """`words` go from the most accurate to the fastest. `exact` are the samples' true outputs."""
    sizes = signature.bind(program, samples[0])
    kinds: dict[Node, Hashable] = {}
    only: dict[Hashable, str] = {_CACHES: _CACHES}  # For the kinds that have but one format.
    work = Counter[Hashable]()
    # Integers would be a second copy of a language model's weights, which export can quantise.
    dense = [x for x in words if x in (_DENSE[:1] if program.paging else _DENSE)]
    for node in toposort(program.roots):
        if (blocks := BlockProduct.find(node)) and in_bytes(blocks, words):
            kinds[node] = blocks.codes.shape
            only[blocks.codes.shape] = _BLOCKS
        elif dense and (found := Contraction.find(node)):
            kinds[node] = found.weight.base.shape, found.depth
        else:
            continue
        work[kinds[node]] += dims.evaluate(node.sources[0].size, sizes)
    if program.paging is not None:
        work[_CACHES] = work.total()

    def rewritten(chosen: Mapping[Hashable, str]) -> Program:
        def narrowed(old: Node, node: Node) -> Node:
            format = chosen.get(kinds.get(old))
            if format == _BLOCKS and (blocks := BlockProduct.find(node)):
                return in_bytes(blocks, words) or node
            found = Contraction.find(node) if format else None
            return found.narrowed(Words(format)) if format and found else node

        narrow = program.rewritten(narrowed)
        return caches.retyped(narrow, DType.FLOAT16) if _CACHES in chosen else narrow

    # Compiled code rounds a little differently, and must keep the limit too.
    margin = 0.6 if program.paging else 0.9
    best, chosen = program, dict[Hashable, str]()

    def accept(change: Mapping[Hashable, str]) -> bool:
        nonlocal best, chosen
        if (wanted := {**chosen, **change}) != chosen:
            trial = rewritten(wanted)
            if error(program, run_each(trial, samples), exact) > margin * limit(program):
                return False
            best, chosen = trial, wanted
        return True

    for turn in range(len(dense) or 1):
        formats = {kind: only.get(kind) or dense[turn] for kind in work}
        if not accept(formats):
            for kind, _ in work.most_common(_TRIED_ALONE):
                accept({kind: formats[kind]})
    counts = Counter(str(chosen[kind]) for kind in kinds.values() if kind in chosen)
    counts.update({_CACHES: len(program.states)} if _CACHES in chosen else {})
    return best, dict(counts)


def run_each(program: Program, samples: Sequence[Tensors]) -> list[Tensors | None]:
    return [run[0] if run else None for run in (interpret(program, [x]) for x in samples)]


def limit(program: Program) -> float:
    return DIVERGENCE_LIMIT if program.paging else LIMIT


def error(program: Program, actual: Sequence[Tensors | None], exact: Sequence[Tensors]) -> float:
    """The worst of any output on any sample: by norm, or for a step's logits by divergence."""
    measure = distances.divergence if program.paging else distances.of_norm
    pairs = zip(actual, exact, strict=True)
    found = [measure(a[k], x) if a else math.inf for a, theirs in pairs for k, x in theirs.items()]
    return max((math.inf if math.isnan(x) else x for x in found), default=0.0)
