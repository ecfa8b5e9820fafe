"""Group commit: many receipts, one transaction."""

import asyncio
import logging
from dataclasses import dataclass, field

from sqlalchemy.exc import SQLAlchemyError

from luminal.client.records import Receipt
from luminal_billing.ledger import Ledger
from luminal_infra.errors import UnavailableError

_log = logging.getLogger(__name__)


@dataclass
class _Group:
    entries: list[tuple[int, Receipt]] = field(default_factory=list)
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    committed: bool = False


class LedgerWriter:
    """The requests of a batch wake in one turn of the event loop, so they share one commit."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting: _Group | None = None
        self._committer: asyncio.Task[None] | None = None

    async def write(self, org_id: int, receipt: Receipt) -> None:
        """Returns once the receipt is committed. Only then may its request be answered."""
        group = self._waiting = self._waiting or _Group()
        group.entries.append((org_id, receipt))
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._commit_all())
        await group.settled.wait()
        if not group.committed:
            raise UnavailableError("The ledger cannot be written, so nothing was charged. Retry.")

    async def _commit_all(self) -> None:
        while group := self._waiting:
            self._waiting = None
            try:
                await asyncio.to_thread(self._ledger.append, group.entries)
                group.committed = True
            except SQLAlchemyError:
                _log.exception("Cannot commit %d receipts", len(group.entries))
            finally:
                group.settled.set()
