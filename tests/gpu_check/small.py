"""Hold the small artifacts to the interpreter's stored results, and the sampler to the softmax."""

from contextlib import closing

import numpy as np

from luminal_executors import Artifact, VerificationError
from luminal_executors.devices import Draw
from luminal_executors.opening import shared_gpu

_ROWS = 64
_DRAWS = (
    Draw(),
    Draw(temperature=0.4),
    Draw(temperature=1.0, top_k=5),
    Draw(temperature=0.5, top_p=0.3),
    Draw(temperature=1.0, min_p=0.4),
)


def check(folder):
    """Loading is the product's own check of an artifact that has never run."""
    artifact = Artifact.open(folder)
    assert artifact.manifest["trials"]
    try:
        shared_gpu().load(artifact).close()
    except VerificationError as error:
        yield {"wrong": [str(error)]}


def check_sampler(folder):
    with closing(shared_gpu().load_draft(folder, Artifact.open(folder).manifest)) as model:
        yield {"wrong": list(_sampling_faults(model))}


def _sampling_faults(model):
    step = dict.fromkeys(("input_ids", "positions", "first_pages", "pages"), np.zeros(1, np.int32))
    step["wanted"] = np.zeros(_ROWS, np.int32)
    logits = model.run(step).outputs["logits"][0].astype(np.float64)
    order = np.argsort(-logits)
    for draw in _DRAWS:
        tokens = model.sample(step, [draw._replace(seed=n) for n in range(_ROWS)]).rows
        chances = _chances(logits[order], draw)
        expected, seen = chances.cumsum(), np.bincount(tokens, minlength=len(order))[order]
        # By the Dvoretzky-Kiefer-Wolfowitz inequality, chance goes further once in 1,500 times.
        strays = np.abs(seen.cumsum() / _ROWS - expected).max() > 2 / _ROWS**0.5
        if strays or seen[chances == 0].any():
            yield f"The sampler does not follow {draw}."


def _chances(descending, draw):
    if not draw.temperature:
        return (np.arange(len(descending)) == 0).astype(float)
    weights = np.exp((descending - descending[0]) / draw.temperature)
    weights[draw.top_k or len(weights) :] = 0
    weights *= (weights.cumsum() - weights < draw.top_p * weights.sum()) & (weights >= draw.min_p)
    return weights / weights.sum()
