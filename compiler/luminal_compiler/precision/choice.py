"""Choose a format for each contraction: the fastest that keeps the outputs within a stated error.

Contractions with weights of one shape share their format, so that repeated blocks stay one kernel.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from luminal.ir import caches, dims, signature
from luminal.ir.dtypes import DType
from luminal.ir.node import Node, toposort
from luminal.ir.program import Program
from luminal_compiler.precision.narrowing import (
    Contraction,
    float32_dots,
    in_bytes,
    in_tf32,
    residuals,
    takes_bytes,
    with_narrow_residuals,
)
from luminal_compiler.precision.yardsticks import yardstick_for
from luminal_compiler.reference import interpret
from luminal_compiler.rewriting.blocks import BlockProduct
from luminal_compiler.tiles import Words
from luminal_compiler.trials import Tensors

TF32 = "tf32"
"""It is in no graph: a back end may use it for any float32 dot, or for none."""

_TRIED_ALONE = 6
_BLOCKS, _CACHES, _RESIDUALS = "int8 by blocks", "float16 caches", "16-bit residuals"


def choose_formats(
    program: Program,
    words: Sequence[Words],
    samples: Sequence[Tensors],
    exact: Sequence[Tensors],
    *,
    tf32: bool = False,
    gpu: bool = False,
) -> tuple[Program, dict[str, int]]:
    """`words` go from the most accurate to the fastest. `exact` are the samples' true outputs."""
    sizes, yardstick = signature.bind(program, samples[0]), yardstick_for(program)
    kinds: dict[Node, Hashable] = {}
    only: dict[Hashable, str] = {_CACHES: _CACHES, TF32: TF32}  # Kinds that have but one format.
    work = Counter[Hashable]()
    dense = [x for x in words if x in yardstick.dense]
    for node in toposort(program.roots):
        if (blocks := BlockProduct.find(node)) and takes_bytes(blocks, words):
            kinds[node] = blocks.codes.shape
            only[blocks.codes.shape] = _BLOCKS
        elif dense and (found := Contraction.find(node)):
            kinds[node] = found.weight.base.shape, found.depth
        else:
            continue
        work[kinds[node]] += dims.evaluate(node.sources[0].size, sizes)
    if yardstick.narrows_caches:
        work[_CACHES] = work.total()
    if tf32 and float32_dots(program):
        work[TF32] = work.total()

    def rewritten(chosen: Mapping[Hashable, str]) -> Program:
        def narrowed(old: Node, node: Node) -> Node:
            format = chosen.get(kinds.get(old))
            if format == _BLOCKS and (blocks := BlockProduct.find(node)):
                return in_bytes(blocks, words)
            found = Contraction.find(node) if format else None
            return found.narrowed(Words(format)) if format and found else node

        narrow = program.rewritten(narrowed)
        narrow = with_narrow_residuals(narrow) if _RESIDUALS in chosen else narrow
        return caches.retyped(narrow, DType.FLOAT16) if _CACHES in chosen else narrow

    best, chosen = program, dict[Hashable, str]()

    def accept(change: Mapping[Hashable, str]) -> bool:
        nonlocal best, chosen
        if (wanted := {**chosen, **change}) != chosen:
            trial = rewritten(wanted)
            outputs = run_each(in_tf32(trial) if TF32 in wanted else trial, samples)
            if yardstick.error(outputs, exact) > yardstick.margin * yardstick.limit:
                return False
            best, chosen = trial, wanted
        return True

    for turn in range(len(dense) or 1):
        formats = {kind: only.get(kind) or dense[turn] for kind in work}
        if not accept(formats):
            for kind, _ in work.most_common(_TRIED_ALONE):
                accept({kind: formats[kind]})
    counts = Counter(str(chosen[kind]) for kind in kinds.values() if kind in chosen)
    # A GPU multiplies so fast that it waits for the memory between the products.
    if gpu and (stored_twice := len(residuals(best))) and accept({_RESIDUALS: _RESIDUALS}):
        counts[_RESIDUALS] = stored_twice
    counts[_CACHES] = len(program.states) if _CACHES in chosen else 0
    counts[TF32] = float32_dots(best) if TF32 in chosen else 0
    return best, dict(+counts)


def run_each(program: Program, samples: Sequence[Tensors]) -> list[Tensors | None]:
    return [run[0] if run else None for run in (interpret(program, [x]) for x in samples)]
