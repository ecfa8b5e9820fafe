from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from luminal_billing.shares import Spent, charge, share_step, split


@given(st.integers(0, 10**15), st.lists(st.integers(1, 10**6), min_size=1, max_size=40))
def test_shares_add_up_exactly_and_each_is_within_one_of_fair(total, weights):
    parts = split(total, weights)
    assert sum(parts) == total
    for part, weight in zip(parts, weights, strict=True):
        assert abs(part - Fraction(total * weight, sum(weights))) < 1


def test_the_largest_remainders_get_what_is_left():
    assert split(10, [1, 2, 4]) == [1, 3, 6]


@pytest.mark.parametrize(
    ("ns", "nanousd"), [(0, 0), (1, 1), (20_000, 1), (20_001, 2), (3600 * 10**9, 180_000_000)]
)
def test_a_charge_rounds_up_to_a_nano_dollar(ns, nanousd):
    assert charge(ns, 50_000) == nanousd


def test_a_step_is_split_by_tokens_and_those_that_were_redone_are_waived():
    replying, resumed = Spent(), Spent()
    share_step(1000, [(replying, 1, 0), (resumed, 9, 8)])
    share_step(70, [(replying, 1, 0)])
    assert (replying.execution_ns, replying.waived_ns, replying.work) == (170, 0, 2)
    assert (resumed.execution_ns, resumed.waived_ns, resumed.work) == (100, 800, 1)
    assert (replying.steps, replying.batch_size, replying.batch_execution_ns) == (2, 2, 1070)
