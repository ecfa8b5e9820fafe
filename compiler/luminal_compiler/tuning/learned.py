"""The cost model that the search fits as it goes: the estimate's error, by ridge regression.

Features are shared by all kernels of one kind as well as private to each, so that what one kernel
has shown helps the next. The posterior's spread says what is still worth trying.
"""

import math
from collections.abc import Hashable, Mapping
from typing import TypeAlias

import numpy as np

Features: TypeAlias = Mapping[Hashable, float]
"""Each value is scaled by how much that feature is likely to matter, in log time."""

_NOISE = 0.02
_REMEMBERED = 1200


class Correction:
    def __init__(self) -> None:
        self._seen: list[tuple[Features, float]] = []
        self._weights: dict[Hashable, float] = {}
        self._counts: dict[Hashable, int] = {}

    def observe(self, features: Features, log_error: float) -> None:
        self._seen.append((features, log_error))
        for name in features:
            self._counts[name] = self._counts.get(name, 0) + 1

    def fit(self) -> None:
        seen, columns = self._seen[-_REMEMBERED:], {name: n for n, name in enumerate(self._counts)}
        design = np.zeros((len(seen), len(columns)))
        for row, (features, _) in enumerate(seen):
            design[row, [columns[name] for name in features]] = list(features.values())
        gram = design @ design.T + _NOISE**2 * np.eye(len(seen))
        weights = design.T @ np.linalg.solve(gram, [error for _, error in seen])
        self._weights = dict(zip(columns, weights.tolist(), strict=True))

    def predict(self, features: Features) -> tuple[float, float]:
        """The log error to expect, and roughly how far off that may be."""
        mean = sum(self._weights.get(name, 0) * x for name, x in features.items())
        variance = sum(x * x / (1 + 3 * self._counts.get(name, 0)) for name, x in features.items())
        return mean, math.sqrt(variance)
