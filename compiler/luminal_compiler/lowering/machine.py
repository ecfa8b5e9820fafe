"""The little that lowering must know of a device. All the rest is its back end's to choose."""

from dataclasses import dataclass

from luminal_compiler.tiles import Words


@dataclass(frozen=True)
class Machine:
    lanes: int
    words: tuple[Words, ...]
    """Its narrow dot products, the most accurate first."""
    threads: int
    """Stages are not fused into a kernel that would have fewer tiles than this."""
    gpu: bool = False
    """Whether a block of threads shares each tile. Its back end then copies the operands of dots
    itself, and wants weights with their depth innermost."""


def gpu_machine(capability: int) -> Machine:
    """One tile is enough, since its reductions can be split among blocks."""
    half = Words.BF16 if capability >= 80 else Words.F16
    return Machine(16, (half, Words.INT7, Words.SIGNED), threads=1, gpu=True)
