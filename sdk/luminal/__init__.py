"""Luminal Cloud: build or load a graph, compile it, deploy it.

Each name is imported when it is first used, so that the command line starts fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from luminal.errors import (
    CompileError,
    DeviceError,
    DTypeError,
    FormatError,
    GraphError,
    InputError,
    LuminalError,
    ShapeError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from luminal import nn, optim
    from luminal.autograd import grad
    from luminal.client import AsyncClient, Client
    from luminal.compiled import compile
    from luminal.graph import Graph
    from luminal.importers.onnx import from_onnx
    from luminal.importers.pytorch import from_torch
    from luminal.ir.dims import dim
    from luminal.ir.dtypes import DType
    from luminal.sources import load
    from luminal.tensor.arithmetic import maximum, minimum, where
    from luminal.tensor.contraction import einsum, matmul
    from luminal.tensor.joining import cat, stack
    from luminal.tensor.ordering import searchsorted
    from luminal.tensor.tensor import Tensor

__all__ = [
    "AsyncClient",
    "Client",
    "CompileError",
    "DType",
    "DTypeError",
    "DeviceError",
    "FormatError",
    "Graph",
    "GraphError",
    "InputError",
    "LuminalError",
    "ShapeError",
    "Tensor",
    "UnsupportedError",
    "cat",
    "compile",
    "dim",
    "einsum",
    "from_onnx",
    "from_torch",
    "grad",
    "load",
    "matmul",
    "maximum",
    "minimum",
    "nn",
    "optim",
    "searchsorted",
    "stack",
    "where",
]

_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "DType": "ir.dtypes",
    "Graph": "graph",
    "Tensor": "tensor.tensor",
    "cat": "tensor.joining",
    "compile": "compiled",
    "dim": "ir.dims",
    "einsum": "tensor.contraction",
    "from_onnx": "importers.onnx",
    "from_torch": "importers.pytorch",
    "grad": "autograd",
    "load": "sources",
    "matmul": "tensor.contraction",
    "maximum": "tensor.arithmetic",
    "minimum": "tensor.arithmetic",
    "searchsorted": "tensor.ordering",
    "stack": "tensor.joining",
    "where": "tensor.arithmetic",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Otherwise a type checker would accept any name.

    def __getattr__(name: str) -> object:
        if name in ("nn", "optim"):
            return import_module(f"luminal.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'luminal' has no attribute {name!r}")
        return getattr(import_module(f"luminal.{_HOMES[name]}"), name)
