"""Loading a model before it is called, and keeping a minimum of copies loaded."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias

from sqlalchemy import func, select, update
from sqlalchemy.exc import SQLAlchemyError

from luminal.client.warming import Warmth
from luminal.errors import LuminalError
from luminal_infra.database import Database
from luminal_infra.errors import BadRequestError
from luminal_infra.membership import Membership
from luminal_infra.schema.serving import deployments
from luminal_scheduler.dispatcher import Dispatcher
from luminal_scheduler.orders import ChatModel
from luminal_scheduler.provisioner import Provisioner
from luminal_scheduler.queueing import Runnable
from luminal_scheduler.quotas import Quotas
from luminal_scheduler.versions import Version

Find: TypeAlias = Callable[[int, str], Awaitable[tuple[Version, Runnable | ChatModel]]]
"""From an organisation and a reference to the version, and what its first device loads."""

_ROUND_SECONDS = 2.0
_KEEP_SECONDS = 30.0
"""Each round renews it. So a copy outlasts a change of leader, and nothing need release it."""
_log = logging.getLogger(__name__)


class WarmCopies:
    def __init__(
        self,
        database: Database,
        quotas: Quotas,
        provisioners: Mapping[str, Provisioner],
        membership: Membership,
        find: Find,
    ) -> None:
        self._database = database
        self._quotas = quotas
        self._provisioners = provisioners
        self._membership = membership
        self._find = find
        self._renewals: dict[tuple[int, str], asyncio.Task[None]] = {}

    async def warm(self, org_id: int, reference: str, minimum: int | None) -> Warmth:
        """Load it now. A minimum belongs to the name, and passes on to each new live version."""
        version, model = await self._find(org_id, reference)
        provisioner = self._provisioners[device := version.builds[0].device]
        if minimum is not None and reference != version.name:
            raise BadRequestError(f"A minimum follows the live version. Name only {version.name}.")
        if minimum is not None and minimum > provisioner.most:
            raise BadRequestError(
                f"Each copy needs an executor, and the {device} pool has {provisioner.most} at "
                "most. Ask for fewer, or have the operator raise LUMINAL_MAX_EXECUTORS."
            )
        kept = await asyncio.to_thread(self._settle, org_id, version.name, minimum)
        if minimum != 0:
            keep = _KEEP_SECONDS if minimum else 0
            await provisioner.dispatcher.load(model, minimum or 1, keep)
        copies = provisioner.dispatcher.placement.copies(model.key)
        return Warmth(
            name=version.name, version=version.number, device=device, copies=copies, minimum=kept
        )

    async def work(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(_ROUND_SECONDS)
                try:
                    if self._membership.leads:
                        await self._renew_all(tasks)
                except SQLAlchemyError:  # The database logs its own absence.
                    pass
                except Exception:
                    _log.exception("Cannot keep the warm copies")

    async def _renew_all(self, tasks: asyncio.TaskGroup) -> None:
        """Each in a task, so that a model which is slow to load holds up no other."""
        self._renewals = {name: task for name, task in self._renewals.items() if not task.done()}
        floors = Counter[str]()
        for name, copies in (await asyncio.to_thread(self._minimums)).items():
            try:
                version, model = await self._find(*name)
            except LuminalError:  # It has no version that could answer.
                continue
            device = version.builds[0].device
            floors[device] = max(floors[device], copies)
            if name not in self._renewals:
                dispatcher = self._provisioners[device].dispatcher
                self._renewals[name] = tasks.create_task(_renew(dispatcher, model, copies))
        for device, provisioner in self._provisioners.items():
            provisioner.warm_copies = floors[device]

    def _settle(self, org_id: int, name: str, minimum: int | None) -> int:
        ours, column = deployments.c.org_id == org_id, deployments.c.warm_copies
        named = ours & (deployments.c.name == name)
        with self._database.write() as connection:
            before: int = connection.scalar(select(column).where(named)) or 0
            if minimum is None:
                return before
            if minimum > before:
                total = connection.scalar(select(func.sum(column)).where(ours)) or 0
                self._quotas.check_warm_copies(connection, org_id, total - before + minimum)
            connection.execute(update(deployments).where(named).values(warm_copies=minimum))
        return minimum

    def _minimums(self) -> dict[tuple[int, str], int]:
        with self._database.read() as connection:
            rows = connection.execute(select(deployments).where(deployments.c.warm_copies > 0))
            return {(row.org_id, row.name): row.warm_copies for row in rows}


async def _renew(dispatcher: Dispatcher, model: Runnable | ChatModel, copies: int) -> None:
    try:
        await dispatcher.load(model, copies, _KEEP_SECONDS)
    except LuminalError as error:
        _log.warning("Cannot keep artifact %s warm: %s", model.artifact, error)
        await asyncio.sleep(_KEEP_SECONDS / 3)
