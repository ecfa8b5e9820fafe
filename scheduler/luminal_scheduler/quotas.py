"""The operator's limits on what customers get for free: warm copies, storage and search time."""

from sqlalchemy import Connection, func, select, update

from luminal.client.quotas import Allowance, NewQuota
from luminal_billing.periods import month_of
from luminal_infra.database import Database
from luminal_infra.errors import QuotaError
from luminal_infra.schema import now
from luminal_infra.schema.accounts import orgs, quotas
from luminal_infra.schema.serving import compile_jobs, deployments
from luminal_infra.settings import Settings


class Quotas:
    """Each check belongs in the transaction that makes the change."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._defaults = {
            "warm_copies": settings.quota_warm_copies,
            "stored_bytes": settings.quota_stored_bytes,
            "search_seconds": settings.quota_search_seconds,
        }

    def limits(self, connection: Connection, org_id: int) -> Allowance:
        row = connection.execute(select(quotas).where(quotas.c.org_id == org_id)).mappings().first()
        own = {name: limit for name, limit in (row or {}).items() if limit is not None}
        return Allowance.model_validate(self._defaults | own)

    def standing(self, org_id: int, stored_bytes: int) -> tuple[Allowance, Allowance]:
        """The limits, and how much of each is used."""
        warm = select(func.sum(deployments.c.warm_copies)).where(deployments.c.org_id == org_id)
        with self._database.read() as connection:
            return self.limits(connection, org_id), Allowance(
                warm_copies=connection.scalar(warm) or 0,
                stored_bytes=stored_bytes,
                search_seconds=searched_seconds(connection, org_id),
            )

    def set(self, org_id: int, wanted: NewQuota) -> None:
        """A lower limit takes away nothing that is there; it only refuses more."""
        if changes := wanted.model_dump(exclude_none=True):
            with self._database.write() as connection:
                connection.execute(self._database.insert_if_absent(quotas).values(org_id=org_id))
                connection.execute(update(quotas).where(quotas.c.org_id == org_id).values(changes))

    def check_warm_copies(self, connection: Connection, org_id: int, copies: int) -> None:
        """`copies` is the organisation's total after the change."""
        if copies > (most := self.limits(connection, org_id).warm_copies):
            fault = f"That makes {copies} warm copies, and your quota is {most}."
            fix = "Keep fewer copies of this or another model warm"
            raise _refusal(connection, org_id, fault, fix, "--warm-copies N")

    def check_stored_bytes(self, connection: Connection, org_id: int, nbytes: int) -> None:
        """`nbytes` is the organisation's total after the change."""
        if nbytes > (most := self.limits(connection, org_id).stored_bytes):
            fault = f"That makes {nbytes:,} stored bytes, and your quota is {most:,}."
            fix = (
                "Remove models or old versions with `luminal delete` and wait for their files to go"
            )
            raise _refusal(connection, org_id, fault, fix, "--stored-bytes SIZE")

    def check_search(self, connection: Connection, org_id: int, seconds: float) -> None:
        """`seconds` is what a deploy adds."""
        most = self.limits(connection, org_id).search_seconds
        if seconds and seconds > (left := max(most - searched_seconds(connection, org_id), 0)):
            fault = (
                f"This deploy would search for {seconds:,g} s, and {left:,g} s are left of your "
                f"quota of {most:,.0f} s a month."
            )
            fix = "Deploy with a smaller --budget, or with --budget 0"
            raise _refusal(connection, org_id, fault, fix, "--search-time TIME")


def searched_seconds(connection: Connection, org_id: int) -> float:
    """The budgets of this month's searches. Rebuilds and searches that failed do not count."""
    job = compile_jobs.c
    query = select(func.sum(job.budget)).where(
        job.org_id == org_id,
        job.created_at >= month_of(now())[0],
        job.state != "failed",
        ~job.rebuild,
    )
    return connection.scalar(query) or 0


def _refusal(connection: Connection, org_id: int, fault: str, fix: str, option: str) -> QuotaError:
    org = connection.scalar(select(orgs.c.name).where(orgs.c.id == org_id))
    return QuotaError(
        f"{fault} {fix}, or ask the operator for `luminal orgs quota {org} {option}`."
    )
