"""Choosing a sequence's next token. A few passes over the logits, and no sort."""

import math
import random
from collections.abc import Sequence

import numpy as np

from luminal_executors.devices import Draw
from luminal_executors.generation.logits import best, top
from luminal_executors.generation.requests import Sampling
from luminal_executors.signature import Array

_MOST_REDRAWS = 32
"""On average. Allowing more leaves fewer tokens to weigh."""

_COLDEST = 1e-5
"""Below this temperature, dividing by it could overflow, and the likeliest token wins anyway."""


class Sampler:
    """It has a random stream of its own, so no other sequence can change what it draws."""

    def __init__(self, sampling: Sampling, prompt: Sequence[int], choice: int, size: int) -> None:
        self._sampling, self._size = sampling, size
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

    def draw(self) -> Draw | None:
        """What `sample` would do, for a device to do. None if the logits must be changed first."""
        if self._seen is not None or self._offsets is not None:
            return None
        if (sampling := self._sampling).temperature < _COLDEST:
            return Draw()
        seed, top_k = self._random.getrandbits(64), min(max(sampling.top_k, 0), self._size)
        return Draw(seed, sampling.temperature, top_k, sampling.top_p, sampling.min_p)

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
        peak = float(logits[likeliest])
        draw = self._draw_from_head if sampling.top_p < 1 or sampling.min_p > 0 else self._draw
        if 0 < sampling.top_k < len(logits):
            ids = top(logits, sampling.top_k)
            return int(ids[draw(logits[ids], peak)])
        return draw(logits, peak)

    def _draw(self, logits: Array, peak: float) -> int:
        """Exact, although it weighs only the few tokens that are above a floor.

        Each token gets a slot as wide as the floor, and a second one for what it weighs beyond
        that. A draw that lands in the empty part of a slot is made again.
        """
        floor, temperature = min(_MOST_REDRAWS / len(logits), 0.125), self._sampling.temperature
        (ids,) = (logits >= peak + temperature * math.log(floor)).nonzero()
        excess = (self._weights(logits.take(ids).astype(np.float64), peak) - floor).cumsum()
        slots, spare = len(logits) * floor, excess.item(-1)
        while (point := self._random.random() * (slots + spare) - spare) >= 0:
            token, depth = divmod(point, floor)
            if depth < math.exp((logits.item(int(token)) - peak) / temperature):
                return int(token)
        return int(ids.item(excess.searchsorted(-point)))

    def _draw_from_head(self, logits: Array, peak: float, mass: float | None = None) -> int:
        """Top-p and min-p by rejection: a draw from the tail also rules out all that weigh less."""
        sampling, place = self._sampling, self._draw(logits, peak)
        if (drawn := logits.item(place)) == peak:
            return place
        if mass is None:
            mass = sampling.top_p * float(self._weights(logits, peak).sum())
        (heavier,) = (logits > drawn).nonzero()
        head, weight = logits[heavier], math.exp((drawn - peak) / sampling.temperature)
        if weight >= sampling.min_p and self._weights(head, peak).sum() < mass:
            return place
        return int(heavier[self._draw_from_head(head, peak, mass)])

    def _weights(self, logits: Array, peak: float) -> Array:
        """The likeliest token weighs 1."""
        weights: Array = logits - peak
        weights *= 1 / self._sampling.temperature
        np.exp(weights, out=weights)
        return weights
