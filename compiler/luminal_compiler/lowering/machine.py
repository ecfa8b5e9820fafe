"""The little that lowering must know of a device. All the rest is its back end's to choose."""

from dataclasses import dataclass

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal_compiler.tiles import Words

SKEW = 8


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

    def pitch(self, length: Dim) -> Dim:
        """The room for a row of a local tile. A GPU's rows should start in different banks."""
        if not self.gpu:
            return dims.ceil_div(length, self.lanes) * self.lanes
        return length + SKEW if isinstance(length, int) and length % 32 == 0 else length


def gpu_machine(capability: int) -> Machine:
    """One tile is enough, since its reductions can be split among blocks."""
    half = Words.BF16 if capability >= 80 else Words.F16
    return Machine(16, (half, Words.INT7, Words.SIGNED), threads=1, gpu=True)
