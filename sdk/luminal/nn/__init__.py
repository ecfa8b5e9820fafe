"""Layers for inference, named and shaped as in `torch.nn`."""

from luminal.nn import functional
from luminal.nn.linear import Embedding, Linear
from luminal.nn.module import Module, ModuleList, Parameter, Sequential
from luminal.nn.norms import LayerNorm

__all__ = [
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleList",
    "Parameter",
    "Sequential",
    "functional",
]
