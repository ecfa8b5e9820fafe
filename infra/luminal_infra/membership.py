"""Which gateways live, and which of them leads. They know each other only through the database."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, delete, insert, select, update
from sqlalchemy.exc import SQLAlchemyError

from luminal_infra.database import Database, DatabaseUnavailableError
from luminal_infra.schema.serving import gateways

Report: TypeAlias = Mapping[str, Any]

_BEAT_SECONDS = 1.0
_log = logging.getLogger(__name__)


def orphaned(owner: ColumnElement[Any]) -> ColumnElement[bool]:
    """Whether the gateway whose id is in this column has ended."""
    return ~select(gateways.c.id).where(gateways.c.id == owner).exists()


class Membership:
    """A gateway lives while it has a row, and the oldest leads. Only `beat` and `remove` block."""

    def __init__(
        self,
        database: Database,
        timeout: float = 10.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.id = f"gw_{secrets.token_hex(8)}"
        self.report: Report = {}
        """Goes out with each heartbeat, as JSON. Replace it; never change it in place."""
        self.reports: Mapping[str, Report] = {}
        """Each living gateway's by its id, the oldest first, as of the last heartbeat."""
        self._database = database
        self._timeout = timeout
        self._clock = clock
        self._last_beat = self._unbroken_since = -float("inf")

    @property
    def count(self) -> int:
        return len(self.reports) or 1

    @property
    def in_touch(self) -> bool:
        """It ends well before the others would give this gateway up."""
        return self._clock() - self._last_beat < self._timeout / 2

    @property
    def leads(self) -> bool:
        return self.in_touch and next(iter(self.reports)) == self.id

    async def work(self) -> None:
        """Beat until cancelled."""
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1) as thread:  # Its own, so that it never waits behind other work.
            while True:
                try:
                    await loop.run_in_executor(thread, self.beat)
                except DatabaseUnavailableError:
                    pass  # It logs its own absence.
                except SQLAlchemyError as error:
                    _log.warning("The database refused a heartbeat: %s", error)
                await asyncio.sleep(_BEAT_SECONDS)

    def beat(self) -> None:
        started = self._clock()
        if not self.in_touch:
            self._unbroken_since = started
        with self._database.write(serial=False) as connection:
            now = self._database.now(connection)
            news = {"seen_at": now, "report": self.report}
            mine = update(gateways).where(gateways.c.id == self.id).values(news)
            if not connection.execute(mine).rowcount:
                connection.execute(insert(gateways).values(id=self.id, **news))
            # After a spell without the database all look dead, so each first gets time to return.
            if started - self._unbroken_since >= self._timeout:
                silent = gateways.c.seen_at < now - timedelta(seconds=self._timeout)
                ended = connection.scalars(delete(gateways).where(silent).returning(gateways.c.id))
                for gateway in ended:
                    _log.warning("Gateway %s has gone silent", gateway)
            living = select(gateways.c.id, gateways.c.report).order_by(gateways.c.number)
            reports = {row.id: row.report for row in connection.execute(living)}
        self.reports, self._last_beat = reports, started

    def remove(self, gateway: str) -> None:
        """Spare the others the wait for a gateway that is known to have ended."""
        with self._database.write(serial=False) as connection:
            connection.execute(delete(gateways).where(gateways.c.id == gateway))
