"""The engine's decisions, with a model whose logits give away any mistake in its pages."""

import numpy as np
import pytest
from scipy.special import log_softmax

from luminal_executors import BadInputError, OutOfMemoryError
from luminal_executors.generation import ContextError, Request, Sampling
from tests.executors.generation.models import SIZE, engine, finish, greedy, scrambled

PROMPT = list(range(10))


def test_a_long_prompt_is_read_in_chunks_while_others_keep_replying():
    running, model = engine()
    finish(running, Request([20], 4), Request(PROMPT, 1), prompt_tokens=3)
    assert model.steps == [[0, 0, 1], [1, 2, 3, 4, 5], [2, 6, 7, 8, 9], [3]]


def test_only_whole_pages_of_an_equal_prefix_come_from_the_cache():
    running, _ = engine()
    finish(running, Request(PROMPT, 1))
    prompts = PROMPT, PROMPT[:8], [*PROMPT[:7], 30, 30], [30, *PROMPT[1:]]
    for prompt, cached in zip(prompts, (8, 4, 4, 0), strict=True):
        (((choice,), ending),) = finish(running, Request(prompt, 5))
        assert (choice.ids, ending.cached_tokens) == (greedy(prompt, 5), cached)


def test_the_next_turn_of_a_conversation_finds_the_reply_in_the_cache():
    running, _ = engine()
    (((reply,), _),) = finish(running, Request(PROMPT, 7))
    ((_, ending),) = finish(running, Request([*PROMPT, *reply.ids, 1], 1))
    assert ending.cached_tokens == 16


def test_choices_compute_the_full_pages_of_their_prompt_once_and_are_sampled_apart():
    running, model = engine()
    ((choices, ending),) = finish(running, Request(PROMPT, 8, 3, Sampling(temperature=1, seed=0)))
    assert model.steps[0] == [*range(10), 8, 9, 8, 9]
    assert len({tuple(choice.ids) for choice in choices}) == 3
    assert (ending.prompt_tokens, ending.cached_tokens, ending.completion_tokens) == (10, 0, 24)


def test_when_pages_run_out_the_latest_request_waits_and_then_goes_on():
    results = finish(engine(pages=6)[0], Request([1], 20), Request([2], 20))
    assert [ending.preemptions for _, ending in results] == [0, 1]
    assert [choice.ids for (choice,), _ in results] == [greedy([1], 20), greedy([2], 20)]


def test_a_reply_with_no_limit_ends_with_the_context():
    (((choice,), _),) = finish(engine(context=16)[0], Request(PROMPT))
    assert (choice.ids, choice.finish) == (greedy(PROMPT, 6), "length")


@pytest.mark.parametrize(("ignore", "length", "why"), [(False, 3, "stop"), (True, 6, "length")])
def test_an_end_token_ends_a_reply_unless_it_is_ignored(ignore, length, why):
    expected = greedy(PROMPT, 6)
    request = Request(PROMPT, 6, end_ids=[expected[2]], ignore_eos=ignore)
    (((choice,), _),) = finish(engine()[0], request)
    assert (choice.ids, choice.finish) == (expected[:length], why)


@pytest.mark.parametrize("max_tokens", [0, 2])
def test_a_prompt_is_scored_whole_though_it_is_cached_and_read_in_chunks(max_tokens):
    running, _ = engine()
    finish(running, Request(PROMPT, 1))
    request = Request(PROMPT, max_tokens, n=2, logprobs=3, prompt_logprobs=True)
    ((choices, _),) = finish(running, request, prompt_tokens=3)
    tokens = PROMPT + greedy(PROMPT, max_tokens)
    for choice in choices:
        first, *scores = *choice.prompt_scores, *choice.scores
        assert first.logprob is None and [score.id for score in scores] == tokens[1:]
        for place, score in enumerate(scores, 1):
            expected = log_softmax(scrambled(tokens[:place]))
            assert score.logprob == pytest.approx(expected[score.id], abs=1e-5)
            assert [other.id for other in score.top] == np.argsort(-expected)[:3].tolist()


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_logits_that_are_no_numbers_fail_their_own_request_alone(value, temperature):
    def logits_of(tokens):
        return np.where((np.arange(SIZE) == 7) & (tokens[0] == 13), value, scrambled(tokens))

    bad = Request([13], 5, 2, Sampling(temperature=temperature))
    (_, failed), ((choice,), _) = finish(engine(logits_of=logits_of)[0], bad, Request([1], 5))
    assert f"largest logit is {value}" in failed.error
    assert choice.ids == greedy([1], 5)


def test_no_page_of_a_step_that_failed_is_ever_found():
    running, model = engine()
    running.add(Request(PROMPT, 1))
    model.run = lambda inputs: 1 / 0
    with pytest.raises(ZeroDivisionError):
        running.step()
    del model.run
    (((choice,), ending),) = finish(running, Request(PROMPT, 3))
    assert (choice.ids, ending.cached_tokens) == (greedy(PROMPT, 3), 0)


def test_a_step_that_finds_no_memory_ends_its_largest_request_alone():
    running, model = engine()
    run = model.run

    def run_if_small(inputs):
        if len(inputs["input_ids"]) > 15:
            raise OutOfMemoryError("Full.")
        return run(inputs)

    model.run = run_if_small
    first, large, last = finish(
        running, Request([1], 5), Request(PROMPT * 2, 5), Request(PROMPT, 5)
    )
    assert [ending.error for _, ending in (first, large, last)] == [None, "Full.", None]
    assert large[1].out_of_memory and not first[1].out_of_memory
    assert [first[0][0].ids, last[0][0].ids] == [greedy([1], 5), greedy(PROMPT, 5)]


@pytest.mark.parametrize(
    ("wanted", "kind", "fault"),
    [
        (Request([]), BadInputError, "empty"),
        (Request([SIZE]), BadInputError, "token id 40"),
        (Request([1], sampling=Sampling(logit_bias={-1: 1})), BadInputError, "logit_bias .* -1"),
        (Request(PROMPT, 7), ContextError, "is 16 tokens, and the request needs 17"),
        (Request([1] * 16), ContextError, "needs 17"),
    ],
)
def test_a_request_that_cannot_run_is_refused_at_once(wanted, kind, fault):
    running, _ = engine(context=16)
    with pytest.raises(kind, match=fault):
        running.add(wanted)
    assert not running.busy
