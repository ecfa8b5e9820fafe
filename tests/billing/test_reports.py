"""What the summaries say is compared with plain sums over the receipts."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from luminal_billing import histograms
from luminal_billing.scope import Scope
from luminal_infra.errors import BadRequestError
from tests.billing.books import APRIL, DAY, HOUR, JUNE, MARCH, MAY, ORG, TICK

NAMES = {
    "model": lambda r: r.model,
    "key": lambda r: r.key_id,
    "device": lambda r: r.device,
    "day": lambda r: str(r.created_at.date()),
}


def totals(receipts):
    failed = sum(r.status == "failed" for r in receipts)
    return {
        "requests": len(receipts) - failed,
        "failed_requests": failed,
        "execution_ns": sum(r.execution_ns for r in receipts),
        "charge_nanousd": sum(r.charge_nanousd for r in receipts),
    }


def assert_close(percentiles, times):
    for name, found in percentiles:
        ranked = sorted(times)[-(-len(times) * int(name[1:]) // 100) - 1]
        assert abs(found - ranked) * 20 <= ranked


def test_usage_covers_its_start_but_not_its_end(books):
    for nanousd, at in {1: MARCH - TICK, 10: MARCH, 100: APRIL - TICK, 1000: APRIL}.items():
        books.charge(nanousd, at)
    for shift, charge in ((0 * TICK, 110), (TICK, 1100), (-TICK, 11)):
        found, _ = books.reports.usage(Scope(ORG), MARCH + shift, APRIL + shift)
        assert found.charge_nanousd == charge


def test_the_usage_of_any_period_is_exact_in_every_grouping(books):
    made, rng = books.traffic(), random.Random(1)
    moments = [MARCH - DAY, APRIL, APRIL + HOUR, APRIL - DAY, MAY, JUNE]
    moments += [r.created_at for r in rng.sample(made, 12)]
    for _ in range(40):
        start, end = sorted(rng.choices(moments, k=2))
        key = rng.choice([None, books.keys[1].id])
        within = [r for r in made if start <= r.created_at < end and key in (None, r.key_id)]
        found, groups = books.reports.usage(Scope(ORG, key), start, end)
        assert dict(found) == totals(within)
        for axis, name_of in NAMES.items():
            assert [dict(group) for group in groups[axis]] == [
                {"name": name, **totals([r for r in within if name_of(r) == name])}
                for name in sorted(set(map(name_of, within)))
            ]


@pytest.mark.parametrize(
    ("start", "end", "step", "count"),
    [
        (APRIL - 5 * HOUR, APRIL + DAY, "hour", 29),
        (APRIL - 30 * HOUR, MAY + HOUR, "day", 33),
        (MARCH + 20.5 * DAY, JUNE + 45 * DAY, "month", 5),
    ],
)
def test_a_series_agrees_with_the_receipts_at_every_point(books, start, end, step, count):
    made = [r for r in books.traffic() if start <= r.created_at < end]
    series = books.reports.series("acme", Scope(ORG), (start + TICK, end - TICK), None, MAY)
    assert (series.start, series.end, series.step, len(series.points)) == (start, end, step, count)
    edges = [point.start for point in series.points] + [end]
    parts = [[r for r in made if edges[i] <= r.created_at < edges[i + 1]] for i in range(count)]
    for found, part in [*zip(series.points, parts, strict=True), (series.total, made)]:
        assert dict(found).items() >= totals(part).items()
        assert found.cold_starts == sum(r.load_ns > 0 for r in part)
        times = [(r.queue_ns, r.load_ns, r.batch_execution_ns) for r in part if r.status == "ok"]
        assert (found.latency is None) == (not times)
        for at, (_, percentiles) in enumerate(found.latency or ()):
            assert_close(percentiles, [(*each, sum(each))[at] for each in times])
    for axis, spends in series.spend.items():
        assert {spend.name for spend in spends} == set(map(NAMES[axis], made))
        for spend in spends:
            assert spend.points == [
                sum(r.charge_nanousd for r in part if NAMES[axis](r) == spend.name)
                for part in parts
            ]


def test_a_series_of_too_many_points_is_refused(books):
    with pytest.raises(BadRequestError, match="over 200 hours"):
        books.reports.series("acme", Scope(ORG), (MARCH, APRIL), "hour", MAY)


@given(st.lists(st.integers(0, 2**62) | st.integers(0, 200), min_size=1, max_size=30))
def test_percentiles_are_within_five_percent_however_the_times_were_split(times):
    halves = histograms.Histogram(), histograms.Histogram()
    for at, ns in enumerate(times):
        halves[at % 2].observe(ns, 0, 0)
    apart = histograms.summed([bytes(half) for half in halves])
    halves[0].absorb(halves[1])
    np.testing.assert_array_equal(histograms.summed([bytes(halves[0])]), apart)
    assert_close(histograms.latency(apart).queue, times)


@pytest.mark.parametrize(
    ("charges", "day", "spent", "forecast"),
    [
        ({}, 10, 0, 0),
        ({0: 5000, 3: 300, 9: 400}, 10, 5700, 5700 + 20 * 100),  # The first is before the week.
        ({8: 100, 9: 100}, 10, 200, 200 + 20 * 100),  # A newcomer.
        ({10: 48}, 10.5, 48, 48 + 936),  # Half a day is taken for a whole one.
        ({-5: 700}, 2, 0, 28 * 100),  # Last month sets the pace.
    ],
)
def test_the_forecast_goes_on_at_the_pace_of_the_last_week(books, charges, day, spent, forecast):
    for on, nanousd in charges.items():
        books.charge(nanousd, APRIL + on * DAY)
    found = books.reports.series("acme", Scope(ORG), (MARCH, MARCH), None, APRIL + day * DAY)
    assert tuple(dict(found.forecast).values()) == ("2020-04", spent, forecast)


def test_activity_counts_each_batch_once(books):
    march = [r for r in books.traffic() if r.created_at < APRIL]
    batches = Counter(model for model, batch in {(r.model, r.batch_id) for r in march} if batch)
    found = books.reports.activity(Scope(ORG), MARCH + DAY)
    assert {model: activity.batches for (model, _), activity in found.items()} == batches
