"""Group commit: many receipts, one transaction."""

import asyncio
import logging
from dataclasses import dataclass, field

from sqlalchemy.exc import SQLAlchemyError

from luminal_billing.leases import Entry, Leases
from luminal_infra.errors import UnavailableError

_log = logging.getLogger(__name__)


@dataclass
class _Group:
    entries: list[Entry] = field(default_factory=list)
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    charges: list[int] | None = None
    error: Exception | None = None


class LedgerWriter:
    """The requests of a batch wake in one turn of the event loop, so they share one commit."""

    def __init__(self, leases: Leases) -> None:
        self._leases = leases
        self._waiting: _Group | None = None
        self._committer: asyncio.Task[None] | None = None

    async def write(self, entry: Entry) -> int:
        """What was charged, once that is committed. Only then may the request be answered."""
        group = self._waiting = self._waiting or _Group()
        place = len(group.entries)
        group.entries.append(entry)
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._commit_all())
        await group.settled.wait()
        if group.charges is None:
            raise UnavailableError(
                "The ledger cannot be written, so nothing was charged. Retry."
            ) from group.error
        return group.charges[place]

    async def _commit_all(self) -> None:
        leases = self._leases
        while group := self._waiting:
            self._waiting = None
            try:
                at_once = leases.settle_at_once(group.entries)
                group.charges = at_once or await asyncio.to_thread(leases.settle, group.entries)
            except SQLAlchemyError as error:
                group.error = error
                _log.exception("Cannot commit %d receipts", len(group.entries))
            finally:
                group.settled.set()
