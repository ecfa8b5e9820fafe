"""The dashboard in Chromium, over real traffic. Any error in the console fails a test."""

import csv
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from luminal.client import ApiError
from tests.dashboard.browsers import DESKTOP, PHONE, Tab, chromium, nanousd
from tests.e2e import graphs
from tests.platforms import eventually

MARKUP = """<img src=x onerror=alert(1)>"'&amp;<b>bold</b>"""
CREDIT = 1_234_567_891
EVERYONE = ["Overview", "Traffic", "Receipts"]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    tab = Tab(browser)
    yield tab
    tab.context.close()
    assert tab.errors == []


@pytest.fixture(scope="module")
def acme(platform, operator):
    """A customer with two keys, more receipts than fill a page, a failure, a cap and a credit."""
    operator.create_org("acme")
    with platform.client(operator.create_key(org="acme", role="admin", name="boss").key) as admin:
        admin.deploy(graphs.lookup(), "lookup", budget=0)
        app = admin.create_key(role="inference", name=MARKUP, cap_nanousd=10**9)
        with platform.client(app.key) as caller:
            for rows in range(1, 56):
                (caller if rows % 3 else admin).infer("lookup", {"ids": np.arange(rows) % 10})
            with pytest.raises(ApiError, match="range"):
                caller.infer("lookup", {"ids": np.array([99])})
            operator.credit(CREDIT, MARKUP, org="acme")
            receipts = admin.requests(limit=1000)
            yield SimpleNamespace(
                admin=admin,
                app=app,
                caller=caller,
                receipts=receipts,
                spent=sum(receipt.charge_nanousd for receipt in receipts),
                month=receipts[0].invoice,
            )


def expect_refusals(tab, *statuses):
    """Chromium logs each answer that is an error."""
    logged = [re.search(r"status of (\d+)", error) for error in tab.take_errors()]
    assert all(logged) and {int(found[1]) for found in logged} == set(statuses)


def test_the_overview_shows_the_sums_of_the_receipts(tab, acme):
    tab.enter(acme.admin).visit("overview?by=key")
    assert nanousd(tab.stat("Spend")) == acme.spent > 0
    assert nanousd(tab.stat("Forecast")) >= acme.spent
    expect(tab.stat("Requests")).to_have_text("55")
    by_key = Counter()
    for receipt in acme.receipts:
        by_key[MARKUP if receipt.key_id == acme.app.id else "boss"] += receipt.charge_nanousd
    ranking = tab.card("By key").get_by_role("listitem").all()
    shown = {i.get_by_role("link").text_content(): nanousd(i.locator(".money")) for i in ranking}
    assert shown == by_key
    spent, limit = tab.card("Caps").locator(".money").all()
    assert (nanousd(spent), nanousd(limit)) == (by_key[MARKUP], 10**9)

    tab.card("Spend over time").get_by_role("button", name="Show table").click()
    by_day = Counter()
    for receipt in acme.receipts:
        by_day[f"{receipt.created_at:%b} {receipt.created_at.day}"] += receipt.charge_nanousd
    assert (
        +Counter({day: sum(map(nanousd, row)) for day, *row in tab.rows("Spend by key")}) == by_day
    )


def test_traffic_counts_what_the_receipts_say(tab, acme):
    tab.enter(acme.admin).visit("traffic?period=day&model=lookup")
    cold = sum(receipt.load_ns > 0 for receipt in acme.receipts)
    figures = [tab.stat(label).text_content() for label in ("Requests", "Errors", "Cold starts")]
    assert figures == ["55", "1", str(cold)]
    answered = [receipt for receipt in acme.receipts if receipt.status == "ok"]
    medians = {phase: p50 for phase, p50, _, _ in tab.rows("Percentiles")}
    for phase, field in (("Queue", "queue_ns"), ("Execution", "batch_execution_ns")):
        figure, unit = medians[phase].split()
        ns = float(figure) * 1000 ** ["ns", "µs", "ms", "s"].index(unit)
        assert ns == pytest.approx(np.median([getattr(r, field) for r in answered]), rel=0.06)
    tab.link("1.8% of requests").click()
    assert [row[3] for row in tab.rows("Receipts")] == ["failed"]


