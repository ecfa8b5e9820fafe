"""How far an output is from what it should be.

For integers, such as labels, it is the share that differ. Where the reference is not finite,
nothing counts: reordering may give another such value, or none.
"""

from collections.abc import Callable
from typing import SupportsFloat

import numpy as np

from luminal_executors.signature import Array

_TINY = 1e-30


def of_range(actual: Array, expected: Array) -> float:
    """The largest error, as a share of the largest magnitude."""
    return _relative(actual, expected, lambda x: np.abs(x).max(initial=0))


def of_norm(actual: Array, expected: Array) -> float:
    """The norm of the error, as a share of the output's own."""
    return _relative(actual, expected, np.linalg.norm)


def divergence(actual: Array, expected: Array) -> float:
    """For rows of logits, the mean Kullback-Leibler divergence, in nats."""
    with np.errstate(all="ignore"):
        ours, theirs = (
            x - np.logaddexp.reduce(x.astype(np.float64), -1, keepdims=True)
            for x in (actual, expected)
        )
        terms = np.where(np.isfinite(theirs), np.exp(theirs) * (theirs - ours), 0)
    return float(terms.sum()) / max(terms.size // max(terms.shape[-1], 1), 1)


def _relative(actual: Array, expected: Array, size: Callable[[Array], SupportsFloat]) -> float:
    if expected.dtype.kind in "biu":
        return np.count_nonzero(actual != expected) / max(expected.size, 1)
    with np.errstate(all="ignore"):
        finite = np.isfinite(expected)
        ours, theirs = (np.asarray(x[finite], np.float64) for x in (actual, expected))
        return float(size(ours - theirs)) / max(float(size(theirs)), _TINY)
