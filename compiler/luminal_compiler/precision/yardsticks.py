"""What narrow arithmetic may cost a program, and how that is measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from luminal.ir.program import Program
from luminal_compiler.tiles import Words
from luminal_compiler.trials import Tensors
from luminal_executors import distances


@dataclass(frozen=True)
class Yardstick:
    name: str
    measure: Literal["of_norm", "divergence"]
    """A function of `distances`."""
    limit: float
    margin: float
    """The share of it for the interpreter, since compiled code rounds a little differently."""
    dense: tuple[Words, ...]
    """The formats that a float weight may take."""
    narrows_caches: bool = False
    suffices: bool = False
    """Whether it is the better check of narrowed code, and so the only one."""

    def error(self, actual: Sequence[Tensors | None], exact: Sequence[Tensors]) -> float:
        """The worst of any output on any sample."""
        distance, pairs = getattr(distances, self.measure), zip(actual, exact, strict=True)
        found = [distance(a[k], x) if a else math.inf for a, b in pairs for k, x in b.items()]
        return max((math.inf if math.isnan(x) else x for x in found), default=0.0)


_HALVES = (Words.BF16, Words.F16)

TENSORS = Yardstick("relative error", "of_norm", 0.02, 0.9, (*_HALVES, Words.INT16, Words.INT8))

# Integers would be a second copy of a language model's weights, which export can quantise. And
# layer after layer of rounding to bytes magnifies any reordering, until the narrowed graph's own
# results are no nearer to the compiled code's than the exact ones are.
LOGITS = Yardstick(
    "KL divergence", "divergence", 0.1, 0.6, _HALVES, narrows_caches=True, suffices=True
)


def yardstick_for(program: Program) -> Yardstick:
    return LOGITS if program.paging else TENSORS
