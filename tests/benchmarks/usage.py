"""The dashboard and its routes, on a real platform whose ledger holds a year of receipts."""

import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from luminal_infra.schema import now
from tests.benchmarks.history import fill
from tests.benchmarks.table import heading, row, timed
from tests.dashboard.browsers import Tab, chromium
from tests.platforms import Platform

REPEATS = 9
_TIME_A_VISIT = """(hash) => new Promise((done) => {
    const [main, start] = [document.querySelector("main"), performance.now()];
    const finish = () => done(performance.now() - start);
    new MutationObserver((_, observer) => {
        if (main.ariaBusy !== "false") return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(finish));
    }).observe(main, { attributeFilter: ["aria-busy"] });
    location.hash = hash;
})"""


def run(receipts=10_000_000):
    with tempfile.TemporaryDirectory() as folder:
        with timed("Filling"):
            key = fill(Path(folder), receipts)
        with Platform(Path(folder)).running() as platform:
            with platform.http(key) as http:
                time_routes(http)
            with platform.client(key) as client, chromium() as browser:
                time_pages(Tab(browser).enter(client), client.invoices()[6].month)
            with timed("Auditing a month"):
                found = platform.json(
                    "billing", "audit", "--month", f"{now() - timedelta(99):%Y-%m}"
                )
            print(f"{found['receipts']:,} receipts, {found['mismatch_count']} mismatches")


def time_routes(http):
    heading("Route, for the largest organisation", "First, ms", "Median, ms", "Slowest, ms")
    for title, path in routes(http).items():
        times = []
        for _ in range(REPEATS):
            start = time.perf_counter()
            http.get(path).raise_for_status()
            times.append((time.perf_counter() - start) * 1000)
        row(title, times[0], statistics.median(times), max(times))


def time_pages(tab, month):
    """From following a link until the page is painted with its figures."""
    pages = {
        "Overview": "",
        "Overview, last month by key": "?period=previous&by=key",
        "Traffic": "traffic",
        "Traffic, 24 hours": "traffic?period=day",
        "Receipts": "receipts",
        "Receipts that failed": "receipts?failed=true",
        "Billing": "billing",
        "An invoice": f"billing/{month}",
        "API keys": "keys",
    }
    heading("Page, in Chromium", "First, ms", "Median, ms", "Slowest, ms")
    for title, path in pages.items():
        times = [
            float(tab.visit("playground").page.evaluate(_TIME_A_VISIT, f"#/{path}"))
            for _ in range(REPEATS)
        ]
        assert not tab.page.get_by_role("alert").count() and not tab.errors
        row(title, times[0], statistics.median(times), max(times))


def routes(http):
    def last(days):
        return f"start={now() - timedelta(days):%FT%T}&end={now():%FT%T}"

    def rarest(of):
        return min(of, key=lambda each: each["requests"])

    month = http.get("/api/invoices").json()[6]["month"]
    line = rarest(http.get(f"/api/invoices/{month}").json()["lines"])
    groups = http.get(f"/api/usage?{last(90)}").json()["groups"]
    page = "/api/requests?limit=50"
    return {
        "Usage, this month": "/api/usage",
        "Usage, a year with ragged edges": f"/api/usage?{last(365)}",
        "Series, 24 hours": f"/api/usage/series?{last(1)}",
        "Series, 7 days by hour": f"/api/usage/series?{last(7)}&step=hour",
        "Series, 30 days": f"/api/usage/series?{last(30)}",
        "Series, 90 days": f"/api/usage/series?{last(90)}",
        "Series, a year by month": f"/api/usage/series?{last(365)}",
        "50 receipts": page,
        "50 receipts that failed": f"{page}&failed=true",
        **{
            f"50 receipts of the rarest {axis}": f"{page}&{axis}={rarest(groups[axis])['name']}"
            for axis in ("model", "key", "device")
        },
        "50 receipts of an old price": f"{page}&price_version=1",
        "50 receipts of the smallest invoice line": f"{line['receipts']}&limit=50",
        "Receipts of a model that has none": f"{page}&model=none",
        "Invoices": "/api/invoices",
        "The draft": f"/api/invoices/{now():%Y-%m}",
        "A final invoice as a page": f"/api/invoices/{month}?format=html",
    }
