"""ONNX's operators in the tensor API, one module for each kind.

An operator that is not here is lowered through the function body that ONNX defines for it, if any.
"""

from luminal.importers.onnx.operators import (  # noqa: F401 (Importing one registers it.)
    activations,
    arithmetic,
    convolution,
    indexing,
    matrices,
    norms,
    reductions,
    shapes,
)
from luminal.importers.onnx.operators.registry import Body, find_lowering, why_not

__all__ = ["Body", "find_lowering", "why_not"]
