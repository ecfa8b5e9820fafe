"""Bags of embeddings: one vector for each group of ids."""

from luminal.errors import GraphError, ShapeError
from luminal.ir.ops import Op
from luminal.nn.linear import embedding
from luminal.nn.module import Module, Parameter
from luminal.tensor.gathering import write
from luminal.tensor.ordering import searchsorted
from luminal.tensor.reductions import reduce
from luminal.tensor.tensor import Tensor


def embedding_bag(
    ids: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """A bag is a row of `ids`, or starts at an offset into flat `ids`. An empty one gives zeros."""
    if mode not in ("sum", "mean", "max"):
        raise GraphError(f"mode is {mode!r}; use 'sum', 'mean' or 'max'.")
    if ids.ndim != (2 if offsets is None else 1):
        raise ShapeError(f"Ids of {list(ids.shape)} need two axes, or one axis and offsets.")
    rows = embedding(ids, weight)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.unsqueeze(-1)
    neutral = rows.dtype.lowest if mode == "max" else 0
    counted = ids.graph.ones((*ids.shape, 1), "int64")
    if padding_idx is not None:
        skipped = (ids == padding_idx % weight.shape[0]).unsqueeze(-1)
        rows, counted = rows.masked_fill(skipped, neutral), counted.masked_fill(skipped, 0)

    def pooled(x: Tensor, greatest: bool) -> Tensor:
        if offsets is None:
            return reduce(Op.MAX_REDUCE if greatest else Op.SUM_REDUCE, x, 1)
        bag = searchsorted(offsets, x.graph.arange(ids.shape[0]), right=True) - 1
        empty = x.new_full((offsets.shape[0], x.shape[1]), neutral if greatest else 0)
        bags = write(empty, [0], [bag], x, Op.MAX if greatest else Op.ADD)
        return bags[:-1] if include_last_offset else bags

    bags, counts = pooled(rows, mode == "max"), pooled(counted, False)
    return bags / counts.maximum(1) if mode == "mean" else bags.masked_fill(counts == 0, 0)


class EmbeddingBag(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        padding_idx: int | None = None,
    ) -> None:
        self.mode, self.padding_idx = mode, padding_idx
        self.weight = Parameter(num_embeddings, embedding_dim, spread=1.0)

    def forward(self, ids: Tensor, offsets: Tensor | None = None) -> Tensor:
        weight = ids.wrap(self.weight.node)
        return embedding_bag(ids, weight, offsets, mode=self.mode, padding_idx=self.padding_idx)
