"""Choosing a sequence's next token. A few passes over the logits, and no sort."""

import random
from collections.abc import Sequence

import numpy as np

from luminal_executors.generation.logits import best, top
from luminal_executors.generation.requests import Sampling
from luminal_executors.signature import Array

_BLOCK = 256
_COLDEST = 1e-5
"""Below this temperature, dividing by it could overflow, and the likeliest token wins anyway."""


class Sampler:
    """It has a random stream of its own, so no other sequence can change what it draws."""

    def __init__(self, sampling: Sampling, prompt: Sequence[int], choice: int, size: int) -> None:
        self._sampling = sampling
        self._random = random.Random(None if sampling.seed is None else f"{sampling.seed}/{choice}")
        self._replied: set[int] = set()
        self._seen = np.unique(prompt) if sampling.repetition_penalty != 1 else None
        self._offsets: Array | None = None
        if sampling.logit_bias or sampling.frequency_penalty or sampling.presence_penalty:
            self._offsets = np.zeros(size, np.float32)
            self._offsets[list(sampling.logit_bias)] = list(sampling.logit_bias.values())

    def sample(self, logits: Array) -> int:
        if self._seen is None and self._offsets is None:
            return self._choose(logits)
        token = self._choose(self._adjusted(logits))
        self._note(token)
        return token

    def _adjusted(self, logits: Array) -> Array:
        logits = logits.copy()
        if self._seen is not None:
            seen, penalty = logits[self._seen], self._sampling.repetition_penalty
            logits[self._seen] = np.where(seen > 0, seen / penalty, seen * penalty)
        if self._offsets is not None:
            logits += self._offsets
        return logits

    def _note(self, token: int) -> None:
        sampling, first = self._sampling, token not in self._replied
        self._replied.add(token)
        if self._seen is not None and first:
            self._seen = np.append(self._seen, token)
        if self._offsets is not None:
            self._offsets[token] -= sampling.frequency_penalty + sampling.presence_penalty * first

    def _choose(self, logits: Array) -> int:
        sampling, likeliest = self._sampling, best(logits)
        if sampling.temperature < _COLDEST:
            return likeliest
        ids = top(logits, sampling.top_k) if 0 < sampling.top_k < len(logits) else None
        weights = (logits if ids is None else logits[ids]) - logits[likeliest]
        weights *= 1 / sampling.temperature
        np.exp(weights, out=weights)
        if sampling.top_p < 1 or sampling.min_p > 0:
            place = self._draw_from_head(weights, sampling.top_p * weights.sum())
        else:
            place = self._draw(weights)
        return place if ids is None else int(ids[place])

    def _draw_from_head(self, weights: Array, mass: float) -> int:
        """Top-p and min-p by rejection: a draw from the tail also rules out all that weigh less."""
        place = self._draw(weights)
        heavier = np.flatnonzero(weights > weights[place])
        head = weights[heavier]
        if not head.size or (head.sum() < mass and weights[place] >= self._sampling.min_p):
            return place
        return int(heavier[self._draw_from_head(head, mass)])

    def _draw(self, weights: Array) -> int:
        """First a block and then a place in it, since a running sum cannot be vectorised."""
        if len(weights) <= _BLOCK:
            sums = weights.cumsum(dtype=np.float64)
            return int(sums.searchsorted(self._random.random() * sums[-1], "right"))
        start = _BLOCK * self._draw(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._draw(weights[start : start + _BLOCK])
