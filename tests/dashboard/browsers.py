"""Chromium, driven by Playwright, and a tab that notes whatever its pages complain of."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

import pytest
from playwright.sync_api import Browser, Locator, expect, sync_playwright

DESKTOP = {"width": 1280, "height": 860}
PHONE = {"width": 375, "height": 740}

_PROGRAMS = [
    *("chromium", "chromium-browser", "google-chrome"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
]
_LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_PATIENCE_MS = 60_000

expect.set_options(timeout=_PATIENCE_MS)


def find_chromium() -> str:
    """CI must not pass for want of a browser, and nor must a run that named one."""
    named = os.environ.get("CHROMIUM")
    program = next(filter(None, map(shutil.which, [named] if named else _PROGRAMS)), None)
    if program is None:
        give_up = pytest.fail if named or os.environ.get("CI") else pytest.skip
        give_up("needs Chromium or Chrome: install one, or name it in $CHROMIUM")
    return program


@contextmanager
def chromium() -> Iterator[Browser]:
    program = find_chromium()
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", *_LOOPBACK_ONLY]
        ) as browser,
    ):
        yield browser


class Tab:
    """With cookies of its own. Chromium reports each violation of the CSP as an error too."""

    def __init__(self, browser: Browser, **options) -> None:
        # The platform's certificate is its own, and the zone is not UTC so that a slip shows.
        defaults = {"viewport": DESKTOP, "ignore_https_errors": True, "timezone_id": "Pacific/Niue"}
        self.context = browser.new_context(**defaults | options)
        self.context.set_default_timeout(_PATIENCE_MS)
        self.errors: list[str] = []
        self.context.on("console", lambda m: m.type == "error" and self.errors.append(m.text))
        self.context.on("weberror", lambda failure: self.errors.append(str(failure.error)))
        self.page = self.context.new_page()

    def enter(self, client) -> "Tab":
        """As `luminal dashboard` does."""
        self.page.goto(client.dashboard_link().url)
        return self.settled()

    def visit(self, path: str) -> "Tab":
        self.page.evaluate(
            """(hash) => location.hash === hash || new Promise((done) => {
                addEventListener("hashchange", () => done(), { once: true });
                location.hash = hash;
            })""",
            f"#/{path}",
        )
        return self.settled()

    def settled(self) -> "Tab":
        expect(self.page.locator("main[aria-busy=false] h1")).to_be_visible()
        return self

    def take_errors(self) -> list[str]:
        """For a test that expects some."""
        taken, self.errors[:] = list(self.errors), []
        return taken

    def link(self, name: str) -> Locator:
        return self.page.get_by_role("link", name=name, exact=True)

    def button(self, name: str) -> Locator:
        within = "dialog" if self.page.locator("dialog").count() else "body"
        return self.page.locator(within).get_by_role("button", name=name, exact=True)

    def card(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def stat(self, label: str) -> Locator:
        return self.page.locator(f".stats dt:text-is('{label}') + dd")

    def rows(self, label: str) -> list[list[str]]:
        """The text in each cell of a table's body."""
        table = self.page.get_by_role("table", name=label, exact=True)
        expect(table).to_be_visible()
        return table.evaluate(
            "(t) => [...t.tBodies[0].rows].map((row) => [...row.cells].map((c) => c.textContent))"
        )

    def menu(self) -> list[str]:
        sections = self.page.get_by_role("navigation", name="Sections")
        return sections.get_by_role("link").all_inner_texts()


def nanousd(shown: str | Locator) -> int:
    """What the digits on the page say."""
    text = shown if isinstance(shown, str) else shown.text_content()
    amount = Decimal(text.replace("−", "-").replace("$", "").replace(",", "")).scaleb(9)
    assert amount == int(amount)
    return int(amount)
