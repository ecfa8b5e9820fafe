"""The sampler against the logits processors of transformers."""

import numpy as np
import pytest
import torch
import transformers as hf
from scipy.stats import chisquare

from luminal_executors.generation import Sampling
from luminal_executors.generation.logits import top
from luminal_executors.generation.sampler import Sampler

LOGITS = np.random.default_rng(0).standard_normal(1003, np.float32) * 2.5
WARPERS = {
    "temperature": hf.TemperatureLogitsWarper,
    "top_k": hf.TopKLogitsWarper,
    "top_p": hf.TopPLogitsWarper,
    "min_p": hf.MinPLogitsWarper,
}


def draws(count, logits=LOGITS, prompt=(), choice=0, **sampling):
    sampler = Sampler(Sampling(**sampling), prompt, choice, len(logits))
    return [sampler.sample(logits) for _ in range(count)]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.0},
        {"temperature": 0.5},
        {"temperature": 4.0},
        {"temperature": 1.0, "top_p": 0.95},
        {"temperature": 0.7, "top_k": 5},
        {"temperature": 1.5, "top_p": 0.4},
        {"temperature": 1.0, "min_p": 0.1},
        {"temperature": 2.0, "top_k": 40, "top_p": 0.8, "min_p": 0.05},
    ],
    ids=str,
)
def test_tokens_are_drawn_as_often_as_transformers_would(options):
    scores = torch.tensor(LOGITS)[None]
    for name, value in options.items():
        scores = WARPERS[name](value)(None, scores)
    expected = scores[0].double().softmax(0).numpy() * 5000
    counts = np.bincount(draws(5000, seed=1, **options), minlength=len(LOGITS))
    common = expected >= 5
    assert not counts[expected == 0].any() and counts[expected >= 10].all()
    cells = [np.append(x[common], x[~common].sum() + 1) for x in (counts, expected)]
    assert chisquare(*cells).pvalue > 1e-3


@pytest.mark.parametrize(
    "options", [{"top_p": 0}, {"top_k": 1}, {"min_p": 1}, {"temperature": 1e-300}]
)
def test_the_narrowest_setting_leaves_the_likeliest_token(options):
    assert set(draws(20, **{"temperature": 1} | options)) == {LOGITS.argmax()}


def test_a_seed_repeats_its_draws_and_each_choice_has_its_own():
    first = draws(20, temperature=1, seed=0)
    assert first == draws(20, temperature=1, seed=0)
    others = {"seed": 0, "choice": 1}, {"seed": 1}, {}
    assert all(first != draws(20, temperature=1, **other) for other in others)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"frequency_penalty": 0.7}, [0, 0, 1, 0, 1]),  # 3, 2.3, 1.6, 0.9 against 2, 1.3, 0.6
        ({"presence_penalty": 1.5}, [0, 1, 0, 0, 0]),
        ({"repetition_penalty": 2, "prompt": [0]}, [1, 0, 0, 0, 0]),
        ({"logit_bias": {0: -100, 2: 3.5}}, [2] * 5),
    ],
)
def test_penalties_and_biases_move_the_greedy_choice(options, expected):
    logits = np.array([3, 2, -1], np.float32)
    assert draws(5, logits, **options) == expected
    assert logits.tolist() == [3, 2, -1]


@pytest.mark.parametrize("count", [1, 5, 14, 15, 500, 2000])
def test_the_top_logits_are_those_of_a_full_sort(count):
    for logits in LOGITS, np.sort(LOGITS), LOGITS.round():
        assert top(logits, count).tolist() == np.argsort(-logits, kind="stable")[:count].tolist()
