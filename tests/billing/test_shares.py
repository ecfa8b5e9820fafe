from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from luminal_billing.shares import charge, split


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
