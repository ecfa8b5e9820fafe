"""What metering adds to a lone request on SQLite: reserving, the receipt, and its commit."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import uvloop

from luminal_billing.prices import PriceList
from luminal_gateway.accounts import Accounts
from luminal_gateway.metering import metered
from luminal_infra.database import Database
from tests.benchmarks.table import heading, row
from tests.billing.desks import Call, Desk, model_for

REQUESTS = 3000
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
    """The two keys take turns, a millisecond apart, and each request also runs without metering."""
    accounts, desk = Accounts(database), Desk(database, home)
    PriceList(database).price_new_devices()
    accounts.create_org("acme")
    admin, free, capped = (accounts.create_key(1, "admin") for _ in range(3))
    await desk.set_cap(admin.key, 100 * 10**9, key_id=capped.id)
    keys = {"No cap": free, "With a cap": capped}
    added = {name: [] for name in keys}
    for number in range(REQUESTS):
        for name, key in keys.items():
            call = Call(key.key)
            caller, model = await desk.services.caller_with(key.key), model_for(call)
            request = desk.request(
                call, {"caller": caller, "request_id": f"req_{number:06}{key.id}"}
            )
            await asyncio.sleep(0.001)
            started = time.perf_counter()
            await desk.services.scheduler.run(model, [INPUTS], None)
            ran = time.perf_counter()
            async with metered(request, model, b"") as meter:
                await meter.run(INPUTS)
            added[name].append((time.perf_counter() - ran - (ran - started)) * 1000)
    desk.working.cancel()
    return added
