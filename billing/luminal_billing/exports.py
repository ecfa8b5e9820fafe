"""An invoice for a spreadsheet, and for a printer."""

import base64
import csv
import hashlib
import io
from collections.abc import Iterator
from datetime import timedelta
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from luminal.client.invoices import Invoice
from luminal.money import NANOUSD_PER_CENT, billionths, dollars

_COLUMNS = (
    *("org", "invoice", "status", "kind", "used_in", "model", "device", "price_version"),
    *("usd_per_second", "requests", "failed_requests", "execution_ns", "waived_nanousd"),
    *("adjustment_id", "request_id", "reason", "amount_nanousd", "amount_usd"),
)
_TYPED_BY_USERS = ("org", "model", "device", "adjustment_id", "reason")
_STYLE = (files(__package__) / "invoice.css").read_text("utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_PAGES = Environment(
    loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
)
PAGE_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; form-action 'none'"
)
"""The page carries this itself, so that it holds for a saved copy too."""


def as_page(invoice: Invoice) -> str:
    return _PAGES.get_template("invoice.html").render(
        invoice=invoice,
        last_day=invoice.end - timedelta(days=1),
        due=dollars(invoice.due_cents * NANOUSD_PER_CENT),
        exact=lambda nanousd: dollars(nanousd, places=9).replace("-", "−"),
        dollars=dollars,
        billionths=billionths,
        style=_STYLE,
        policy=PAGE_POLICY,
    )


def as_csv(invoice: Invoice) -> str:
    """The amounts of the rows above `total` add up to it."""
    text = io.StringIO()
    table = csv.DictWriter(text, _COLUMNS, extrasaction="ignore")
    table.writeheader()
    for kind, amount, details in _rows(invoice):
        row = details | {"org": invoice.org, "invoice": invoice.month, "status": invoice.status}
        row |= {"kind": kind, "amount_nanousd": amount, "amount_usd": billionths(amount)}
        table.writerow(row | {name: _text(row.get(name) or "") for name in _TYPED_BY_USERS})
    return text.getvalue()


def _rows(invoice: Invoice) -> Iterator[tuple[str, int, dict[str, object]]]:
    for line in invoice.lines:
        price = {"usd_per_second": billionths(line.nanousd_per_second)}
        yield "usage", line.charge_nanousd, dict(line) | price
    for entry in invoice.adjustments:
        yield entry.kind, entry.amount_nanousd, dict(entry) | {"adjustment_id": entry.id}
    if invoice.brought_forward_nanousd:
        yield "brought_forward", invoice.brought_forward_nanousd, {}
    yield "total", invoice.total_nanousd, {}
    yield "due", invoice.due_cents * NANOUSD_PER_CENT, {}


def _text(value: object) -> str:
    """A spreadsheet would run `=1+1`, and make numbers of `1e5` and `007`, but not after a '."""
    text = str(value)
    return text if not text or text[0].isalpha() else f"'{text}"
