"""Losses. `reduction` is "mean", "sum" or "none"."""

from luminal.errors import GraphError, ShapeError
from luminal.nn.activations import logsigmoid
from luminal.tensor.arithmetic import where
from luminal.tensor.shapes import resized
from luminal.tensor.tensor import Tensor


def mse_loss(x: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return _reduced((x - _alike(target, x)).square(), reduction)


def l1_loss(x: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return _reduced((x - _alike(target, x)).abs(), reduction)


def binary_cross_entropy_with_logits(
    x: Tensor, target: Tensor, *, reduction: str = "mean"
) -> Tensor:
    return _reduced((1 - _alike(target, x).to(x.dtype)) * x - logsigmoid(x), reduction)


def nll_loss(
    x: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`x` has its classes along its second axis, or along its only one."""
    axis = _classes(x)
    if target.shape != resized(x.shape, axis) or not target.dtype.is_integer:
        raise ShapeError(
            f"Scores of {list(x.shape)} need integer classes of {list(resized(x.shape, axis))}, "
            f"not {target.dtype}{list(target.shape)}."
        )
    counted = target.long() != ignore_index
    picked = x.gather(axis, where(counted, target, 0).unsqueeze(axis)).squeeze(axis)
    losses = where(counted, -picked, 0)
    return losses.sum() / counted.sum() if reduction == "mean" else _reduced(losses, reduction)


def cross_entropy(
    x: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`target` holds classes, or else probabilities in the shape of `x`."""
    logs = x.log_softmax(_classes(x))
    if target.dtype.is_float:
        return _reduced(-(logs * _alike(target, x)).sum(_classes(x)), reduction)
    return nll_loss(logs, target, ignore_index=ignore_index, reduction=reduction)


def _classes(x: Tensor) -> int:
    return int(x.ndim > 1)


def _alike(target: Tensor, x: Tensor) -> Tensor:
    """A target that broadcasts is almost always a mistake, and would train without a word."""
    if target.shape != x.shape:
        raise ShapeError(f"A target of {list(target.shape)} must have the shape {list(x.shape)}.")
    return target


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise GraphError(f"reduction is {reduction!r}; use 'mean', 'sum' or 'none'.")
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses
