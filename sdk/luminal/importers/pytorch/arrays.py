"""Between PyTorch's tensors and NumPy's arrays, sharing their memory."""

import numpy as np
import torch

from luminal.errors import UnsupportedError
from luminal.ir.dtypes import Array, DType

_DTYPES = {getattr(torch, dtype.value): dtype for dtype in DType}


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"Luminal has no dtype {dtype}.")
    return _DTYPES[dtype]


def to_array(tensor: torch.Tensor) -> Array:
    if tensor.layout is not torch.strided or tensor.is_meta or not _is_plain(tensor):
        raise UnsupportedError("A tensor is sparse, quantised or without data; use a dense one.")
    tensor, dtype = tensor.detach().cpu().contiguous(), dtype_of(tensor.dtype)
    words = tensor.view(torch.int16) if dtype is DType.BFLOAT16 else tensor
    return words.numpy().view(dtype.numpy)


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype == DType.BFLOAT16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _is_plain(tensor: torch.Tensor) -> bool:
    """A subclass that intercepts operators, as quantised weights do, is not the data it holds."""
    return not hasattr(tensor, "__tensor_flatten__")
