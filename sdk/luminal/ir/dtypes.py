"""Element types."""

from __future__ import annotations

import math
from enum import StrEnum
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from luminal.errors import DTypeError

Array: TypeAlias = NDArray[Any]
Scalar: TypeAlias = bool | int | float
Kind: TypeAlias = Literal["bool", "int", "uint", "float"]


class DType(StrEnum):
    """Members equal their NumPy names, so `tensor.dtype == "float32"` works."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @classmethod
    def of(cls, value: Any) -> DType:
        """The dtype that a name, a NumPy dtype or a NumPy scalar type stands for."""
        try:
            return cls(value if isinstance(value, str) else np.dtype(value).name)
        except (TypeError, ValueError):
            raise DTypeError(f"Unknown dtype {value!r}; use one of {', '.join(cls)}.") from None

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(ml_dtypes.bfloat16 if self is DType.BFLOAT16 else self.value)

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def kind(self) -> Kind:
        if self is DType.BOOL:
            return "bool"
        if "float" in self.value:
            return "float"
        return "uint" if self.value.startswith("u") else "int"

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def wide(self) -> DType:
        """What a computation of several steps on this dtype runs in."""
        return DType.FLOAT32 if self in (DType.FLOAT16, DType.BFLOAT16) else self

    @property
    def finite_range(self) -> tuple[Scalar, Scalar]:
        """The lowest and the highest finite value."""
        if self.is_float:
            highest = float(ml_dtypes.finfo(self.numpy).max)  # type: ignore[no-untyped-call]
            return -highest, highest
        if self.is_integer:
            return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)
        return False, True

    @property
    def lowest(self) -> Scalar:
        """The value below all others, which is the maximum of nothing."""
        return -math.inf if self.is_float else self.finite_range[0]

    def scalar(self, value: Scalar) -> Scalar:
        """`value` as this dtype holds it: floats are rounded and integers wrap."""
        if self.is_float:
            with np.errstate(over="ignore"):
                return float(np.float64(value).astype(self.numpy))
        if self is DType.BOOL:
            return bool(value)
        if isinstance(value, float) and not math.isfinite(value):
            raise DTypeError(f"{self} cannot hold {value}; use a floating-point dtype.")
        low = int(self.finite_range[0])
        return (int(value) - low) % (1 << 8 * self.itemsize) + low