def test_an_invoice_leads_down_to_a_receipt_that_explains_its_charge(tab, acme):
    tab.enter(acme.admin).link("Billing").click()
    tab.page.get_by_role("table", name="Invoices").get_by_role("link").first.click()
    ((model, device, count, _, _, charge),) = tab.rows("Usage")
    assert (model, device, count, nanousd(charge)) == ("lookup", "cpu", "56 receipts", acme.spent)
    summary = [nanousd(amount) for amount in tab.card("Summary").locator(".money").all()]
    assert summary == [acme.spent, -CREDIT, acme.spent - CREDIT, 0]

    tab.link("56 receipts of lookup").click()
    rows = tab.rows("Receipts")
    tab.link("Older").click()
    expect(tab.link("Newest")).to_be_visible()
    rows += tab.rows("Receipts")
    assert [nanousd(row[-1]) for row in rows] == [r.charge_nanousd for r in acme.receipts]

    tab.page.get_by_role("table").get_by_role("link").last.click()
    receipt, steps = acme.receipts[-1], tab.page.locator(".reckoning li > :last-child")
    expect(tab.page.get_by_text(receipt.id)).to_be_visible()
    batch, share, price, priced, charge = steps.all_text_contents()
    assert (batch, share) == (f"{receipt.batch_execution_ns:,} ns", f"{receipt.execution_ns:,} ns")
    assert nanousd(price.removesuffix(" a second")) == receipt.nanousd_per_second
    assert nanousd(priced) == nanousd(charge) == receipt.charge_nanousd


def test_an_invoice_prints_and_downloads(tab, acme):
    tab.enter(acme.admin).visit(f"billing/{acme.month}")
    with tab.page.expect_download() as download:
        tab.link("CSV").click()
    with download.value.path().open(newline="", encoding="utf-8-sig") as file:
        cells = {cell.removeprefix("'") for row in csv.reader(file) for cell in row}
    assert {"lookup", MARKUP} <= cells
    with tab.context.expect_page() as opened:
        tab.link("Print").click()
    expect(opened.value.get_by_text(MARKUP)).to_be_visible()


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_every_page_fits_and_keeps_markup_as_text(tab, acme, viewport):
    with_markup = ["overview?by=key", "keys", "audit", f"billing/{acme.month}"]
    with_markup += [f"receipts/{acme.receipts[0].id}", f"receipts?key={acme.app.id}"]
    others = ["traffic", "billing", "models", "models/lookup", "models/lookup/1", "playground"]
    tab.page.set_viewport_size(viewport)
    tab.enter(acme.admin)
    for path in with_markup + others:
        main = tab.visit(path).page.get_by_role("main")
        assert not main.get_by_role("alert").count(), path
        assert not main.locator("img, b").count(), path
        assert (MARKUP in main.inner_text()) == (path in with_markup), path
        assert tab.page.evaluate("document.documentElement.scrollWidth") == viewport["width"], path


def test_the_browser_itself_refuses_markup_and_inline_styles(tab, acme):
    tab.enter(acme.admin)
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    with tab.page.expect_console_message(lambda message: "style-src" in message.text):
        tab.page.evaluate("document.body.setAttribute('style', 'color: red')")
    assert len(tab.take_errors()) == 2


def test_a_link_signs_in_once_with_a_cookie_that_scripts_cannot_read(tab, acme):
    link = acme.admin.dashboard_link().url
    tab.page.goto(link)
    assert "login" not in tab.settled().page.url
    (cookie,) = tab.context.cookies()
    assert (cookie["httpOnly"], cookie["secure"], cookie["sameSite"]) == (True, True, "Strict")
    kept = tab.page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]")
    assert kept == ["", 0, 0]

    without_token = "fetch('/api/sessions/current', { method: 'DELETE' }).then((r) => r.json())"
    assert tab.page.evaluate(without_token)["error"]["code"] == "csrf"
    tab.page.reload()
    tab.settled().button("Sign out").click()
    expect(tab.page.get_by_label("API key")).to_be_visible()
    tab.page.goto(link)
    expect(tab.page.locator(".notice")).to_contain_text("luminal dashboard")
    assert tab.context.cookies() == []
    expect_refusals(tab, 401, 403)


