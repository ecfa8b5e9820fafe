"""The made-up calls that compiled code is checked on.

Every plan runs small, awkward sizes and the sizes that it was tuned for. The plans of a paged step
all run one trial step, since the interpreter takes as long to read the weights as to use them.
"""

from collections.abc import Callable, Iterator, Sequence

from luminal.ir.program import Program
from luminal.ir.samples import sample_inputs, trial_step
from luminal_compiler.terms import Sizes
from luminal_compiler.trials import Tensors
from luminal_compiler.tuning.buckets import awkward_sizes


def sizes_by_plan(
    program: Program, tuned: Sequence[Sizes], affordable: Callable[[Sizes], bool]
) -> Iterator[tuple[int, Sizes]]:
    """A plan whose own sizes are not `affordable` runs the largest that are."""
    if program.paging is not None:
        yield from ((plan, {}) for plan in range(len(tuned)))
        return
    awkward: Sizes = awkward_sizes(program)
    largest = awkward
    for plan, own in enumerate(tuned):
        largest = own if affordable(own) else largest
        yield plan, awkward
        if largest != awkward:
            yield plan, largest


def calls(program: Program, sizes: Sizes, seed: int = 0, *, blank: bool = False) -> list[Tensors]:
    """With state but no pages there are two, and the second shows what the first left.

    With `blank`, integers are zeros, which even a graph that refuses made-up ids may take.
    """
    if program.paging is not None:
        return [trial_step(program, seed)]
    inputs = sample_inputs(program, sizes, seed)
    offsets = program.packing and program.packing.offsets.arg
    for name, x in inputs.items():
        if blank and x.dtype.kind in "iu" and name != offsets:
            x.fill(0)
    return [inputs] * (2 if program.states else 1)
