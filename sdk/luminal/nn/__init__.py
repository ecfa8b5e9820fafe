"""Layers, named and shaped as in `torch.nn`."""

from luminal.nn import functional
from luminal.nn.activations import PReLU, identity
from luminal.nn.attention import MultiheadAttention
from luminal.nn.bags import EmbeddingBag
from luminal.nn.convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from luminal.nn.linear import Embedding, Linear
from luminal.nn.module import Buffer, Module, ModuleList, Parameter, Sequential, as_layer
from luminal.nn.norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from luminal.nn.padding import padding_layers
from luminal.nn.paged import PagedStep
from luminal.nn.quantized import Quantized
from luminal.nn.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from luminal.nn.transformer import TransformerEncoder, TransformerEncoderLayer
from luminal.tensor.tensor import Tensor

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Buffer",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Embedding",
    "EmbeddingBag",
    "GRUCell",
    "GroupNorm",
    "LSTMCell",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleList",
    "MultiheadAttention",
    "PReLU",
    "PagedStep",
    "Parameter",
    "Quantized",
    "RMSNorm",
    "RNNCell",
    "Sequential",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "functional",
]

BatchNorm1d = BatchNorm2d = BatchNorm3d = BatchNorm
InstanceNorm1d = InstanceNorm2d = InstanceNorm3d = InstanceNorm

Identity = as_layer(identity)
Flatten = as_layer(lambda x, start_dim=1, end_dim=-1: x.flatten(start_dim, end_dim))
Unflatten = as_layer(Tensor.unflatten)
Dropout = Dropout1d = Dropout2d = Dropout3d = as_layer(functional.dropout)
ReLU = as_layer(functional.relu)
ReLU6 = as_layer(functional.relu6)
LeakyReLU = as_layer(functional.leaky_relu)
GELU = as_layer(functional.gelu)
SiLU = as_layer(functional.silu)
Mish = as_layer(functional.mish)
ELU = as_layer(functional.elu)
CELU = as_layer(functional.celu)
SELU = as_layer(functional.selu)
GLU = as_layer(functional.glu)
Sigmoid = as_layer(functional.sigmoid)
LogSigmoid = as_layer(functional.logsigmoid)
Tanh = as_layer(functional.tanh)
Hardsigmoid = as_layer(functional.hardsigmoid)
Hardswish = as_layer(functional.hardswish)
Hardtanh = as_layer(functional.hardtanh)
Softplus = as_layer(functional.softplus)
Softsign = as_layer(functional.softsign)
Softmax = as_layer(functional.softmax)
LogSoftmax = as_layer(functional.log_softmax)
Fold = as_layer(functional.fold)
Unfold = as_layer(functional.unfold)
Upsample = as_layer(functional.interpolate)
PixelShuffle = as_layer(functional.pixel_shuffle)
PixelUnshuffle = as_layer(functional.pixel_unshuffle)
MaxPool1d = as_layer(functional.max_pool1d)
MaxPool2d = as_layer(functional.max_pool2d)
MaxPool3d = as_layer(functional.max_pool3d)
AvgPool1d = as_layer(functional.avg_pool1d)
AvgPool2d = as_layer(functional.avg_pool2d)
AvgPool3d = as_layer(functional.avg_pool3d)
AdaptiveMaxPool1d = as_layer(functional.adaptive_max_pool1d)
AdaptiveMaxPool2d = as_layer(functional.adaptive_max_pool2d)
AdaptiveMaxPool3d = as_layer(functional.adaptive_max_pool3d)
AdaptiveAvgPool1d = as_layer(functional.adaptive_avg_pool1d)
AdaptiveAvgPool2d = as_layer(functional.adaptive_avg_pool2d)
AdaptiveAvgPool3d = as_layer(functional.adaptive_avg_pool3d)
ZeroPad1d, ZeroPad2d, ZeroPad3d = padding_layers("constant")
ReflectionPad1d, ReflectionPad2d, ReflectionPad3d = padding_layers("reflect")
ReplicationPad1d, ReplicationPad2d, ReplicationPad3d = padding_layers("replicate")
