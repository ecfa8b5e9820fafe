"""What `torch.nn.functional` has, under the same names."""

from luminal.nn.activations import (
    celu,
    dropout,
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    logsigmoid,
    mish,
    prelu,
    relu6,
    selu,
    silu,
    softplus,
    softsign,
)
from luminal.nn.attention import scaled_dot_product_attention
from luminal.nn.linear import embedding, linear, one_hot
from luminal.nn.norms import (
    batch_norm,
    cosine_similarity,
    group_norm,
    instance_norm,
    layer_norm,
    normalize,
    rms_norm,
)
from luminal.tensor.tensor import Tensor

relu, sigmoid, tanh = Tensor.relu, Tensor.sigmoid, Tensor.tanh
softmax, log_softmax = Tensor.softmax, Tensor.log_softmax

__all__ = [
    "batch_norm",
    "celu",
    "cosine_similarity",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "glu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "mish",
    "normalize",
    "one_hot",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "tanh",
]
