"""The product's metering, caps, ledger and invoices in a seeded simulation, before an auditor."""

import asyncio
import logging
import secrets
from random import Random

import pytest
from sqlalchemy import false

from luminal_billing import leases, receipts, summaries
from luminal_billing.audit import audit
from luminal_billing.ledger import Ledger
from luminal_billing.writer import LedgerWriter
from luminal_gateway import metering
from tests.billing import virtual
from tests.billing.auditor import Finding
from tests.billing.simulated import LEASE_LIFE, World

SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 40))]


@pytest.fixture
def simulate(database, tmp_path, monkeypatch, caplog):
    def simulate(seed):
        world = World(database, tmp_path, random := Random(seed))
        monkeypatch.setattr(metering, "now", world.now)
        monkeypatch.setattr(leases, "LIFE", LEASE_LIFE)
        virtual.run(world.run(), random)
        return world

    caplog.set_level(logging.CRITICAL)
    return simulate


@pytest.mark.parametrize("seed", SEEDS)
def test_no_nanodollar_is_lost_or_doubled_and_no_cap_exceeded(database, simulate, seed):
    world = simulate(seed)
    assert audit(database, world.now()).mismatches == []
    assert {200, 402, 499, 503, "unanswered", "changes of caps"} <= world.seen.keys()
    assert any(receipt["waived_nanousd"] for receipt in world.auditor.receipts())


def forget_other_leases(patch):
    patch(leases, "_HELD", leases._HELD.where(false()))


def trust_an_expired_lease(patch):
    draw = leases._draw
    patch(leases, "_draw", lambda *arguments: draw(*arguments) or True)


def charge_repeats(patch):
    patch(Ledger, "repeatable_id", lambda *_: f"req_{secrets.token_hex(16)}")


def answer_before_the_commit(patch):
    write = LedgerWriter.write

    async def hasty(writer, entry):
        asyncio.ensure_future(write(writer, entry)).add_done_callback(asyncio.Task.exception)
        return entry.receipt.charge_nanousd

    patch(LedgerWriter, "write", hasty)


def round_down(patch):
    patch(receipts, "charge", lambda ns, rate: ns * rate // 10**9)


def sum_one_nanodollar_too_many(patch):
    count = summaries.Tally.count

    def generous(tally, receipt):
        count(tally, receipt)
        tally.charge_nanousd += receipt.status == "cancelled"

    patch(summaries.Tally, "count", generous)


@pytest.mark.parametrize(
    ("plant", "seed", "finding"),
    [
        (forget_other_leases, 0, "Over a cap"),
        pytest.param(trust_an_expired_lease, 24, "Over a cap", marks=pytest.mark.long),
        (charge_repeats, 0, "Charged twice"),
        (answer_before_the_commit, 0, "without a receipt"),
        (round_down, 0, "A wrong charge"),
        pytest.param(sum_one_nanodollar_too_many, 1, "A wrong invoice", marks=pytest.mark.long),
    ],
)
def test_the_auditor_finds_a_planted_fault(database, simulate, monkeypatch, plant, seed, finding):
    """Not every seed meets every fault, so a change to the order of events may need another."""
    plant(monkeypatch.setattr)
    with pytest.RaisesGroup(pytest.RaisesExc(Finding, match=finding), allow_unwrapped=True):
        simulate(seed)
