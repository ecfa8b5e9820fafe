import asyncio

import pytest
from sqlalchemy import event

from luminal_billing.leases import Entry, Leases
from luminal_billing.ledger import Ledger
from luminal_billing.prices import PriceList
from luminal_billing.receipts import Ticket
from luminal_billing.scope import Scope
from luminal_billing.shares import Batch, Share
from luminal_billing.writer import LedgerWriter
from luminal_gateway.accounts import Accounts
from luminal_infra.errors import UnavailableError
from luminal_infra.schema import now


@pytest.fixture
def entry(database):
    accounts = Accounts(database)
    accounts.create_org("acme")
    key, price = accounts.create_key(1, "deploy"), PriceList(database).set("cpu", 10**9)

    def make(name, ns=1, org_id=1):
        ticket = Ticket(name, key.id, now(), "model", 1, "artifact", price)
        return Entry(org_id, ticket.answered([Share(Batch(name, 1, 1, ns), 1, ns, 0, 0)]))

    return make


@pytest.fixture
def writer(database):
    return LedgerWriter(Leases(database, Ledger(database)))


def test_receipts_that_come_together_share_one_commit(database, writer, entry):
    commits, database.write_at_once = [], lambda work: None  # So the engine sees each commit.
    event.listen(database._engine, "commit", commits.append)

    async def work():
        entries = entry("a", 1), entry("b", 2), entry("a", 3), entry("c", 4)
        return await asyncio.gather(*map(writer.write, entries))

    assert asyncio.run(work()) == [1, 2, 0, 4] and len(commits) == 1


def test_a_receipt_waits_for_another_writer_without_blocking_the_loop(database, writer, entry):
    async def work():
        with database.write() as connection:
            Ledger.lock(connection, [1])
            writing = asyncio.create_task(writer.write(entry("a")))
            await asyncio.sleep(0.05)
            assert not writing.done()
        return await writing

    assert asyncio.run(work()) == 1


def test_a_steady_flow_of_receipts_does_not_grow_sqlites_log(tmp_path, database, writer, entry):
    async def work():
        for number in range(1000):  # Each adds four pages or more.
            await writer.write(entry(f"r{number}"))

    if not (log := tmp_path / "luminal.db-wal").exists():
        pytest.skip("Only SQLite has this log.")
    asyncio.run(work())
    assert log.stat().st_size < 2500 * 4096


def test_a_receipt_that_cannot_be_written_fails_its_request_only(database, writer, entry):
    async def work():
        with pytest.raises(UnavailableError, match="nothing was charged"):
            await writer.write(entry("of no organisation", org_id=2))
        await writer.write(entry("good"))

    asyncio.run(work())
    assert [found.id for found in Ledger(database).receipts(Scope(1), 9)] == ["good"]
