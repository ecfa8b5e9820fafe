"""Random streams come, go and fail on a cache that is too small, while an auditor checks all."""

import random
from collections import Counter

import numpy as np
import pytest

from luminal_executors.generation import Request, Sampling
from luminal_scheduler.orders import ChatModel, Start
from luminal_scheduler.tabs import Tab, Tabs
from tests.executors.generation.models import PAGE, engine, finish, greedy, scrambled

PAGES, CONTEXT, POISON = 24, 48, 39
GATEWAY = object()
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 60))]


def poisonous(tokens):
    return scrambled(tokens) * (np.nan if tokens[0] == POISON and len(tokens) > 9 else 1)


def random_request(rng):
    """Prompts begin in few ways, so that they meet in the cache."""
    start = [POISON if rng.random() < 0.04 else rng.randrange(3)] * rng.randint(1, 14)
    prompt = start + rng.choices(range(4), k=rng.randrange(10))
    sampling = Sampling(temperature=rng.choice([0, 1]), top_p=0.9, seed=rng.randrange(9))
    scored = {"logprobs": 1, "prompt_logprobs": True} if rng.random() < 0.2 else {}
    return Request(prompt, rng.randint(0, 24), rng.choice([1, 1, 3]), sampling, **scored)


def audit_pages(planner):
    pages = planner.pages
    holders = Counter(page for sequence in planner.running for page in sequence.pages)
    assert pages._holders == [holders[page] for page in range(PAGES)]
    assert sorted([*holders, *pages._idle, *pages._blank]) == list(range(PAGES))
    assert not any(sequence.pages for sequence in planner.waiting)
    for sequence in planner.running:
        unwritten = sequence.pages[sequence.computed // PAGE :]
        assert all(holders[page] == 1 and page not in pages._keys for page in unwritten)


def audit_stream(tab, heard, cancelled):
    requests, deltas = tab.order.requests, {}
    for news in heard:
        for delta in news.deltas:
            delta.merge_into(deltas)
    assert [bool(news.spent or news.fault) for news in heard[::-1]] == [1] + [0] * (len(heard) - 1)
    assert tab.spent.completion_tokens == sum(len(delta.ids) for delta in deltas.values())
    assert not tab.fault or any(request.prompt[0] == POISON for request in requests)
    for place, request in enumerate(requests):
        ((alone, _),) = finish(engine()[0], request)
        if not request.sampling.temperature:
            assert alone[0].ids == greedy(request.prompt, request.max_tokens)
        for expected in alone:
            delta = deltas.get((place, expected.choice))
            if not (cancelled or tab.fault):
                assert delta.finish == "length" and len(delta.ids) == request.max_tokens
            if delta:
                assert delta.ids == expected.ids[: len(delta.ids)]
                assert delta.prompt_scores == expected.prompt_scores


@pytest.mark.parametrize("seed", SEEDS)
def test_every_reply_is_as_if_alone_and_every_page_and_nanosecond_is_accounted_for(seed):
    rng = random.Random(seed)
    running, _ = engine(PAGES, poisonous, context=CONTEXT, sequences=8)
    tabs, heard, cancelled, measured_ns = Tabs(running), {}, set(), 0
    opened = []
    while len(opened) < 100 or running.busy:
        if len(opened) < 100 and (not running.busy or rng.random() < 0.15):
            requests = [random_request(rng) for _ in range(rng.choice([1, 1, 2]))]
            order = Start(
                ChatModel(1, "", "", CONTEXT), len(opened), requests, rng.random() < 0.5, 0
            )
            opened.append(Tab(order, GATEWAY, 0))
            tabs.open(opened[-1])
        step = running.step(rng.randint(1, 20))
        assert step.work, "A busy engine must advance."
        measured_ns += step.execution_ns
        tabs.record(step, 0)
        if rng.random() < 0.02:
            cancelled.add(stream := rng.choice(opened[-6:]).order.stream)
            tabs.cancel(GATEWAY, stream)
        if rng.random() < 0.3 or not running.busy:
            for news in tabs.news().get(GATEWAY, ()):
                heard.setdefault(news.stream, []).append(news)
        audit_pages(running._planner)
        assert sum(tab.spent.execution_ns + tab.spent.waived_ns for tab in opened) == measured_ns

    assert running._planner.pages.available == PAGES and not list(tabs)
    for stream, tab in enumerate(opened):
        audit_stream(tab, heard[stream], stream in cancelled)
        # However often it was preempted, it pays for each of its tokens at most once.
        tokens = sum(r.n * (len(r.prompt) + r.max_tokens) for r in tab.order.requests)
        assert tab.spent.work <= tokens - tab.spent.cached_tokens
    assert any(tab.spent.waived_ns for tab in opened) and any(t.spent.cached_tokens for t in opened)
