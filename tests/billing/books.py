"""A ledger with two organisations, and receipts to put in it."""

import itertools
import random
from datetime import UTC, datetime, timedelta

from luminal.client.invoices import NewCorrection, NewCredit
from luminal_billing.adjustments import Adjustments
from luminal_billing.invoices import Invoices
from luminal_billing.ledger import Ledger
from luminal_billing.prices import PriceList
from luminal_billing.receipts import Ticket
from luminal_billing.reports import Reports
from luminal_billing.shares import Batch, Share, split
from luminal_gateway.accounts import Accounts

MARCH, APRIL, MAY, JUNE = (datetime(2020, month, 1, tzinfo=UTC) for month in (3, 4, 5, 6))
TICK, HOUR, DAY = timedelta.resolution, timedelta(hours=1), timedelta(days=1)
ORG, OTHER = 1, 2
CENT = 10**7


def commit(database, entries):
    with database.write(serial=False) as connection:
        Ledger(database).append(connection, entries)


class Books:
    """On the cpu a nanosecond costs a nano-dollar."""

    def __init__(self, database):
        self.database, self.ledger, self.reports = database, Ledger(database), Reports(database)
        self.invoices, self.adjustments = Invoices(database), Adjustments(database)
        accounts, prices = Accounts(database), PriceList(database)
        for name in ("acme", "other"):
            accounts.create_org(name)
        self.keys = [accounts.create_key(ORG, role) for role in ("admin", "inference")]
        self.other_key = accounts.create_key(OTHER, "admin")
        self.prices = [prices.set("cpu", 10**9), prices.set("t4", 333), prices.set("t4", 777)]
        self._numbers = itertools.count()

    def batch(self, ns, works, at=MARCH, model="a", *, key=None, price=0, queue_ns=0, load_ns=0):
        batch = Batch(f"b{next(self._numbers)}", len(works), sum(works), ns)
        return [
            self.ticket(at, model, key, price).answered([Share(batch, *part, queue_ns, load_ns)])
            for part in zip(works, split(ns, works), strict=True)
        ]

    def ticket(self, at=MARCH, model="a", key=None, price=0):
        key_id = (key or self.keys[0]).id
        return Ticket(f"r{next(self._numbers)}", key_id, at, model, 1, "x", self.prices[price])

    def append(self, *receipts, org=ORG):
        commit(self.database, [(org, receipt) for receipt in receipts])

    def charge(self, nanousd, at=MARCH, model="a", **options):
        (receipt,) = self.batch(nanousd, [1], at, model, **options)
        self.append(receipt)
        return receipt

    def credit(self, nanousd, at, name="gift", reason="Welcome"):
        return self.adjustments.credit(ORG, NewCredit(id=name, reason=reason, nanousd=nanousd), at)

    def correct(self, receipt, nanousd, at, name="fix", org=ORG):
        wanted = NewCorrection(
            id=name, reason="Slow", request_id=receipt.id, charge_nanousd=nanousd
        )
        return self.adjustments.correct(org, wanted, at)

    def traffic(self, batches=300):
        """Of March to May, thickest about the end of March. The other organisation has some too."""
        rng, made = random.Random(0), []
        for _ in range(batches):
            at = APRIL + rng.choice([2 * HOUR, 2 * DAY, 31 * DAY]) * rng.uniform(-1, 1)
            who = {"model": rng.choice("abc"), "key": rng.choice(self.keys)}
            who["price"] = rng.randrange(3)
            ns, queue_ns, load_ns = (int(rng.lognormvariate(15, 2)) for _ in range(3))
            works = rng.choices(range(1, 9), k=rng.randint(1, 3))
            waits = {"queue_ns": queue_ns, "load_ns": load_ns * (rng.random() < 0.1)}
            failed = rng.random() < 0.1
            made += (
                [self.ticket(at, **who).failed("No.")]
                if failed
                else self.batch(ns, works, at, **who, **waits)
            )
        for first in range(0, len(made), 50):
            self.append(*made[first : first + 75])  # A third come twice.
        self.append(*self.batch(10**9, [1], APRIL, key=self.other_key), org=OTHER)
        return made
