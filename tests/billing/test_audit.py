"""Faults are planted behind the database's guards, and the audit must name each."""

import pytest

from luminal_billing.audit import audit
from tests.billing.books import APRIL, CENT, HOUR, MARCH, MAY, ORG, OTHER, TICK


@pytest.fixture
def billed(books):
    """March is final. The batch b0 holds r1 and r2, which are on either side of its end."""
    first, second = books.batch(4 * CENT, [1, 3], APRIL - TICK)
    books.append(first, second.model_copy(update={"created_at": APRIL}))
    books.correct(first, 0, MARCH)
    books.credit(CENT, MARCH)
    books.invoices.close_due(APRIL + HOUR)
    return books


def tamper(database, statement):
    with database.write() as connection:
        if connection.dialect.name == "sqlite":
            listing = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
            for (name,) in connection.exec_driver_sql(listing).all():
                connection.exec_driver_sql(f"DROP TRIGGER {name}")
        else:
            connection.exec_driver_sql("DROP FUNCTION refuse_change CASCADE")
        assert connection.exec_driver_sql(statement).rowcount


def test_sound_books_pass(billed):
    made = billed.traffic()  # Its part of March is late.
    capped = billed.batch(50, [1], APRIL)[0]
    billed.append(capped.model_copy(update={"charge_nanousd": 20, "waived_nanousd": 30}))
    billed.append(billed.batch(0, [1, 1])[0])  # The other request of its batch was a free repeat.
    billed.invoices.close_due(MAY + HOUR)
    found = audit(billed.database, MAY + HOUR, ORG)
    assert (found.mismatches, found.receipts, found.invoices) == ([], len(made) + 4, 3)
    assert found.charge_nanousd == 4 * CENT + 20 + sum(r.charge_nanousd for r in made)
    assert audit(billed.database, MAY).orgs == ["acme", "other"]


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        (
            "UPDATE receipts SET charge_nanousd = 5 WHERE id = 'r1'",
            "receipt r1: charge_nanousd is 5, and should be 10000000",
        ),
        ("UPDATE prices SET nanousd_per_second = 1", "receipt r2: nanousd_per_second is"),
        ("UPDATE prices SET device = 'h100'", "used in 2020-03: device is cpu, and should be h100"),
        ("UPDATE receipts SET work = 2", "receipt r1: 10000000 ns is not 2 parts in 4"),
        ("UPDATE receipts SET batch_execution_ns = 1", "receipt r1: its share of 10000000 ns"),
        ("UPDATE receipts SET invoice = '2020-03'", "receipt r2: it is of 2020-04"),
        (
            "UPDATE receipts SET waived_nanousd = -1, charge_nanousd = charge_nanousd + 1",
            "receipt r1: a negative amount",
        ),
        (
            "UPDATE receipts SET execution_ns = 20000000, work = 2 WHERE id = 'r1'",
            "batch b0: its shares come to 50000000 ns, but it ran for 40000000 ns",
        ),
        ("UPDATE receipts SET execution_ns = 0 WHERE id = 'r1'", "batch b0: its shares come to 3"),
        ("UPDATE receipts SET queue_ns = 9", "latencies differ"),
        ("DELETE FROM receipts WHERE id = 'r2'", "invoice 2020-04, line of a at price 1"),
        ("DELETE FROM summaries WHERE span = 'hour'", "summary of the hour from 2020-03-31 23:00"),
        ("UPDATE summaries SET requests = 2 WHERE span = 'day'", "summary of the day from 2020-04"),
        ("UPDATE summaries SET model = 'b' WHERE span = 'month'", "line of b at price 1"),
        ("UPDATE invoices SET lines = '[]'", "invoice 2020-03, line of a at price 1"),
        ("UPDATE invoices SET due_cents = 1", "invoice 2020-03: due_cents is 1, and should be 0"),
        ("UPDATE invoices SET total_nanousd = 0", "invoice 2020-04: brought_forward_nanousd is 0"),
        ("DELETE FROM adjustments WHERE id = 'gift'", "invoice 2020-03: adjustments_nanousd"),
        ("UPDATE adjustments SET charge_nanousd = 1 WHERE id = 'fix'", "correction fix: amount"),
    ],
)
def test_a_planted_fault_is_named(billed, statement, named):
    assert audit(billed.database, APRIL).mismatch_count == 0
    tamper(billed.database, statement)
    found = audit(billed.database, APRIL)
    assert named in "\n".join(f"{each.subject}: {each.fault}" for each in found.mismatches)
    assert found.mismatch_count == len(found.mismatches)
    assert audit(billed.database, APRIL, OTHER).mismatches == []


def test_the_audit_of_a_month_covers_its_late_usage_and_no_later_month(billed):
    late = billed.charge(7, MARCH)
    billed.charge(8, MAY)
    tamper(billed.database, "UPDATE receipts SET charge_nanousd = 9 WHERE charge_nanousd < 9")
    subjects = [each.subject for each in audit(billed.database, MAY, ORG, "2020-04").mismatches]
    assert [each for each in subjects if each.startswith("receipt")] == [f"receipt {late.id}"]
