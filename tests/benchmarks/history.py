"""A year of receipts in minutes: a week goes through the ledger, and SQL copies it to all weeks.

The copies get new ids, dates and price versions. The audit shows that the result is sound.
"""

import math
import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from luminal_billing import summaries as summing
from luminal_billing.invoices import Invoices
from luminal_billing.periods import floor, month_name
from luminal_billing.prices import FIRST_PRICES, PriceList
from luminal_billing.receipts import Ticket
from luminal_billing.shares import Batch, Share, split
from luminal_gateway.accounts import Accounts
from luminal_infra.database import Database
from luminal_infra.schema import now
from luminal_infra.schema.ledger import receipts, summaries
from luminal_infra.settings import Settings
from tests.billing.books import commit

DAYS = 364
ORGS = {
    "large": (0.85, 40, 60),
    "medium": (0.1, 10, 10),
    "small": (0.04, 3, 3),
    "tiny": (0.01, 1, 1),
}
"""The share of the traffic, the models and the keys. A model is called with up to three keys."""
DEVICES = ["cpu", "l4", "a100", "h100"]
QUARTERS = 4
"""Each has its own price version of every device."""
_WEEK = datetime(2001, 1, 1, tzinfo=UTC)


def fill(home, count):
    """Returns an administrator's key of the largest organisation."""
    with closing(Database(Settings(home=home).database)) as database:
        database.migrate()
        pricing = PriceList(database)
        prices = [pricing.set(d, FIRST_PRICES[d]) for _ in range(QUARTERS) for d in DEVICES]
        with closing(Database(f"sqlite:///{home / 'week.db'}")) as week:
            week.migrate()
            for price in prices:
                PriceList(week).set(price.device, price.nanousd_per_second)
            callers = _callers(Accounts(week), prices[: len(DEVICES)])
            for day in range(7):
                commit(week, _day(day, -(-count // DAYS), callers))
        database.close()  # The copying needs the file to itself.
        _copy(home)
        _sum_months(database)
        (home / "week.db").unlink()
        Invoices(database).close_due()
        _print_sizes(database)
        return Accounts(database).create_key(1, "admin").key


def _callers(accounts, prices):
    """Each is an organisation, a key, a model, its price, and a weight by Zipf's law."""
    rng, callers = random.Random(0), []
    for org_id, (name, (share, models, keys)) in enumerate(ORGS.items(), 1):
        accounts.create_org(name)
        ids = [accounts.create_key(org_id, "inference").id for _ in range(keys)]
        whole = sum(1 / rank for rank in range(1, models + 1))
        for rank in range(1, models + 1):
            price, users = rng.choice(prices), rng.sample(ids, min(keys, 3))
            weight = share / rank / whole / len(users)
            callers += [(org_id, key, f"model-{rank}", price, weight) for key in users]
    return callers


def _day(day, count, callers):
    """Busiest at noon. One batch in 100 fails, and one in 200 finds its model cold."""
    rng, entries = random.Random(day), []
    for org_id, key, model, price, _ in rng.choices(callers, [c[-1] for c in callers], k=count):
        at = _WEEK + timedelta(days=day + rng.triangular(-0.5, 1.5) % 1)
        works = rng.choices(range(1, 200), k=min(rng.choice([1, 1, 1, 2, 4]), count - len(entries)))
        if not works:
            break
        ns, queue_ns = (int(rng.lognormvariate(math.log(ms * 1e6), 1)) for ms in (20, 1))
        batch = Batch(f"bat_{rng.getrandbits(96):024x}", len(works), sum(works), ns)
        load_ns, failed = 30_000_000 * (rng.random() < 0.005), rng.random() < 0.01
        for part in zip(works, split(ns, works), strict=True):
            name = f"req_{at:%H%M%S%f}{rng.getrandbits(80):020x}"
            ticket = Ticket(name, key, at, model, 1, "a" * 64, price)
            share = Share(batch, *part, queue_ns, load_ns)
            receipt = (
                ticket.failed("It timed out.") if failed else ticket.answered([share], part[0])
            )
            entries.append((org_id, receipt))
    return sorted(entries, key=lambda entry: entry[1].id)


def _copy(home):
    today = floor(now(), "day")
    with closing(sqlite3.connect(home / "luminal.db", isolation_level=None)) as connection:
        for pragma in ("journal_mode = OFF", "synchronous = OFF", "cache_size = -200000"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute("ATTACH ? AS week", (str(home / "week.db"),))
        for table in ("orgs", "api_keys"):
            connection.execute(f"INSERT INTO {table} SELECT * FROM week.{table}")
        for number in range(DAYS):
            day, source = today - timedelta(DAYS - 1 - number), _WEEK + timedelta(number % 7)
            changed = {
                "id": f"'req_{number:03x}' || substr(id, 5, 29)",
                "batch_id": f"'bat_{number:03x}' || substr(batch_id, 8)",
                "created_at": f"'{day:%F}' || substr(created_at, 11)",
                "start": f"'{day:%F}' || substr(start, 11)",
                "price_version": f"price_version + {number * QUARTERS // DAYS * len(DEVICES)}",
                "invoice": f"'{month_name(day)}'",
            }
            within = f"BETWEEN '{source:%F}' AND '{source:%F} 24'"
            for table, which in (
                (receipts, f"created_at {within}"),
                (summaries, f"span IN ('hour', 'day') AND start {within}"),
            ):
                columns = ", ".join(changed.get(c.name, c.name) for c in table.c)
                connection.execute(
                    f"INSERT INTO {table} SELECT {columns} FROM week.{table} "
                    f"WHERE org_id IN (SELECT id FROM orgs) AND {which} ORDER BY 1"
                )


def _sum_months(database):
    with database.write() as connection:
        days = connection.execute(select(summaries).where(summaries.c.span == "day"))
        summing.add(connection, summing.rolled_up(summing.read(days), "month"))


def _print_sizes(database):
    with database.read() as connection:
        count = connection.exec_driver_sql("SELECT count(*) FROM receipts").scalar_one()
        listing = "SELECT name, sum(pgsize) FROM dbstat GROUP BY name ORDER BY 2 DESC"
        sizes = connection.exec_driver_sql(listing).all()
    parts = ", ".join(f"{size / count:.0f} in {name}" for name, size in sizes[:4])
    print(f"{count:,} receipts of {sum(size for _, size in sizes) / count:.0f} bytes: {parts}")