def test_a_keyboard_alone_signs_in_and_makes_a_key(tab, platform, stranger):
    keyboard = tab.page.keyboard

    def tab_to(control):
        expect(control).to_be_visible()
        for _ in range(30):
            if control.evaluate("(element) => element === document.activeElement"):
                break
            keyboard.press("Tab")
        expect(control).to_have_css("outline-style", "solid")

    tab.page.goto(f"{platform.login.url}/dashboard")
    expect(tab.page.get_by_label("API key")).to_be_focused()
    keyboard.type("lm_wrong\n")
    expect(tab.page.get_by_role("alert")).to_contain_text("not known")
    keyboard.press("ControlOrMeta+a")
    keyboard.insert_text(stranger.login.api_key)
    keyboard.press("Enter")
    expect(tab.page.get_by_text("luminal chat MODEL")).to_be_visible()
    tab_to(tab.link("API keys"))
    keyboard.press("Enter")
    expect(tab.page.get_by_role("heading", name="API keys")).to_be_focused()
    tab_to(tab.button("Create key"))
    keyboard.press("Enter")
    keyboard.type("robot")
    for label, typed in (("Model", "chat"), ("Expires", "In 7"), ("Cap in dollars", "1e3\n")):
        tab_to(tab.page.get_by_label(label, exact=True))
        keyboard.type(typed)
    expect(tab.page.get_by_role("alert")).to_contain_text("is not an amount")
    keyboard.press("ControlOrMeta+a")
    keyboard.type("999999999.999999999\n")  # More digits than a float has.
    secret = tab.page.locator("dialog code").text_content()
    keyboard.press("Escape")
    expect(tab.page.get_by_role("row", name="robot")).to_contain_text("$999,999,999.999999999")
    expect(tab.button("Create key")).to_be_focused()
    assert secret not in tab.page.content()
    with platform.client(secret) as robot:
        made, (cap,) = robot.whoami().key, robot.caps()
    assert (made.name, made.role, made.model) == ("robot", "inference", "chat")
    assert abs(made.expires_at - datetime.now(UTC) - timedelta(days=7)) < timedelta(hours=1)
    assert (cap.limit_nanousd, cap.period) == (10**18 - 1, "month")
    expect_refusals(tab, 401)


