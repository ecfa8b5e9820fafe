"""The frequencies of rotary embeddings, with each way of stretching them to a longer context."""

import math
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, model_validator

from luminal.errors import FormatError
from luminal.ir.dtypes import Array

_Moderate: TypeAlias = Annotated[float, Field(ge=1e-9, le=1e9)]

_NEEDS = {
    "linear": ["factor"],
    "llama3": ["factor", "low_freq_factor", "high_freq_factor"],
    "longrope": ["short_factor"],
}


class Rope(BaseModel, extra="forbid", allow_inf_nan=False):
    """`rope_parameters`, as transformers 5 writes them."""

    rope_type: Literal["default", "linear", "dynamic", "llama3", "yarn", "longrope"] = "default"
    rope_theta: float = Field(default=10_000.0, gt=1)
    partial_rotary_factor: float = Field(default=1.0, gt=0, le=1)
    factor: _Moderate | None = None
    original_max_position_embeddings: int | None = Field(default=None, gt=1, le=2**40)
    attention_factor: PositiveFloat | None = None
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    beta_fast: _Moderate = 32.0
    beta_slow: _Moderate = 1.0
    mscale: float = Field(default=0.0, ge=0)
    mscale_all_dim: float = Field(default=0.0, ge=0)
    truncate: bool = True
    short_factor: list[PositiveFloat] = []
    long_factor: list[PositiveFloat] = []
    finetuned: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for key in _NEEDS.get(self.rope_type, ()):
            if key not in self.model_fields_set:
                raise ValueError(f"{self.rope_type} scaling needs {key}")
        return self

    def context(self, positions: int) -> int:
        """How far the frequencies hold, in a model that says it has so many `positions`.

        Past that, `longrope` and `dynamic` change them for all earlier tokens too, which no cache
        can follow.
        """
        if self.rope_type == "longrope":
            return min(positions, self._trained(positions))
        if self.rope_type == "yarn":
            return max(positions, int(self._trained(positions) * self._stretch(positions)))
        return positions

    def frequencies(self, head_width: int, positions: int) -> Array:
        """One for each pair of channels that turns. They round as in transformers, to float32."""
        width = int(head_width * self.partial_rotary_factor)
        if width % 2 or head_width % 2 or not width:
            raise FormatError(
                f"A rotary embedding turns pairs, not {width} of {head_width} channels."
            )
        with np.errstate(all="ignore"):
            found = self._frequencies(width, positions)
        if not np.isfinite(found).all():
            raise FormatError("The rotary settings give frequencies that float32 cannot hold.")
        return found

    def _frequencies(self, width: int, positions: int) -> Array:
        exponents = np.arange(0, width, 2, dtype=np.float32) / np.float32(width)
        plain: Array = 1 / (self.rope_theta ** exponents.astype(np.float64)).astype(np.float32)
        trained, stretch = self._trained(positions), self._stretch(positions)
        match self.rope_type:
            case "linear":
                return plain / stretch
            case "longrope":
                return divided(plain, np.array(self.short_factor), "short_factor")
            case "llama3":
                turns = plain * trained / (2 * math.pi)
                kept = _ramp(turns, self.low_freq_factor, self.high_freq_factor)
            case "yarn":
                kept = 1 - _ramp(np.arange(len(plain)), *self._yarn_pairs(width, trained))
            case _:
                return plain
        return np.asarray(plain * kept + plain / stretch * (1 - kept), np.float32)

    def amplitude(self, positions: int) -> float:
        """The factor of both the cosine and the sine."""
        if self.rope_type not in ("yarn", "longrope"):
            return 1.0
        if self.attention_factor is not None:
            return self.attention_factor
        growth = max(math.log(self._stretch(positions)), 0)
        if self.rope_type == "longrope":
            return math.sqrt(1 + growth / math.log(self._trained(positions)))
        if self.mscale and self.mscale_all_dim:
            return (1 + 0.1 * self.mscale * growth) / (1 + 0.1 * self.mscale_all_dim * growth)
        return 1 + 0.1 * growth

    def _trained(self, positions: int) -> int:
        return self.original_max_position_embeddings or positions

    def _stretch(self, positions: int) -> float:
        return self.factor or positions / self._trained(positions)

    def _yarn_pairs(self, width: int, trained: int) -> tuple[float, float]:
        """The pairs that turn `beta_fast` and `beta_slow` times within the trained length."""
        low, high = (
            width / 2 * math.log(trained / (2 * math.pi * turns), self.rope_theta)
            for turns in (self.beta_fast, self.beta_slow)
        )
        if self.truncate:
            low, high = math.floor(low), math.ceil(high)
        return max(low, 0), min(high, width - 1)


def divided(frequencies: Array, divisors: Array, name: str) -> Array:
    if divisors.shape != frequencies.shape or not (divisors > 0).all():
        raise FormatError(f"{name} must hold {len(frequencies)} positive numbers.")
    return np.asarray(frequencies / divisors, np.float32)


def _ramp(x: Array, low: float, high: float) -> Array:
    return np.clip((x - low) / (high - low or 0.001), 0, 1)
