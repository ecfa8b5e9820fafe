"""MPNet's bias on attention (Song et al., 2020): a learned value per head and distance."""

import numpy as np

from luminal import nn
from luminal.ir.dtypes import Array
from luminal.tensor.tensor import Tensor

BUCKETS = 32
_EXACT = 8  # Nearer distances have a bucket each. Then buckets widen, two to each doubling.


class RelativeBias(nn.Module):
    def __init__(self, heads: int, longest: int) -> None:
        self.weight, self.longest = nn.Parameter(BUCKETS, heads), longest

    def forward(self, positions: Tensor) -> Tensor:
        """`(heads, tokens, tokens)`, of which only pairs within one sequence mean anything."""
        buckets = positions.graph.constant(_buckets(np.arange(1 - self.longest, self.longest)))
        by_distance = nn.functional.embedding(buckets, positions.wrap(self.weight.node).float())
        distances = positions - positions.unsqueeze(1) + (self.longest - 1)
        return nn.functional.embedding(distances, by_distance).permute(2, 0, 1)


def _buckets(distances: Array) -> Array:
    size = np.abs(distances)
    far = _EXACT + np.floor(np.log2(np.maximum(size / _EXACT, 1) ** 2)).astype(np.int64)
    one_way = np.where(size < _EXACT, size, np.minimum(far, BUCKETS // 2 - 1))
    return np.asarray(one_way + (distances > 0) * (BUCKETS // 2))
