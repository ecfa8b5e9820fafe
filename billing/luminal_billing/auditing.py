"""An audit in a process of its own: it reads every receipt, and must not slow a gateway."""

import asyncio
import json
import os
import sys
from contextlib import closing, suppress

from luminal.client.invoices import BillingAudit
from luminal_billing.audit import audit
from luminal_infra.database import Database
from luminal_infra.errors import OverloadedError, UnavailableError
from luminal_infra.schema import now


class Audits:
    """One at a time for each organisation that asks."""

    def __init__(self, database_url: str) -> None:
        self._url = database_url
        self._askers: set[int] = set()

    async def run(self, asker: int, org_id: int | None, month: str | None) -> BillingAudit:
        if asker in self._askers:
            raise OverloadedError("Your last audit is still running; wait for it.", retry_after=10)
        self._askers.add(asker)
        try:
            return await self._in_child(json.dumps([self._url, org_id, month]).encode())
        finally:
            self._askers.remove(asker)

    async def _in_child(self, order: bytes) -> BillingAudit:
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
        )
        try:
            answer, _ = await child.communicate(order)  # Not an argument: it holds a password.
        finally:
            with suppress(ProcessLookupError):
                child.kill()
        if child.returncode:
            raise UnavailableError("The audit did not finish; the gateway's console says why.")
        return BillingAudit.model_validate_json(answer)


if __name__ == "__main__":
    os.nice(10)
    url, org_id, month = json.load(sys.stdin)
    with closing(Database(url)) as database:
        print(audit(database, now(), org_id, month).model_dump_json())
