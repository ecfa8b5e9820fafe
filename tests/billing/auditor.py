"""Judges a bill by plain SQL and its own notes. It imports nothing of the product."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

_PERIOD_LETTERS = {"day": len("2030-01-31"), "month": len("2030-01"), "total": 0}
_PRICE_LAG = timedelta(seconds=2.01)


class Finding(AssertionError):
    pass


@dataclass
class Note:
    """One attempt at a request."""

    call: object
    org_id: int
    key_id: str
    sent_at: datetime
    told: bool = False
    """Whether its caller heard how it ended."""
    disturbed: bool = False
    """Whether its gateway crashed, froze or lost the database meanwhile."""


def expect(condition, finding, *evidence):
    if not condition:
        raise Finding(f"{finding}: {evidence}")


class Auditor:
    def __init__(self, query):
        self.notes = {}
        self.prices = []
        """Each with its version and the moment from which it holds."""
        self.caps = {}
        """By organisation, key and period: the limit, since when, and whether it is the first."""
        self.ever_capped = set()
        self.adjustments = {}
        """By id: the organisation, and what it adds to the bill."""
        self._query = query
        self._finals = {}

    def receipts(self):
        rows = self._query("SELECT * FROM receipts")
        return [row | {"at": _moment(row["created_at"])} for row in rows]

    def check(self):
        receipts = self.receipts()
        self.check_caps(receipts)
        self._check_answers(receipts)
        self._check_receipts(receipts)
        self._check_invoices(receipts)

    def check_caps(self, receipts):
        """Once a request that came under a cap has paid, the whole period is within that cap.

        A first cap does not count what had been sent, with no cap, before it was set.
        """
        for (org_id, key_id, period), (limit, since, first) in self.caps.items():
            before, after = defaultdict(int), defaultdict(int)
            for r in receipts:
                if r["org_id"] == org_id and key_id in (None, r["key_id"]):
                    came = self.notes[r["artifact"]].sent_at if first else r["at"]
                    sums = after if came >= since else before
                    sums[r["at"].isoformat()[: _PERIOD_LETTERS[period]]] += r["charge_nanousd"]
            for name, charged in after.items():
                total = charged + (0 if first else before[name])
                expect(not charged or total <= limit, "Over a cap", key_id, name, total, limit)

    def _check_receipts(self, receipts):
        ends = {old[0]: new[2] for old, new in pairwise(self.prices)}
        rates = {version: rate for version, rate, _ in self.prices}
        expect(len({r["artifact"] for r in receipts}) == len(receipts), "Charged twice")
        answers = (self.notes[r["artifact"]].call for r in receipts if r["status"] == "ok")
        answered = {call.repeat for call in answers if call.repeat}
        for r in receipts:
            note = self.notes[r["artifact"]]
            call, version = note.call, r["price_version"]
            expect((r["org_id"], r["key_id"]) == (note.org_id, note.key_id), "Another's", r)
            expect(r["at"] - _PRICE_LAG < ends.get(version, r["at"]), "An old price", r)
            price = (r["execution_ns"] * rates[version] + 10**9 - 1) // 10**9
            expect(r["charge_nanousd"] + r["waived_nanousd"] == price, "A wrong charge", r)
            owed = call.status == 200 or (call.steps and call.status in (402, 499))
            allowed = {call.ran_ns if owed else 0} if note.told else {call.ran_ns, 0}
            if r["status"] == "failed" and call.repeat in answered:
                allowed.add(0)
            expect(r["execution_ns"] in allowed, "Not the time that it took", r, call)
            if not self.ever_capped & {note.org_id, note.key_id}:
                expect(not r["waived_nanousd"], "Waived without a cap", r)
            if r["status"] == "ok" and not note.disturbed:
                expect(5 * r["waived_nanousd"] <= price, "Nearly free", r)

    def _check_answers(self, receipts):
        ids, names = {r["id"] for r in receipts}, {r["artifact"] for r in receipts}
        for name, note in self.notes.items():
            call = note.call
            expect(call.status or not note.told, "An internal error", call)
            if note.told and call.status == 200:
                expect(call.request_id in ids, "An answer without a receipt", call)
                expect(call.repeat or name in names, "An answer without a receipt", call)
            elif note.told and not note.disturbed:
                expect(name in names, "A failure without a receipt", call)
        charges = defaultdict(list)
        for r in receipts:
            if r["status"] == "ok" and (repeat := self.notes[r["artifact"]].call.repeat):
                charges[repeat].append(r["at"])
        for repeat, moments in charges.items():
            for first, second in pairwise(sorted(moments)):
                expect(second - first >= timedelta(hours=24), "Charged twice", repeat)

    def _check_invoices(self, receipts):
        carried = defaultdict(int)
        entries = self._query("SELECT * FROM adjustments")
        for final in self._query("SELECT * FROM invoices ORDER BY month"):
            place = org_id, _ = final["org_id"], final["month"]
            expect(self._finals.setdefault(place, final) == final, "A final invoice changed", final)
            usage = sum(r["charge_nanousd"] for r in _on(place, receipts))
            adjusted = sum(entry["amount_nanousd"] for entry in _on(place, entries))
            total = usage + adjusted + carried[org_id]
            cents, rest = divmod(max(total, 0), 10**7)
            figures = [final[name] for name in ("usage_nanousd", "total_nanousd", "due_cents")]
            expect(figures == [usage, total, cents + (2 * rest >= 10**7)], "A wrong invoice", final)
            carried[org_id] = min(total, 0)
        for r in receipts:
            own = r["at"].strftime("%Y-%m")
            late = r["invoice"] > own and any(
                org_id == r["org_id"] and own <= month < r["invoice"]
                for org_id, month in self._finals
            )
            expect(r["invoice"] == own or late, "On the wrong invoice", r)

    def check_closed(self):
        """After the last month is final, every nano-dollar is on exactly one invoice."""
        owed, billed = defaultdict(int), defaultdict(int)
        charges = [(r["org_id"], r["charge_nanousd"]) for r in self.receipts()]
        for org_id, amount in (*charges, *self.adjustments.values()):
            owed[org_id] += amount
        for final in self._query("SELECT * FROM invoices"):
            billed[final["org_id"]] += final["usage_nanousd"] + final["adjustments_nanousd"]
        expect(owed == billed, "The invoices do not add up", owed, billed)


def _on(place, rows):
    return [row for row in rows if (row["org_id"], row["invoice"]) == place]


def _moment(stored):
    return datetime.fromisoformat(str(stored)).replace(tzinfo=UTC)
