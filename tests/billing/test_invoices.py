import csv
import io
import re

import pytest
from sqlalchemy import insert, select
from sqlalchemy.exc import IntegrityError

from luminal_billing.exports import as_csv, as_page
from luminal_infra.errors import ConflictError, NotFoundError
from luminal_infra.schema.ledger import adjustments, receipts
from tests.billing.books import APRIL, CENT, DAY, HOUR, JUNE, MARCH, MAY, ORG, OTHER, TICK


def overview(books, moment):
    return [(i.month, i.status, i.total_nanousd) for i in books.invoices.all(ORG, moment)]


def test_a_month_is_half_open_and_closes_an_hour_after_its_end(books):
    for nanousd, at in {1: MARCH, 10: APRIL - TICK, 100: APRIL}.items():
        books.charge(nanousd, at)
    books.invoices.close_due(APRIL + HOUR - TICK)
    assert overview(books, APRIL) == [("2020-04", "draft", 100), ("2020-03", "draft", 11)]
    books.invoices.close_due(APRIL + HOUR)
    assert overview(books, APRIL) == [("2020-04", "draft", 100), ("2020-03", "final", 11)]


def test_a_month_without_use_has_an_invoice_only_while_it_lasts(books):
    books.invoices.close_due(JUNE + DAY)
    assert overview(books, JUNE + DAY) == [("2020-06", "draft", 0)]
    with pytest.raises(NotFoundError, match="luminal invoices"):
        books.invoices.get(ORG, "2020-05", JUNE)


@pytest.mark.parametrize(("extra", "cents"), [(-1, 1), (0, 2)])
def test_the_total_is_rounded_once_and_half_up(books, extra, cents):
    for model in "abc":  # Each line alone would round to a cent.
        books.charge(CENT // 2 + extra * (model == "a"), model=model)
    assert books.invoices.get(ORG, "2020-03", MARCH).due_cents == cents


def test_what_comes_late_goes_on_the_next_invoice_and_the_final_one_stays(books):
    receipt = books.charge(1000)
    draft = books.invoices.get(ORG, "2020-03", APRIL)
    books.invoices.close_due(APRIL + HOUR)
    books.charge(200, APRIL - TICK)
    books.charge(30, APRIL)
    books.correct(receipt, 996, APRIL - TICK)
    books.invoices.close_due(JUNE)
    march, april = (books.invoices.get(ORG, month, JUNE) for month in ("2020-03", "2020-04"))
    assert march == draft.model_copy(update={"status": "final", "finalized_at": APRIL + HOUR})
    lines = [(line.used_in, line.charge_nanousd) for line in april.lines]
    assert (lines, april.total_nanousd) == ([("2020-03", 200), ("2020-04", 30)], 226)


@pytest.mark.parametrize("table", [receipts, adjustments])
def test_the_database_adds_nothing_to_a_final_invoice(books, table):
    books.charge(1)
    books.credit(1, MARCH)
    books.invoices.close_due(MAY)
    with pytest.raises(IntegrityError, match="is final"), books.database.write() as connection:
        row = dict(connection.execute(select(table)).mappings().one(), id="new")
        row.pop("number", None)
        connection.execute(insert(table).values(row))


def test_a_credit_is_carried_forward_until_it_is_used_up(books):
    books.credit(10 * CENT + 1, MARCH)
    for at in (MARCH, APRIL, JUNE):
        books.charge(4 * CENT, at)
    books.invoices.close_due(APRIL + HOUR)
    found = [(i.total_nanousd, i.due_cents) for i in books.invoices.all(ORG, JUNE)]
    assert found == [(2 * CENT - 1, 2), (-2 * CENT - 1, 0), (-6 * CENT - 1, 0)]


def test_an_adjustment_is_entered_once_for_its_id(books):
    receipt = books.charge(100)
    credit, correction = books.credit(5, MARCH), books.correct(receipt, 40, MARCH)
    books.invoices.close_due(MAY)
    assert (books.credit(5, MAY), books.correct(receipt, 40, MAY)) == (credit, correction)
    with pytest.raises(ConflictError, match="take a new one"):
        books.credit(6, MAY)
    with pytest.raises(ConflictError):
        books.correct(receipt, 41, MAY)
    assert overview(books, MAY) == [("2020-05", "draft", 0), ("2020-03", "final", 35)]


def test_a_correction_is_the_difference_from_the_charge_as_it_stands(books):
    receipt = books.charge(100)
    entries = [books.correct(receipt, n, MARCH, f"fix{at}") for at, n in enumerate([40, 40, 70])]
    assert [entry.amount_nanousd for entry in entries] == [-60, 0, 30]
    assert books.adjustments.all(ORG, receipt.id) == entries
    with pytest.raises(NotFoundError):
        books.correct(receipt, 0, MARCH, org=OTHER)


def test_the_csv_adds_up_and_keeps_what_users_typed_as_text(books):
    books.credit(CENT, MARCH - DAY, "earlier")
    books.charge(3 * CENT + 7, model="1e5")
    books.credit(2, MARCH, "007", '=HYPERLINK("x"), and more')
    rows = list(csv.DictReader(io.StringIO(as_csv(books.invoices.get(ORG, "2020-03", MARCH)))))
    assert [(row["kind"], row["amount_usd"]) for row in rows] == [
        ("usage", "0.030000007"),
        ("credit", "-0.000000002"),
        ("brought_forward", "-0.010000000"),
        ("total", "0.020000005"),
        ("due", "0.020000000"),
    ]
    typed = rows[0]["model"], rows[1]["adjustment_id"], rows[1]["reason"]
    assert typed == ("'1e5", "'007", '\'=HYPERLINK("x"), and more')


def test_the_page_shows_the_figures_and_keeps_what_users_typed_as_text(books):
    books.charge(1234 * CENT + 5)
    books.credit(34 * CENT, MARCH, reason="<script>alert(1)</script>")
    page = as_page(books.invoices.get(ORG, "2020-03", MARCH))
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    amounts = set(re.findall(r"−?\$[\d.]+", page))
    assert amounts >= {"$12.340000005", "−$0.340000000", "$12.000000005", "$12.00"}
