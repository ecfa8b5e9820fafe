"""Refuse at once a program whose smallest call is too large to verify."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from luminal.errors import CompileError
from luminal.inspection import costs
from luminal.ir import dims, work
from luminal.ir.ops import POINTWISE, REDUCTIONS, VIEWS, Op
from luminal.ir.program import Program
from luminal.ir.samples import fit_sizes
from luminal_executors import host

MOST_OPERATIONS = 10**14
MOST_STEPS = 10**7
MOST_CONSTANT_ELEMENTS, MORE_FOR_EACH_WEIGHT = 10**11, 10**4
"""For what depends on no input. Verifying would compute it all, at no smaller size."""

_NEVER_HELD = frozenset({*VIEWS, *POINTWISE, Op.FULL, Op.SCAN}) - {Op.CONTIGUOUS}


def check(program: Program) -> None:
    sizes = fit_sizes(program, {})
    if (steps := work.steps(program, sizes)) > MOST_STEPS:
        raise CompileError(
            f"The graph's loops compute {steps:,} nodes even in its smallest call, and the limit "
            f"is {MOST_STEPS:,}. Shorten them, or make their count a dynamic size."
        )
    operations = dims.evaluate(work.operations(program), sizes)
    if operations > MOST_OPERATIONS:
        raise CompileError(
            f"The graph's smallest call takes {operations:,} operations, and the limit is "
            f"{MOST_OPERATIONS:,}. Use smaller tensors, or make their sizes dynamic."
        )
    if program.paging is None:  # Caches take memory only as they fill.
        held = [*program.roots, *(node for node in program.nodes if node.op not in _NEVER_HELD)]
        memory = host.memory_bytes()
        for node in held:
            nbytes = dims.evaluate(node.size, sizes) * node.dtype.itemsize
            if nbytes > memory:
                raise CompileError(
                    f"The graph's tensor {node} takes {nbytes / 1e9:,.1f} GB even in its smallest "
                    f"call, and this machine has {memory / 1e9:,.1f} GB. Make it smaller."
                )
    _check_constant_work(program, sizes)


def _check_constant_work(program: Program, sizes: Mapping[str, int]) -> None:
    fixed = set(program.nodes) - set(costs.varying(program.roots))
    weights = sum(node.arg.data.size for node in fixed if node.op is Op.CONSTANT)
    reduced = (node.sources[0] for node in fixed if node.op in REDUCTIONS)
    elements = sum(dims.evaluate(node.size, sizes) for node in reduced)
    if elements > (most := MOST_CONSTANT_ELEMENTS + MORE_FOR_EACH_WEIGHT * weights):
        raise CompileError(
            f"The graph reduces {elements:,} elements that depend on no input, and the limit is "
            f"{most:,}. Compute the result once, and store it as a constant."
        )


@contextmanager
def within_memory() -> Iterator[None]:
    """For what `check` cannot foresee, such as the values that the interpreter holds."""
    try:
        yield
    except MemoryError as error:
        raise CompileError(
            f"Compiling ran out of memory ({error}). Use smaller tensors, or make their sizes "
            "dynamic."
        ) from None
