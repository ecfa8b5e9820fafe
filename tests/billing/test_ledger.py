import asyncio
from datetime import UTC, datetime, timedelta, timezone

import pytest
from sqlalchemy.exc import IntegrityError

from luminal_billing.ledger import Ledger, Scope, month_of
from luminal_billing.prices import PriceList
from luminal_billing.receipts import Ticket
from luminal_billing.shares import Batch, Share, Spent
from luminal_billing.writer import LedgerWriter
from luminal_gateway.accounts import Accounts
from luminal_infra.errors import UnavailableError

MARCH, APRIL = datetime(2030, 3, 1, tzinfo=UTC), datetime(2030, 4, 1, tzinfo=UTC)
ORG = 1


@pytest.fixture
def ledger(database):
    return Ledger(database)


@pytest.fixture
def receipt(database):
    """Makes receipts at 2 nano-dollars a microsecond."""
    accounts = Accounts(database)
    accounts.create_org("acme")
    key, price = accounts.create_key(ORG, "deploy"), PriceList(database).set("cpu", 2_000_000)

    def make(name, microseconds=1, at=MARCH, model="a", error=None, cancelled=False):
        ticket, ns = Ticket(name, key.id, at, model, 1, "artifact", price), microseconds * 1000
        share = Share(Batch("batch", 1, 1, ns), 1, ns, queue_ns=10**9, load_ns=10**9)
        if cancelled:
            return ticket.generated(Spent(execution_ns=ns, waived_ns=10**9), cancelled=True)
        return ticket.failed(error) if error else ticket.answered([share])

    return make


def append(ledger, *receipts):
    ledger.append([(ORG, receipt) for receipt in receipts])


def test_usage_covers_its_start_but_not_its_end(ledger, receipt):
    tick = timedelta(microseconds=1)
    times = {1: MARCH - tick, 10: MARCH, 100: APRIL - tick, 1000: APRIL}
    append(ledger, *(receipt(f"r{n}", n, at, model=f"m{n}") for n, at in times.items()))
    append(ledger, receipt("bad", 5, error="No.", model="m10"))
    totals, groups = ledger.usage(Scope(ORG), MARCH, APRIL)
    assert (totals.requests, totals.failed_requests, totals.charge_nanousd) == (2, 1, 220)
    assert [(g.name, g.charge_nanousd) for g in groups["model"]] == [("m10", 20), ("m100", 200)]
    assert [group.name for group in groups["day"]] == ["2030-03-01", "2030-03-31"]


def test_a_cancelled_request_counts_and_pays_for_what_was_not_waived(ledger, receipt):
    append(ledger, receipt("r", 7, cancelled=True))
    totals, _ = ledger.usage(Scope(ORG), MARCH, APRIL)
    assert (totals.requests, totals.failed_requests, totals.charge_nanousd) == (1, 0, 14)
    assert [r.status for r in ledger.receipts(Scope(ORG), 9, failed=False)] == ["cancelled"]


def test_a_month_is_that_of_utc():
    assert month_of(datetime(2030, 4, 1, 1, tzinfo=timezone(timedelta(hours=2)))) == (MARCH, APRIL)
    assert month_of(datetime(2030, 12, 31, tzinfo=UTC))[1] == datetime(2031, 1, 1, tzinfo=UTC)


def test_the_first_receipt_with_an_id_stands(ledger, receipt):
    append(ledger, receipt("r", 1), receipt("r", 50))
    append(ledger, receipt("r", 99))
    assert [found.charge_nanousd for found in ledger.receipts(Scope(ORG), 10)] == [2]


def test_pages_miss_no_receipt_of_the_same_instant(ledger, receipt):
    append(ledger, *(receipt(name) for name in "abcde"))
    assert [found.id for found in ledger.receipts(Scope(ORG), 2)] == ["e", "d"]
    assert [found.id for found in ledger.receipts(Scope(ORG), 9, before="d")] == ["c", "b", "a"]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE receipts SET charge_nanousd = 0",
        "DELETE FROM receipts",
        "REPLACE INTO receipts SELECT * FROM receipts",
        "UPDATE prices SET nanousd_per_second = 0",
    ],
)
def test_the_database_refuses_to_change_the_past(database, ledger, receipt, statement, request):
    if statement.startswith("REPLACE") and request.config.getoption("postgres"):
        pytest.skip("Only SQLite has this statement.")
    append(ledger, receipt("r"))
    with pytest.raises(IntegrityError, match="append-only"), database.write() as connection:
        connection.exec_driver_sql(statement)


def test_receipts_that_come_together_share_one_commit(ledger, receipt, monkeypatch):
    commits, commit = [], ledger.append
    monkeypatch.setattr(
        ledger, "append", lambda entries: (commit(entries), commits.append(entries))
    )

    async def work():
        writer = LedgerWriter(ledger)
        await asyncio.gather(*(writer.write(ORG, receipt(name)) for name in "abc"))

    asyncio.run(work())
    assert [len(entries) for entries in commits] == [len(ledger.receipts(Scope(ORG), 9))] == [3]


def test_a_receipt_that_cannot_be_written_fails_its_request_only(ledger, receipt):
    async def work():
        writer = LedgerWriter(ledger)
        with pytest.raises(UnavailableError, match="nothing was charged"):
            await writer.write(ORG + 1, receipt("of no organisation"))
        await writer.write(ORG, receipt("good"))

    asyncio.run(work())
    assert [found.id for found in ledger.receipts(Scope(ORG), 9)] == ["good"]


def test_a_repeat_is_free_for_a_day_after_each_charge(ledger, receipt):
    ids = []
    for hours in (0, 1, 23.9, 24, 47, 100):
        moment = MARCH + timedelta(hours=23 + hours)
        ids.append(ledger.repeatable_id("ab" * 32, moment))
        attempt = receipt(f"{ids[-1]}-{len(ids)}", at=moment, cancelled=True)
        ledger.append([(ORG, attempt), (ORG, receipt(ids[-1], at=moment))])
    assert [ids.index(each) for each in ids] == [0, 0, 0, 3, 3, 5]
