"""Everything that the routes work with, wired together once."""

import asyncio
from typing import Annotated

from fastapi import Depends, Request
from starlette.types import ASGIApp

from luminal.client.billing import Price
from luminal_billing.adjustments import Adjustments
from luminal_billing.auditing import Audits
from luminal_billing.caps import Caps
from luminal_billing.invoices import Invoices
from luminal_billing.leases import Leases
from luminal_billing.ledger import Ledger
from luminal_billing.prices import PriceList
from luminal_billing.purses import FRESH_SECONDS, Purses
from luminal_billing.reports import Reports
from luminal_billing.writer import LedgerWriter
from luminal_gateway.accounts import Accounts, Caller
from luminal_gateway.audit_log import AuditLog
from luminal_gateway.chores import each_minute
from luminal_gateway.fleet import Lookout
from luminal_gateway.jobs.book import JobBook
from luminal_gateway.jobs.runner import JobRunner
from luminal_gateway.prompts.pool import Prompters
from luminal_gateway.rates import RateLimit
from luminal_gateway.sessions import Sessions
from luminal_gateway.vigil import Vigil
from luminal_infra.database import Database
from luminal_infra.lookup import CachedLookup
from luminal_infra.membership import Membership
from luminal_infra.settings import Settings
from luminal_scheduler.cluster import Cluster
from luminal_scheduler.references import no_such_model
from luminal_scheduler.scheduler import Model, Scheduler
from luminal_scheduler.versions import Version


class Services:
    def __init__(self, settings: Settings, url: str, database: Database, cluster: Cluster) -> None:
        self.settings = settings
        self.url = url
        self.database = database
        self.membership = Membership(database, settings.gateway_timeout_seconds)
        self.accounts = Accounts(database)
        self.prices = PriceList(database)
        self.ledger = Ledger(database)
        self.reports = Reports(database)
        self.invoices = Invoices(database)
        self.adjustments = Adjustments(database)
        self.billing_audits = Audits(settings.database)
        self.caps = Caps(database, self.ledger)
        leases = Leases(database, self.ledger)
        self.purses = Purses(leases)
        self.ledger_writer = LedgerWriter(leases)
        self.scheduler = Scheduler(database, cluster, settings, self.membership)
        self.prompters = Prompters(settings.queue_timeout_seconds)
        self.jobs = JobBook(database, self.scheduler.storage)
        self.job_runner = JobRunner(self.jobs, self.membership)
        self.default_rate = RateLimit.parse(rate) if (rate := settings.default_rate) else None
        self.sessions = Sessions(self.accounts)
        self.audit_log = AuditLog(database)
        self.vigil = Vigil(self.accounts)
        self.lookout = Lookout(database, self.scheduler, settings)
        self.session_with = CachedLookup(self.sessions.resume)
        self.caller_with = CachedLookup(self.accounts.authenticate)
        self.price_of = CachedLookup[str, Price](lambda device: self.prices.current()[device])

    async def work(self, app: ASGIApp) -> None:
        """Run jobs and chores until cancelled."""
        leaders = (
            self.invoices.close_due,
            self.jobs.sweep,
            self.scheduler.graphs.pieces.sweep,
            self.sessions.sweep,
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.job_runner.work(app))
            tasks.create_task(self.purses.work())
            tasks.create_task(self.vigil.work())
            tasks.create_task(self.lookout.work())
            tasks.create_task(each_minute(*leaders, when=lambda: self.membership.leads))
            tasks.create_task(each_minute(self.scheduler.storage.prune_cache))

    def forget_callers(self) -> None:
        """After a change to a key or its caps. Other gateways notice it within seconds."""
        self.caller_with.forget()
        self.session_with.forget()

    async def until_all_have_forgotten(self) -> None:
        """After a change that must bind the requests of every gateway."""
        if self.membership.count > 1:
            await asyncio.sleep(FRESH_SECONDS)

    async def model(self, caller: Caller, reference: str, request: Request) -> Model:
        """A model to run."""
        if not caller.sees(reference):
            raise no_such_model(reference)
        repeat = request.headers.get("Idempotency-Key")
        return await self.scheduler.model(caller.org_id, reference, repeat)

    def version(self, caller: Caller, reference: str) -> Version:
        """A model to describe. This blocks."""
        if not caller.sees(reference):
            raise no_such_model(reference)
        return self.scheduler.deployments.get(caller.org_id, reference)

    def versions(self, caller: Caller) -> list[Version]:
        return [v for v in self.scheduler.deployments.current(caller.org_id) if caller.sees(v.name)]

    def org_id(self, caller: Caller, org: str | None) -> int:
        """The organisation that a call is about. Only the operator may name another."""
        return self.accounts.org_named_by(caller, org)


async def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def caller_of(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


TheServices = Annotated[Services, Depends(services_of)]
TheCaller = Annotated[Caller, Depends(caller_of)]
