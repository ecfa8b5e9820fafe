"""What metering adds to a lone request on SQLite: reserving, the receipt, and its commit."""

import asyncio
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import uvloop

from luminal_billing.prices import PriceList
from luminal_gateway.accounts import Accounts
from luminal_gateway.meter import Meter
from luminal_gateway.metering import metered
from luminal_infra.database import Database
from tests.benchmarks.table import heading, row
from tests.billing.desks import Call, Desk, model_for

REQUESTS = 2000
PAUSES = {"One after another": 0, "After 1 ms of idling": 0.001}
INPUTS = {"x": np.zeros(1, np.float32)}


def run():
    with tempfile.TemporaryDirectory() as home:
        database = Database(f"sqlite:///{home}/luminal.db")
        database.migrate()
        added = uvloop.run(measure(database, Path(home)))
        database.close()
    heading("Metering adds, ms", "Median", "Mean", "p99")
    for name, times in added.items():
        row(name, statistics.median(times), statistics.mean(times), np.percentile(times, 99).item())


async def measure(database, home):
    """The two keys take turns, and each request also runs without metering."""
    accounts, desk = Accounts(database), Desk(database, home)
    PriceList(database).price_new_devices()
    accounts.create_org("acme")
    admin, free, capped = (accounts.create_key(1, "admin") for _ in range(3))
    await desk.set_cap(admin.key, 100 * 10**9, key_id=capped.id)
    keys, added = {"no cap": free, "with a cap": capped}, defaultdict(list)
    for number, (pace, pause) in enumerate(
        each for each in PAUSES.items() for _ in range(REQUESTS)
    ):
        for name, key in keys.items():
            call = Call(key.key)
            caller, model = await desk.services.caller_with(key.key), model_for(call)
            request = desk.request(
                call, {"caller": caller, "request_id": f"req_{number:06}{key.id}"}
            )
            await asyncio.sleep(pause)
            started = time.perf_counter()
            await Meter(desk.services, request, model, "", None, None).run(INPUTS)
            ran = time.perf_counter()
            async with metered(request, model, b"") as meter:
                await meter.run(INPUTS)
            added[f"{pace}, {name}"].append((time.perf_counter() - ran - (ran - started)) * 1000)
    desk.working.cancel()
    return added
