"""ONNX's operators in the tensor API, one module for each kind.

An operator that is not here is lowered through the function body that ONNX defines for it, if any.
"""

from luminal.importers.onnx.operators import (  # noqa: F401 (Importing one registers it.)
    activations,
    arithmetic,
    constants,
    control,
    convolution,
    indexing,
    matrices,
    norms,
    padding,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    signals,
)
from luminal.importers.onnx.operators.registry import Body, find_lowering, why_not

__all__ = ["Body", "find_lowering", "why_not"]