def test_an_admin_sets_and_removes_a_cap_and_revokes_a_key(tab, stranger):
    doomed = stranger.create_key(name="doomed")
    tab.enter(stranger).button("Set a cap").click()
    tab.page.get_by_label("Cap in dollars").fill("0.000000007")
    tab.button("Set cap").click()
    expect(tab.card("Caps")).to_contain_text("$0.00 of $0.000000007 a month")
    assert [(cap.key_id, cap.limit_nanousd) for cap in stranger.caps()] == [(None, 7)]
    tab.button("Remove the cap of Organisation").click()
    tab.button("Remove cap").click()
    expect(tab.card("Caps")).to_contain_text("No caps")

    tab.visit("keys").button("Revoke doomed").click()
    tab.button("Revoke key").click()
    expect(tab.page.get_by_role("row", name="doomed")).to_have_count(0)
    keys = stranger.keys()
    assert [key.id for key in keys if key.revoked_at] == [doomed.id]
    actions = [row[0] for row in tab.visit("audit").rows("Audit log")]
    assert actions[0] == f"revoke key {doomed.id}"

    tab.visit("keys").page.get_by_role("button", name="Revoke").click()
    tab.button("Revoke key").click()
    expect(tab.page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect_refusals(tab, 401)


def test_an_inference_key_is_offered_only_what_is_its_own(tab, acme):
    tab.enter(acme.caller)
    assert tab.menu() == [*EVERYONE, "Models", "Playground"]
    own = [receipt for receipt in acme.receipts if receipt.key_id == acme.app.id]
    assert nanousd(tab.stat("Spend")) == sum(receipt.charge_nanousd for receipt in own)
    assert not tab.card("Caps").get_by_role("button").count()
    assert not tab.visit("models/lookup").link("Explain").count()
    assert not tab.visit(f"receipts/{own[0].id}").page.locator("[href*=billing]").count()
    expect(tab.visit("keys").page.get_by_role("heading", level=1)).to_have_text("No such page")
    another = next(receipt for receipt in acme.receipts if receipt not in own)
    expect(tab.visit(f"receipts/{another.id}").page.get_by_role("alert")).to_contain_text(
        another.id
    )
    expect_refusals(tab, 404)


def test_the_operator_sees_the_fleet_and_a_customers_bill(tab, operator, acme):
    tab.enter(operator).visit("fleet")
    executors = sum(len(pool.executors) for pool in operator.fleet().pools)
    expect(tab.stat("Executors")).to_have_text(str(executors))
    assert len(tab.rows("Gateways")) == 1
    tab.page.get_by_label("Organisation").select_option("acme")
    assert nanousd(tab.stat("Spend")) == acme.spent
    assert tab.menu() == [*EVERYONE, "Billing", "API keys", "Audit log", "Fleet"]
    tab.visit(f"billing/{acme.month}").link("56 receipts of lookup").click()
    assert len(tab.rows("Receipts")) == 50


def test_the_report_of_a_version_is_the_compilers(tab, acme):
    explained = acme.admin.explain("lookup")
    tab.enter(acme.admin).visit("models/lookup").link("Explain").click()
    assert len(tab.rows("Kernels")) == len(explained.report["plans"][0]["kernels"])
    with tab.page.expect_download() as download:
        tab.link("With sources").click()
    assert download.value.path().read_text() == explained.html


@pytest.mark.long
def test_a_compile_shows_its_progress_with_no_reload(tab, stranger):
    tab.enter(stranger).visit("models")
    expect(tab.page.get_by_text("luminal deploy hf:")).to_be_visible()
    stranger.deploy(graphs.wide(), "wide", budget=600, wait="none")
    try:
        tab.visit("overview").visit("models")
        expect(tab.page.get_by_role("progressbar")).to_be_visible()
        tab.link("wide").focus()
        eventually(lambda: stranger.models()[0].state == "optimizing")
        expect(tab.page.get_by_role("row", name="wide")).to_contain_text("optimizing")
        expect(tab.link("wide")).to_be_focused()
    finally:
        stranger.delete("wide")
    expect(tab.page.get_by_text("No models yet")).to_be_visible()


@pytest.mark.usefixtures("smol")
def test_the_playground_shows_what_each_reply_cost_even_if_it_is_stopped(tab, client):
    page = tab.enter(client).visit("playground?model=chat").page
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Message").fill("What is the capital of France?")
    page.keyboard.press("Enter")
    expect(page.locator(".turn[aria-busy=false]")).to_contain_text(
        "The capital of France is Paris."
    )

    page.get_by_label("Max tokens").fill("1000")
    page.get_by_label("Message").fill(f"Write a very long story about {MARKUP}")
    with page.expect_response("**/v1/chat/completions"):
        tab.button("Send").click()
    tab.button("Stop").click()
    expect(tab.link("Receipt")).to_have_count(2)
    expect(page.locator(".turn.mine").last).to_contain_text(MARKUP)
    stopped, whole = client.requests()
    assert (whole.status, stopped.status) == ("ok", "cancelled")
    assert stopped.input_tokens > whole.input_tokens + whole.output_tokens
    costs = [nanousd(cost) for cost in page.locator(".chat .money").all()]
    assert costs == [whole.charge_nanousd, stopped.charge_nanousd, client.usage().charge_nanousd]
    assert all("status of 404" in error for error in tab.take_errors())  # A receipt still to come.
