"""Refuse at once a program whose smallest call is too large to verify."""

from collections.abc import Iterator
from contextlib import contextmanager

from luminal.errors import CompileError
from luminal.ir import dims, work
from luminal.ir.ops import POINTWISE, VIEWS, Op
from luminal.ir.program import Program
from luminal.ir.samples import fit_sizes
from luminal_executors import host

MOST_OPERATIONS = 10**14
MOST_STEPS = 10**7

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
