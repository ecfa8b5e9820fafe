"""Reading one row of logits, without sorting it."""

import math
from collections.abc import Sequence

import numpy as np

from luminal_executors.generation.errors import GenerationError
from luminal_executors.generation.events import Score
from luminal_executors.generation.vocabulary import Vocabulary
from luminal_executors.signature import Array

_IMPOSSIBLE = -9999.0
"""OpenAI's stand-in for a logprob of minus infinity, which JSON cannot hold."""

_GROUP = 64


def best(logits: Array) -> int:
    token = int(logits.argmax())  # Or the first NaN.
    if not math.isfinite(logits[token]):
        raise GenerationError(
            f"The model's largest logit is {logits[token]}, so no token can be chosen. "
            "Check its weights, or deploy it with --precision exact."
        )
    return token


def top(logits: Array, count: int) -> Array:
    """The ids of the `count` largest, the largest first."""
    count, groups = min(count, len(logits)), len(logits) // _GROUP
    # At least `count` logits reach the count-th largest of the groups' maxima, and few others do.
    peaks = logits[: groups * _GROUP].reshape(_GROUP, groups).max(0) if groups > count else logits
    ids = np.flatnonzero(logits >= np.partition(peaks, -count)[-count])
    return ids[np.argsort(-logits[ids], kind="stable")[:count]]


def score(
    logits: Array, token: int, alternatives: int, vocabulary: Vocabulary, listed: Sequence[int] = ()
) -> Score:
    peak = logits[best(logits)]
    log_total = float(peak) + math.log(np.exp(logits - peak).sum())

    def scored(token: int) -> Score:
        logprob = max(float(logits[token]) - log_total, _IMPOSSIBLE)
        return Score(token, vocabulary.piece(token), logprob)

    chosen = scored(token)
    likeliest = top(logits, alternatives).tolist() if alternatives else []
    if others := [*likeliest, *listed]:
        chosen.top = list(map(scored, others))
    return chosen
