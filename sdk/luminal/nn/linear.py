"""Dense layers and lookup tables."""

from luminal.errors import ShapeError
from luminal.ir.dims import Dim
from luminal.nn.module import Module, Parameter, optional
from luminal.tensor.contraction import contract, einsum
from luminal.tensor.gathering import read
from luminal.tensor.shapes import common_size
from luminal.tensor.tensor import Tensor


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 1:
        return linear(x, weight.unsqueeze(0), bias).squeeze(-1)
    if weight.ndim != 2 or not x.ndim or common_size(x.shape[-1], weight.shape[1]) is None:
        raise ShapeError(
            f"An input of {list(x.shape)} does not fit a weight of {list(weight.shape)}, "
            "which is (out_features, in_features)."
        )
    product = contract(x.unsqueeze(-2), weight)
    return product if bias is None else product + bias


def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = einsum("...i,oij,...j->...o", x1, weight, x2)
    return product if bias is None else product + bias


def embedding(ids: Tensor, weight: Tensor) -> Tensor:
    """Rows of `weight`. A negative id fails the call, as one that is too large does."""
    return read(weight, [0], [ids])


def one_hot(ids: Tensor, num_classes: Dim) -> Tensor:
    classes = ids.graph.arange(num_classes)
    return (embedding(ids, classes).unsqueeze(-1) == classes).long()


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        spread = max(in_features, 1) ** -0.5
        self.weight = Parameter(out_features, in_features, spread=spread)
        self.bias = Parameter(out_features, spread=spread) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.like(x), optional(self.bias, x))


class Embedding(Module):
    """The rows keep the dtype in which the table is stored. That of `padding_idx` is detached."""

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None
    ) -> None:
        self.weight = Parameter(num_embeddings, embedding_dim, spread=1.0)
        self.padding_idx = padding_idx

    def forward(self, ids: Tensor) -> Tensor:
        rows = embedding(ids, ids.wrap(self.weight.node))
        if self.padding_idx is None:
            return rows
        padding = ids.long() == self.padding_idx % self.weight.shape[0]
        return rows.detach().where(padding.unsqueeze(-1), rows)
