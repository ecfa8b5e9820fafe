"""Activations. ONNX's own bodies for these overflow, or lose digits, where `nn`'s do not."""

import math

from luminal.importers.onnx.matching import fitted
from luminal.importers.onnx.operators.arithmetic import log
from luminal.importers.onnx.operators.registry import lowers
from luminal.nn import functional as F
from luminal.tensor.arithmetic import where
from luminal.tensor.joining import positions
from luminal.tensor.promotion import widened
from luminal.tensor.reductions import peak
from luminal.tensor.shapes import axis_of
from luminal.tensor.tensor import Tensor

lowers("Celu")(F.celu)
lowers("Elu")(F.elu)
lowers("Gelu")(F.gelu)
lowers("HardSwish")(F.hardswish)
lowers("Mish")(F.mish)
lowers("Relu")(F.relu)
lowers("Sigmoid")(F.sigmoid)
lowers("Softsign")(F.softsign)


@lowers("Softplus")
def softplus(x: Tensor) -> Tensor:
    # Beyond this threshold, adding 1 to exp(x) changes nothing even in float64.
    return F.softplus(x, threshold=-math.log(2.0**-54))


@lowers("LeakyRelu")
def leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@lowers("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, x * fitted(slope, x.shape), x)


@lowers("Selu")
@widened
def selu(x: Tensor, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return F.elu(x, alpha) * gamma


@lowers("HardSigmoid")
@widened
def hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@lowers("ThresholdedRelu")
def thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@lowers("Softmax", since=13)
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return x.softmax(axis)


@lowers("LogSoftmax", since=13)
@widened
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    shifted = x - peak(x, axis)
    return shifted - log(shifted.exp().sum(axis, keepdim=True))


@lowers("Hardmax", since=13)
def hardmax(x: Tensor, axis: int = -1) -> Tensor:
    return (positions(x, axis_of(x.shape, axis)) == x.argmax(axis, keepdim=True)).to(x.dtype)


# Before opset 13, these three work on all the axes from `axis` on as if they were one.


@lowers("Softmax")
def merged_softmax(x: Tensor, axis: int = 1) -> Tensor:
    return softmax(x.flatten(axis)).reshape(x.shape)


@lowers("LogSoftmax")
def merged_log_softmax(x: Tensor, axis: int = 1) -> Tensor:
    return log_softmax(x.flatten(axis)).reshape(x.shape)


@lowers("Hardmax")
def merged_hardmax(x: Tensor, axis: int = 1) -> Tensor:
    return hardmax(x.flatten(axis)).reshape(x.shape)
