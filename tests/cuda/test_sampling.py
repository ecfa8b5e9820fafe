"""Drawing tokens on the device: `sample.cu` under the emulator, and its place in the engine."""

import random
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chisquare

from luminal_executors.cuda.device import CudaDevice
from luminal_executors.devices import Draw
from luminal_executors.generation import Engine, Limits, Request, Sampling
from luminal_executors.generation.sampler import Sampler
from tests.cuda.handmade import Counting, RealDevice, bigram
from tests.executors.generation import models
from tests.executors.generation.models import finish

TABLE = np.random.default_rng(0).standard_normal((models.SIZE, models.SIZE), np.float32)


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "real":
        return RealDevice()
    return CudaDevice(Counting(request.getfixturevalue("driver")))


def sample(model, draws, rows=0):
    """`rows` are those of the model's table."""
    ids = np.resize(np.int32(rows), len(draws))
    inputs = dict.fromkeys(("input_ids", "positions", "first_pages", "pages"), ids)
    return model.sample(inputs | {"wanted": np.arange(len(ids), dtype=np.int32)}, draws).rows


def seeded(count, **options):
    stream = random.Random(0)
    return [Draw(stream.getrandbits(64), **options) for _ in range(count)]


def shares(logits, temperature, top_k=0, top_p=1, min_p=0):
    """By the definitions, with a sort."""
    order = np.argsort(-logits, kind="stable")[: top_k or None]
    weights = np.exp((logits[order].astype(np.float64) - logits.max()) / temperature)
    heavier = np.array([weights[weights > weight].sum() for weight in weights])
    kept = np.zeros(len(logits))
    kept[order] = weights * ((heavier < top_p * weights.sum()) & (weights >= min_p))
    return kept / kept.sum()


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (1100, {"temperature": 1.3}),
        (1100, {"temperature": 0.9, "top_p": 0.8}),
        (83, {"temperature": 3.0, "top_p": 0.6}),
        (83, {"temperature": 0.7, "top_k": 5}),
        (83, {"temperature": 2.0, "min_p": 0.1}),
        (83, {"temperature": 2.0, "top_k": 40, "top_p": 0.8, "min_p": 0.05}),
    ],
    ids=str,
)
def test_device_and_host_draw_tokens_as_often_as_the_definitions_say(
    device, tmp_path, size, options
):
    logits = (np.random.default_rng(1).standard_normal(size, np.float32) * 5).round() / 2
    logits[::7] = -np.inf
    count, host = 1200, Sampler(Sampling(seed=0, **options), (), 0, size)
    on_device = sample(device.load(bigram(tmp_path, logits[None])), seeded(count, **options))
    expected = shares(logits, **options) * count
    for tokens in on_device, [host.sample(logits) for _ in range(count)]:
        counts, common = np.bincount(tokens, minlength=size), expected >= 5
        assert not counts[expected == 0].any() and counts[expected >= 10].all()
        cells = [np.append(x[common], x[~common].sum() + 1) for x in (counts, expected)]
        assert chisquare(*cells).pvalue > 1e-3


def test_a_real_vocabulary_is_sampled_by_many_warps_from_end_to_end(device, tmp_path):
    logits = np.random.default_rng(2).standard_normal(50257, np.float32)
    head = [50256, 0, 33000, 33032]
    logits[head] = 30, 30, 29.9, 29.8
    draws = [
        Draw(),
        *seeded(12, temperature=1),
        *seeded(3, temperature=100, top_k=3),
        *seeded(3, temperature=100, min_p=0.9995),
    ]
    greedy, *tokens = sample(device.load(bigram(tmp_path, logits[None])), draws)
    assert greedy == 0 and set(tokens[:12]) == set(head)
    assert set(tokens[12:15]) <= set(head[:3]) and set(tokens[15:]) <= set(head[:2])
    assert device.driver.downloaded < 5000


@pytest.mark.parametrize("options", [{"top_p": 0}, {"top_k": 1}, {"min_p": 1}])
def test_the_narrowest_setting_leaves_the_likeliest_token(device, tmp_path, options):
    model = device.load(bigram(tmp_path, TABLE - 10))
    tokens = sample(model, seeded(len(TABLE), temperature=2, **options), range(len(TABLE)))
    assert tokens == TABLE.argmax(1).tolist()


def test_of_equal_logits_top_k_keeps_the_first(device, tmp_path):
    model = device.load(bigram(tmp_path, np.array([[-0.0, 0.0] * 20], np.float32)))
    assert set(sample(model, seeded(30, temperature=1, top_k=3))) == {0, 1, 2}


def engine(device, folder, table=TABLE):
    artifact = bigram(folder, table)
    return Engine(device.load(artifact), Limits.of(artifact))


def test_the_engine_replies_as_on_the_host_whatever_shares_a_step(device, tmp_path):
    requests = [
        Request([1, 2, 3], 6),
        Request([4] * 9, 6, n=2),
        Request([5], 6, logprobs=2, sampling=Sampling(temperature=1, seed=0)),
        Request([6, 7, 8, 9, 10], 3, prompt_logprobs=True),
        Request([8], 6, sampling=Sampling(repetition_penalty=9, logit_bias={3: 2})),
        Request([9, 1], 0),
    ]
    on_host, _ = models.engine(logits_of=lambda tokens: TABLE[tokens[-1]])
    found, wanted = (
        [
            [(x.ids, [s.logprob for s in (*x.prompt_scores, *x.scores)]) for x in choices]
            for choices, _ in finish(running, *requests, prompt_tokens=4)
        ]
        for running in (engine(device, tmp_path), on_host)
    )
    assert found == wanted


def test_a_seed_gives_the_same_reply_alone_and_among_others(device, tmp_path):
    running = engine(device, tmp_path)
    first, second = (Request([1], 12, sampling=Sampling(temperature=1, seed=x)) for x in (0, 1))
    (((alone,), _),) = finish(running, first)
    ((other,), _), ((among,), _) = finish(running, second, first)
    assert alone.ids == among.ids != other.ids
    (((on_host,), _),) = finish(running, replace(first, logprobs=0))
    assert on_host.ids != alone.ids, "The device has a random stream of its own."


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_logits_that_are_no_numbers_fail_their_own_request_alone(device, tmp_path, value):
    table = TABLE.copy()
    table[13, 7 if value != -np.inf else slice(None)] = value
    bad = Request([13], 1, sampling=Sampling(temperature=1, top_k=3))
    (_, failed), ((choice,), _) = finish(engine(device, tmp_path, table), bad, Request([1], 1))
    assert f"largest logit is {value}" in failed.error
    assert choice.ids == [TABLE[1].argmax()]
