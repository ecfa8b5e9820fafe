import itertools
import operator
import pickle
import random

import pytest

from luminal.errors import ShapeError
from luminal.ir import dims

N, M = dims.dim("n", 0, 9), dims.dim("m", 1, 6)
POINTS = [{"n": n, "m": m} for n, m in itertools.product(range(10), range(1, 7))]
OPERATIONS = [(f, f) for f in (operator.add, operator.sub, operator.mul)]
OPERATIONS += [(dims.minimum, min), (dims.maximum, max)]


def expression(rng, depth):
    """A random size, and its value at each of `POINTS` by Python's own arithmetic."""
    if depth == 0:
        leaf = rng.choice([N, M, N, rng.randint(-3, 8)])
        return leaf, [point.get(str(leaf), leaf) for point in POINTS]
    (a, xs), (b, ys) = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    if min(ys) > 0 and rng.random() < 0.7:
        ours = theirs = rng.choice([operator.floordiv, operator.mod])
    else:
        ours, theirs = rng.choice(OPERATIONS)
    return ours(a, b), list(map(theirs, xs, ys))


def expressions(count):
    rng = random.Random(0)
    return [expression(rng, rng.randint(1, 4)) for _ in range(count)]


def test_simplifying_keeps_the_value_within_the_bounds():
    for size, values in expressions(1500):
        assert [dims.evaluate(size, point) for point in POINTS] == values, size
        low, high = dims.bounds(size)
        assert low <= min(values) <= max(values) <= high, size


def test_an_order_is_proved_only_if_it_holds_everywhere():
    proved = 0
    for (a, xs), (b, ys) in itertools.combinations(expressions(60), 2):
        if dims.at_most(a, b):
            proved += 1
            assert all(map(operator.le, xs, ys)), (a, b)
    assert proved > 100


def test_substituting_agrees_with_evaluating():
    n, m = dims.as_name(N), dims.as_name(M)
    for size, values in expressions(300):
        assert dims.substitute(dims.substitute(size, {m: 6}), {n: 9}) == values[-1], size


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ((N + 1) * (N - 1), N * N - 1),
        (N // 4 * 4 + N % 4, N),
        (N * M * 12 // (N * 3), M * 4),
        ((N * M + N) // (M + 1), N),
        (N // 2 // 2, N // 4),
        (dims.minimum(N, 9), N),
        (dims.maximum(N % M, M), M),
        (N - N, 0),
    ],
)
def test_equal_sizes_compare_equal(written, plain):
    assert written == plain
    assert hash(written) == hash(plain)


def test_a_size_reads_as_arithmetic():
    assert str(3 - 2 * N * M + (N + 1) // M) == "((n + 1) // m) - 2*m*n + 3"


def test_a_size_survives_pickling_as_a_key():
    assert pickle.loads(pickle.dumps({N * M + 1: "found"}))[M * N + 1] == "found"


def test_dividing_by_zero_is_an_error_when_it_is_certain_or_when_it_happens():
    with pytest.raises(ShapeError, match="divisor must be positive"):
        N // 0
    with pytest.raises(ShapeError, match="divided by 0"):
        dims.evaluate(M // N, {"n": 0, "m": 1})


@pytest.mark.parametrize("limits", [(-1, 4), (5, 4), (0, 2**31)])
def test_an_impossible_range_is_refused(limits):
    with pytest.raises(ShapeError, match="'k' has the range"):
        dims.dim("k", *limits)
