import httpx
import pytest

from luminal.client.steps import ApiError, Call, patiently, send
from luminal_gateway.rates import Buckets, RateLimit
from luminal_infra.errors import OverloadedError


def admitted(rate, moments, gateways=1):
    times = iter(moments)
    buckets, outcomes = Buckets(lambda: next(times)), []
    for _ in moments:
        try:
            outcomes.append(buckets.take("key", RateLimit.parse(rate), gateways))
        except OverloadedError as refusal:
            outcomes.append(refusal.retry_after)
    return outcomes


def test_a_key_gets_a_burst_and_then_its_rate_and_a_refusal_says_how_long_to_wait():
    assert admitted("2/min", [0, 0, 0, 10, 30, 30]) == [None, None, 30, 20, None, 30]


def test_idle_time_earns_no_more_than_one_periods_requests():
    assert admitted("2/s", [0, 500, 500, 500]) == [None, None, None, 1]


def test_each_gateway_allows_its_share():
    assert admitted("6/min", [0, 0, 0], gateways=3) == [None, None, 30]
    assert admitted("1/s", [0, 1, 4], gateways=4) == [None, 3, None]


def drive(answers, retries):
    """The status that the operation sees, and how long the client would have slept."""
    steps, answers, slept = patiently(send(Call("POST", "/")), retries), iter(answers), []
    try:
        step = next(steps)
        while True:
            if isinstance(step, Call):
                status, wait = next(answers)
                headers, request = {"Retry-After": str(wait)}, httpx.Request("POST", "/")
                step = steps.send(httpx.Response(status, headers=headers, request=request))
            else:
                slept.append(step.args[0])
                step = next(steps)
    except StopIteration as end:
        return end.value.status_code, slept
    except ApiError as error:
        return error.status, slept


def test_the_client_waits_as_long_as_it_is_told_and_tries_again():
    status, (first, second) = drive([(429, 4), (429, 8), (200, 0)], retries=2)
    assert status == 200 and 4 <= first <= 5 and 8 <= second <= 10


@pytest.mark.parametrize(
    ("answer", "retries"), [((429, 1), 0), ((429, 3600), 2), ((429, "soon"), 2), ((503, 1), 2)]
)
def test_the_client_leaves_other_refusals_to_its_caller(answer, retries):
    assert drive([answer], retries) == (answer[0], [])
