"""Jobs as gateways see them: taking one, and settling it together with its receipt."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, Connection, Row, func, select, update

from luminal_billing.leases import Entry, Leases
from luminal_billing.ledger import Ledger
from luminal_gateway.jobs.book import UNFINISHED, JobBook, Reply, result_key
from luminal_infra.membership import orphaned
from luminal_infra.schema.accounts import api_keys, key_ended
from luminal_infra.schema.serving import inference_jobs as jobs

MOST_CRASHES = 3

_RUNNING_JOBS = 128
_RUNNING_JOBS_OF_AN_ORG = 32
_RUNNING_BYTES = 256 * 2**20
_LONGEST_PAUSE_SECONDS = 15
_RUNNING = jobs.c.state == "running"


@dataclass(frozen=True)
class Claim:
    """One attempt at a job. It can change the job only while no later one has begun."""

    id: str
    attempt: int
    org_id: int
    key_id: str
    route: str
    headers: Mapping[str, str]
    size: int
    crashes: int

    def __hash__(self) -> int:
        return hash((self.id, self.attempt))

    @property
    def holds(self) -> ColumnElement[bool]:
        return _RUNNING & (jobs.c.id == self.id) & (jobs.c.attempts == self.attempt)


class Claims:
    def __init__(self, book: JobBook, gateway: str) -> None:
        self._book = book
        self._database = book.database
        self._leases = Leases(book.database, Ledger(book.database))
        self._gateway = gateway
        # Jobs leave most of their organisation's queue to the callers who are waiting.
        quarter = max(book.storage.settings.max_queued_requests // 4, 1)
        self._share = min(quarter, _RUNNING_JOBS_OF_AN_ORG)

    def any_unfinished(self) -> bool:
        with self._database.read() as connection:
            return _any(connection, UNFINISHED)

    def take(self, running: Collection[Claim]) -> list[Claim]:
        """As many as there is room for. The organisation with the fewest here goes first."""
        room = _RUNNING_JOBS - len(running)
        free_bytes = _RUNNING_BYTES - sum(claim.size for claim in running)
        counts = Counter(claim.org_id for claim in running)
        due = (jobs.c.state == "queued") & (jobs.c.due_at <= self._book.clock())
        waiting = select(jobs.c.org_id).where(due).group_by(jobs.c.org_id)
        offers: list[tuple[int, Row[str, int]]] = []
        with self._database.read() as connection:
            for org_id in connection.scalars(waiting.order_by(func.min(jobs.c.due_at))).all():
                own = select(jobs.c.id, jobs.c.size).where(due, jobs.c.org_id == org_id)
                first = own.order_by(jobs.c.due_at).limit(max(self._share - counts[org_id], 0))
                offers += enumerate(connection.execute(first), counts[org_id])
        chosen = []
        for _, (job_id, size) in sorted(offers, key=lambda offer: offer[0])[:room]:
            if free_bytes > 0:
                chosen.append(job_id)
                free_bytes -= size
        if not chosen:
            return []
        job = jobs.c
        statement = (
            update(jobs)
            .where(job.id.in_(chosen), due, ~self._keyless())
            .values(state="running", owner=self._gateway, attempts=job.attempts + 1)
            .returning(job.id, job.attempts, job.org_id, job.key_id, job.route, job.headers)
            .returning(job.size, job.crashes)
        )
        with self._database.write() as connection:
            taken = [Claim(*row) for row in connection.execute(statement)]
        return sorted(taken, key=lambda claim: claim.id)

    def review(self, running: Collection[Claim]) -> list[Claim]:
        """Requeue the jobs that nobody runs and stop ended keys'. Returns the claims now void."""
        mine = _RUNNING & (jobs.c.owner == self._gateway)
        dropped = mine & jobs.c.id.not_in([claim.id for claim in running])
        lost = _RUNNING & orphaned(jobs.c.owner)
        fatal = lost & (jobs.c.crashes + 1 >= MOST_CRASHES)
        ending = self._book.ending
        changes = (
            (
                UNFINISHED & self._keyless(),
                ending("cancelled", "Its API key was revoked or has expired."),
            ),
            (fatal, ending("failed", "Gateways keep ending while it runs. Submit it again.")),
            (lost, {"state": "queued", "owner": None, "crashes": jobs.c.crashes + 1}),
            (dropped, {"state": "queued", "owner": None}),
        )
        with self._database.read() as connection:  # Most rounds have nothing to write.
            needed = any(_any(connection, which) for which, _ in changes)
        if needed:
            with self._database.write() as connection:
                for which, values in changes:
                    connection.execute(update(jobs).where(which).values(values))
        if not running:
            return []
        with self._database.read() as connection:
            held = {*map(tuple, connection.execute(select(jobs.c.id, jobs.c.attempts).where(mine)))}
        return [claim for claim in running if (claim.id, claim.attempt) not in held]

    def postpone(self, claim: Claim, why: str, *, crashed: bool = False) -> None:
        pause = timedelta(seconds=min(0.25 * 2 ** min(claim.attempt, 10), _LONGEST_PAUSE_SECONDS))
        waiting = {"state": "queued", "owner": None, "due_at": self._book.clock() + pause}
        statement = update(jobs).where(claim.holds).values(waiting)
        with self._database.write() as connection:
            connection.execute(statement.values(error=why, crashes=claim.crashes + crashed))

    def finish(
        self, claim: Claim, reply: Reply, entry: Entry | None, error: str | None = None
    ) -> int:
        """Store the result, then show it and charge for it in one commit. Gives the charge."""
        self._book.storage.put_bytes(result_key(claim.id, claim.attempt), reply.body)
        statement = update(jobs).where(claim.holds, ~self._keyless())
        outcome = self._book.ending("succeeded" if error is None else "failed", error) | {
            "request_id": entry and entry.receipt.id,
            "result_status": reply.status,
            "result_headers": reply.headers,
        }
        with self._database.write() as connection:
            if connection.execute(statement.values(outcome)).rowcount and entry:
                return self._leases.settle_within(connection, [entry])[0]
        return 0

    def _keyless(self) -> ColumnElement[bool]:
        ended = key_ended(self._book.clock())
        return select(api_keys.c.id).where(api_keys.c.id == jobs.c.key_id, ended).exists()


def _any(connection: Connection, which: ColumnElement[bool]) -> bool:
    return connection.scalar(select(jobs.c.id).where(which).limit(1)) is not None
