"""Activation functions."""

import math

from luminal.errors import GraphError, ShapeError, UnsupportedError
from luminal.ir.marks import Mark
from luminal.ir.ops import Op
from luminal.nn.module import Module, Parameter
from luminal.tensor.arithmetic import extreme, where
from luminal.tensor.promotion import widened
from luminal.tensor.tensor import Tensor


def identity(x: Tensor) -> Tensor:
    return x


def dropout(x: Tensor, p: float = 0.5, training: bool = False) -> Tensor:
    """As in inference, where dropout does nothing."""
    if training and p:
        raise UnsupportedError("Dropout is random in training, and graphs are not; leave it off.")
    return x


def relu6(x: Tensor) -> Tensor:
    return hardtanh(x, 0, 6)


def hardtanh(x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    return extreme(Op.MIN, extreme(Op.MAX, x, min_val, Mark.LAST), max_val, Mark.LAST)


def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return where(x > 0, x, x * negative_slope)


def prelu(x: Tensor, weight: Tensor) -> Tensor:
    slopes = weight.reshape((-1,) + (1,) * (x.ndim - 2) if x.ndim > 1 else ())
    return where(x > 0, x, x * slopes)


@widened
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return x * 0.5 * (1 + (x * math.sqrt(0.5)).erf())
    if approximate == "tanh":
        return x * 0.5 * (1 + ((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)).tanh())
    raise GraphError(f"approximate is {approximate!r}; use 'none' or 'tanh'.")


@widened
def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


@widened
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return where(x * beta > threshold, x, (x * beta).exp().log1p() / beta)


@widened
def mish(x: Tensor) -> Tensor:
    return x * softplus(x).tanh()


@widened
def logsigmoid(x: Tensor) -> Tensor:
    return x.minimum(0) - (-x.abs()).exp().log1p()


@widened
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x > 0, x, x.expm1() * alpha)


@widened
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x > 0, x, (x / alpha).expm1() * alpha)


@widened
def selu(x: Tensor) -> Tensor:
    return elu(x, 1.6732632423543772) * 1.0507009873554805


@widened
def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


@widened
def hardsigmoid(x: Tensor) -> Tensor:
    return relu6(x + 3) / 6


@widened
def hardswish(x: Tensor) -> Tensor:
    return x * hardsigmoid(x)


@widened
def glu(x: Tensor, dim: int = -1) -> Tensor:
    if x.size(dim) % 2 == 1:
        raise ShapeError(f"glu halves axis {dim} of {list(x.shape)}, which must be even.")
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


class PReLU(Module):
    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.weight = Parameter(num_parameters, fill=init)

    def forward(self, x: Tensor) -> Tensor:
        return prelu(x, self.weight.like(x))
