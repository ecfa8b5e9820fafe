"""The billing routes and commands, on the real application in this process."""

import base64
import hashlib
import json
import re
import sys

import pytest

from luminal.cli import main
from luminal_billing.auditing import Audits
from tests.billing.books import APRIL, CENT, HOUR, MARCH, MAY
from tests.billing.test_audit import tamper
from tests.gateway.gateways import Gateway, fault


@pytest.fixture
def gateway(books, tmp_path):
    gateway = Gateway(books.database, tmp_path)
    with books.database.read() as connection:
        url = connection.engine.url.render_as_string(hide_password=False)
    gateway.services.billing_audits = Audits(url)
    return gateway


@pytest.fixture
def http(gateway, books):
    return gateway.http(books.keys[0].key)


@pytest.fixture
def luminal(gateway, monkeypatch, capsys):
    """Gives the status, stdout and stderr of a command of the operator's."""
    key = gateway.key("default", "operator").key
    monkeypatch.setenv("LUMINAL_URL", gateway.services.url)
    monkeypatch.setenv("LUMINAL_API_KEY", key)
    monkeypatch.setattr("httpx.Client", lambda **_: gateway.http(key))

    def run(command):
        monkeypatch.setattr(sys, "argv", ["luminal", *command.split()])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, *capsys.readouterr()

    return run


def test_each_receipt_is_under_exactly_one_invoice_line(books, http):
    made = [books.charge(5, MARCH)]
    books.invoices.close_due(APRIL + HOUR)
    made += books.traffic(100)
    books.invoices.close_due(MAY + HOUR)
    reached = []
    for summary in http.get("/api/invoices").json():
        assert "lines" not in summary
        for line in http.get(f"/api/invoices/{summary['month']}").json()["lines"]:
            receipts = http.get(f"{line['receipts']}&limit=1000").json()
            assert sum(r["charge_nanousd"] for r in receipts) == line["charge_nanousd"]
            assert {r["invoice"] for r in receipts} == {summary["month"]}
            reached += (r["id"] for r in receipts)
    assert sorted(reached) == sorted(r.id for r in made)


def test_an_inference_key_sees_only_its_own_series(books, gateway):
    books.charge(1, key=books.keys[0])
    books.charge(20, key=books.keys[1])
    http, path = gateway.http(books.keys[1].key), "/api/usage/series?start=2020-03-01"
    for query, charge in (("", 20), (f"&key={books.keys[0].id}", 0), ("&model=a@2", 0)):
        assert http.get(path + query).json()["total"]["charge_nanousd"] == charge


def test_the_page_allows_its_own_style_and_nothing_else(books, http):
    books.charge(1)
    page = http.get("/api/invoices/2020-03?format=html")
    style = re.search("<style>(.*)</style>", page.text, re.DOTALL)[1]
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = page.headers["Content-Security-Policy"]
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")


def test_the_widest_period_is_answered(books, http):
    books.charge(3)
    period = "start=0001-01-01T00:00:00&end=9999-12-31T23:59:59"
    assert http.get(f"/api/usage?{period}").json()["charge_nanousd"] == 3
    assert len(http.get(f"/api/requests?{period}&model=a").json()) == 1


def test_bad_input_is_refused_with_its_cause(http):
    causes = {
        "invoices/2020-13": "should be a month",
        "invoices/2020-03?format=pdf": "format",
        "usage/series?start=2020-03-02&end=2020-03-01": "after it ends",
        "usage/series?start=0001-01-01T00:00:00": "over 200 months",
        "requests?model=a@latest": "model",
        "requests?device=%00": "NUL",
        "requests/req_%00": "NUL",
        "requests?price_version=99999999999999999999": "price_version",
    }
    for path, cause in causes.items():
        status, message = fault(http.get(f"/api/{path}"))
        assert status == 400 and cause in message, path


def test_the_operator_credits_and_corrects_and_exports_an_invoice(books, luminal, tmp_path):
    receipt = books.charge(300 * CENT)
    books.invoices.close_due(MAY)
    for command in ("credit 0.75 --id once", "credit 0.75 --id once", "credit 0.25 --take-back"):
        assert luminal(f"billing {command} --reason Outage --org acme")[0] == 0
    assert "$2.00 off" in luminal(f"billing correct {receipt.id} 1 --reason Slow --org acme")[2]
    draft, final = json.loads(luminal("invoices --org acme --json")[1])
    assert (draft["total_nanousd"], final["due_cents"]) == (-250 * CENT, 300)
    assert re.search(
        r"correction: Slow +-\$2.00", luminal(f"invoices {draft['month']} --org acme")[1]
    )
    assert luminal("invoices 2020-03 --org acme --csv")[1].endswith(",3000000000,3.000000000\n")
    assert luminal(f"invoices 2020-03 --org acme --html -o {tmp_path}/march.html")[0] == 0
    assert "Invoice for March 2020" in (tmp_path / "march.html").read_text()
    assert luminal("invoices --csv")[0] == 2


def test_the_audit_command_names_a_mismatch_and_exits_1(books, luminal):
    receipt = books.charge(100)
    status, _, summary = luminal("billing audit")
    assert status == 0 and "Receipts: 1, worth $0.0000001. Mismatches: none." in summary
    tamper(books.database, "UPDATE receipts SET charge_nanousd = 101")
    status, printed, _ = luminal("billing audit")
    assert status == 1 and f"acme: receipt {receipt.id}: charge_nanousd is 101" in printed


def test_the_operator_may_name_an_organisation_in_the_query_or_in_the_body(gateway, http):
    operator = gateway.http(gateway.key("default", "operator").key)
    gift = {"reason": "Welcome", "nanousd": CENT}
    operator.post("/api/credits?org=acme", json=gift | {"id": "a"}).raise_for_status()
    operator.post("/api/credits", json=gift | {"id": "b", "org": "acme"}).raise_for_status()
    assert [entry["id"] for entry in http.get("/api/adjustments").json()] == ["a", "b"]
    assert operator.post("/api/keys?org=acme", json={}).json()["org"] == "acme"
