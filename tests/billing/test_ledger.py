from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from sqlalchemy.exc import IntegrityError

from luminal_billing.audit import audit
from luminal_billing.periods import month_of
from luminal_billing.scope import Scope
from luminal_billing.shares import Spent
from luminal_infra.errors import NotFoundError
from tests.billing.books import APRIL, DAY, HOUR, JUNE, MARCH, MAY, ORG, OTHER, commit


def named(receipt, name):
    return receipt.model_copy(update={"id": name})


def test_a_month_is_that_of_utc():
    assert month_of(datetime(2020, 4, 1, 1, tzinfo=timezone(timedelta(hours=2)))) == (MARCH, APRIL)
    assert month_of(datetime(2030, 12, 31, tzinfo=UTC))[1] == datetime(2031, 1, 1, tzinfo=UTC)


def test_the_first_receipt_with_an_id_stands_and_is_alone_reported_as_new(books):
    first, second, third, fresh = books.batch(1111, [1, 10, 100, 1000])
    twice = [(ORG, first), (ORG, named(second, first.id))]
    with books.database.write() as connection:
        assert books.ledger.append(connection, twice) == [(ORG, first)]
        again = [(ORG, named(third, first.id)), (ORG, fresh)]
        assert books.ledger.append(connection, again) == [(ORG, fresh)]
    assert books.ledger.receipt(Scope(ORG), first.id).charge_nanousd == 1
    assert books.reports.usage(Scope(ORG), MARCH, APRIL)[0].charge_nanousd == 1001
    assert (books.ledger.has(first.id), books.ledger.has(second.id)) == (True, False)


def test_a_cancelled_request_counts_and_pays_for_what_was_not_waived(books):
    books.append(books.ticket().generated(Spent(execution_ns=14, waived_ns=99), cancelled=True))
    totals, _ = books.reports.usage(Scope(ORG), MARCH, APRIL)
    assert (totals.requests, totals.failed_requests, totals.charge_nanousd) == (1, 0, 14)
    assert [r.status for r in books.ledger.receipts(Scope(ORG), 9, failed=False)] == ["cancelled"]


def test_a_receipt_is_hidden_from_other_organisations_and_keys(books):
    receipt = books.charge(1)
    for scope in (Scope(OTHER), Scope(ORG, books.keys[1].id)):
        with pytest.raises(NotFoundError):
            books.ledger.receipt(scope, receipt.id)
        assert books.ledger.receipts(scope.narrowed(key_id=receipt.key_id), 9) == []


@pytest.mark.parametrize("failed", [None, True, False])
def test_pages_of_any_filter_hold_each_matching_receipt_once_and_in_order(books, failed):
    made = sorted(books.traffic(), key=lambda r: (r.created_at, r.id), reverse=True)
    start, end = APRIL - 9.3 * DAY, APRIL + 1.5 * HOUR
    key = books.keys[1].id
    for asked in ({}, {"model": "b"}, {"key_id": key, "device": "t4"}, {"price_version": 3}):
        expected = [
            r.id
            for r in made
            if vars(r).items() >= asked.items()
            and start <= r.created_at < end
            and failed in (None, r.status == "failed")
        ]
        scope, which = Scope(ORG).narrowed(**asked), {"failed": failed, "start": start, "end": end}
        found = []
        while page := books.ledger.receipts(scope, 17, before=(found or [None])[-1], **which):
            found += (receipt.id for receipt in page)
        assert found == expected != []


def test_what_was_spent_between_midnights_is_the_sum_of_the_receipts(books):
    made = books.traffic()
    days = [None, MARCH + 20 * DAY, APRIL - DAY, APRIL, APRIL + 2 * DAY, MAY + DAY]
    with books.database.read() as connection:
        for key in (None, books.keys[1].id):
            for at, since in enumerate(days):
                for until in (*days[at + 1 :], None):
                    assert books.ledger.spent(connection, ORG, key, since, until) == sum(
                        r.charge_nanousd
                        for r in made
                        if (since or MARCH) <= r.created_at < (until or JUNE)
                        and key in (None, r.key_id)
                    )


def test_gateways_that_append_and_close_at_once_lose_nothing(books):
    """They name the organisations in opposite orders, which would deadlock careless locks."""
    ours = [(ORG, books.batch(7, [1])[0]) for _ in range(120)]
    theirs = [(OTHER, books.batch(5, [1], key=books.other_key)[0]) for _ in ours]
    pairs = list(zip(ours, theirs, strict=True))

    def append(share, order):
        for number, pair in enumerate(share):
            commit(books.database, pair[::order])
            if number == 20:
                books.invoices.close_due(APRIL + HOUR)

    shares = [(pairs[:80], 1), (pairs[:39:-1], -1), (pairs[::3], -1)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(append, *zip(*shares, strict=True)))
    april, march = books.invoices.all(ORG, APRIL + HOUR)
    assert (march.status, march.total_nanousd + april.total_nanousd) == ("final", 7 * 120)
    assert march.total_nanousd and april.total_nanousd
    assert audit(books.database, APRIL + HOUR).mismatches == []


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE receipts SET charge_nanousd = 0",
        "DELETE FROM receipts",
        "REPLACE INTO prices SELECT * FROM prices",
        "UPDATE prices SET nanousd_per_second = 0",
        "UPDATE adjustments SET reason = ''",
        "DELETE FROM adjustments",
        "UPDATE invoices SET due_cents = 0",
        "DELETE FROM invoices",
    ],
)
def test_the_database_refuses_to_change_the_past(books, statement, request):
    if statement.startswith("REPLACE") and request.config.getoption("postgres"):
        pytest.skip("Only SQLite has this statement.")
    books.charge(1)
    books.credit(1, MARCH)
    books.invoices.close_due(MAY)
    with pytest.raises(IntegrityError, match="append-only"), books.database.write() as connection:
        connection.exec_driver_sql(statement)


def test_a_repeat_is_free_for_a_day_after_each_charge(books):
    ids = []
    for hours in (0, 1, 23.9, 24, 47, 100):
        moment = MARCH + timedelta(hours=23 + hours)
        ids.append(books.ledger.repeatable_id("ab" * 32, moment))
        attempt, answer = books.batch(2, [1, 1], moment)
        books.append(named(attempt, f"{ids[-1]}-{len(ids)}"), named(answer, ids[-1]))
    assert [ids.index(each) for each in ids] == [0, 0, 0, 3, 3, 5]
