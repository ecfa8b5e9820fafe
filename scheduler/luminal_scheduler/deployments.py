"""Named models and their versions, in the database."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from luminal.client.records import Allotment, Canary, NewDeployment, Progress
from luminal.client.releasing import Event, Release
from luminal_infra.database import Database
from luminal_infra.schema.serving import builds, compile_jobs, deployments, versions
from luminal_scheduler import events
from luminal_scheduler.graphs import find_graph
from luminal_scheduler.quotas import Quotas
from luminal_scheduler.references import Reference, no_such_model
from luminal_scheduler.releases import Name
from luminal_scheduler.speech_timing import SpeechTiming
from luminal_scheduler.timing import Timing
from luminal_scheduler.token_timing import TokenTiming
from luminal_scheduler.versions import AnyTiming, Build, JobStatus, Version, check_name, plan_deploy

_siblings = versions.alias()
_newest = select(func.max(_siblings.c.number)).where(_siblings.c.deployment_id == deployments.c.id)
_IS_CURRENT = versions.c.number == func.coalesce(
    deployments.c.live_version, _newest.scalar_subquery()
)


class Deployments:
    def __init__(self, database: Database, quotas: Quotas) -> None:
        self._database = database
        self._quotas = quotas

    def deploy(
        self, org_id: int, wanted: NewDeployment, allotments: Mapping[str, Allotment | None]
    ) -> Version:
        """Record a version and its compile jobs at once. After this, the deploy cannot be lost."""
        check_name(wanted.name)
        with self._database.write() as connection:
            graph = find_graph(connection, org_id, wanted.graph)
            plan = plan_deploy(
                find_versions(connection, org_id, wanted.name), wanted, graph, allotments
            )
            self._quotas.check_search(connection, org_id, sum(map(sum, plan.budgets.values())))
            version = plan.version or self._add(connection, org_id, wanted, allotments)
            this = versions.c.id == version.id
            if wanted.promote:  # The last deploy wins, even if it names an older version.
                Name(connection, version.deployment_id).overrule(above=version.number)
                if not all(build.artifact for build in version.builds):
                    connection.execute(update(versions).where(this).values(awaited=True))
            for build in version.builds:
                for budget in plan.budgets.get(build.device, ()):
                    job = {"org_id": org_id, "build_id": build.id, "budget": budget}
                    connection.execute(insert(compile_jobs).values(job))
            return _load(connection, org_id, this)[0]

    def get(self, org_id: int, reference: str) -> Version:
        with self._database.read() as connection:
            return find_version(connection, org_id, Reference.parse(reference))

    def reached(self, org_id: int, reference: str) -> tuple[Version, Version | None]:
        """The version that answers to a reference, and the canary that shares its requests."""
        wanted = Reference.parse(reference)
        with self._database.read() as connection:
            version = find_version(connection, org_id, wanted)
            if wanted.number is not None:
                return version, None
            version.check_live()
            if version.canary is None:
                return version, None
            canary = find_version(
                connection, org_id, Reference(wanted.name, None, version.canary.version)
            )
        if wanted.device is None:
            return version, canary
        has_it = any(build.device == wanted.device for build in canary.builds)
        return version, canary.pinned_to(wanted.device) if has_it else None

    def history(self, org_id: int, name: str) -> list[Version]:
        with self._database.read() as connection:
            return find_versions(connection, org_id, name)

    def current(self, org_id: int) -> list[Version]:
        with self._database.read() as connection:
            return _load(connection, org_id, _IS_CURRENT)

    def releases(self, version: Version) -> list[Release]:
        """Of all versions under its name."""
        with self._database.read() as connection:
            return Name(connection, version.deployment_id).history()

    def logs(self, org_id: int, reference: str, after: int | None, limit: int) -> list[Event]:
        wanted = Reference.whole(reference)
        with self._database.read() as connection:
            version = find_version(connection, org_id, wanted)
            return events.read(connection, version.deployment_id, wanted.number, after, limit)

    def _add(
        self,
        connection: Connection,
        org_id: int,
        wanted: NewDeployment,
        allotments: Mapping[str, Allotment | None],
    ) -> Version:
        claim = self._database.insert_if_absent(deployments)
        connection.execute(claim.values(org_id=org_id, name=wanted.name))
        deployment_id, number = connection.execute(
            update(deployments)
            .where(deployments.c.org_id == org_id, deployments.c.name == wanted.name)
            .values(last_version=deployments.c.last_version + 1)
            .returning(deployments.c.id, deployments.c.last_version)
        ).one()
        statement = insert(versions).values(
            deployment_id=deployment_id,
            number=number,
            org_id=org_id,
            graph_id=wanted.graph,
            precision=wanted.precision,
            samples=wanted.samples,
            awaited=wanted.promote,
        )
        version_id = connection.execute(statement.returning(versions.c.id)).scalar_one()
        for device, allotment in allotments.items():
            row = {"device": device, "allotment": allotment and allotment.model_dump()}
            connection.execute(insert(builds).values(version_id=version_id, **row))
        news = f"Accepted graph {wanted.graph[:16]} for {', '.join(allotments)}."
        events.record(connection, deployment_id, number, news)
        return _load(connection, org_id, versions.c.id == version_id)[0]


def find_version(connection: Connection, org_id: int, wanted: Reference) -> Version:
    """With no number: the live one, or the newest if none is live."""
    which = versions.c.number == wanted.number if wanted.number else _IS_CURRENT
    for version in _load(connection, org_id, (deployments.c.name == wanted.name) & which):
        return version.pinned_to(wanted.device) if wanted.device else version
    raise no_such_model(str(wanted))


def find_versions(connection: Connection, org_id: int, name: str) -> list[Version]:
    return _load(connection, org_id, deployments.c.name == name)


def _load(connection: Connection, org_id: int, condition: ColumnElement[bool]) -> list[Version]:
    name = deployments.c
    query = (
        select(versions, name.name, name.live_version, name.canary_version, name.canary_percent)
        .join(deployments, name.id == versions.c.deployment_id)
        .where(name.org_id == org_id, condition)
        .order_by(name.name, versions.c.number)
    )
    return [
        Version(
            id=row.id,
            deployment_id=row.deployment_id,
            org_id=org_id,
            name=row.name,
            number=row.number,
            live=row.number == row.live_version,
            awaited=row.awaited,
            canary=row.canary_version
            and Canary(version=row.canary_version, percent=row.canary_percent),
            graph=find_graph(connection, org_id, row.graph_id),
            precision=row.precision,
            samples=row.samples,
            builds=_builds(connection, row.id),
            created_at=row.created_at,
        )
        for row in connection.execute(query).all()
    ]


def _builds(connection: Connection, version_id: int) -> tuple[Build, ...]:
    query = select(builds).where(builds.c.version_id == version_id).order_by(builds.c.id)
    return tuple(
        Build(
            id=row.id,
            device=row.device,
            allotment=row.allotment and Allotment(**row.allotment),
            artifact=row.artifact,
            timing=_timing(row.timing),
            jobs=_jobs(connection, row.id),
        )
        for row in connection.execute(query).all()
    )


def _jobs(connection: Connection, build_id: int) -> tuple[JobStatus, ...]:
    query = select(compile_jobs).where(compile_jobs.c.build_id == build_id)
    return tuple(
        JobStatus(
            budget=job.budget,
            state=job.state,
            progress=job.progress and Progress(**job.progress),
            error=job.error,
            artifact=job.artifact,
            timing=_timing(job.timing),
        )
        for job in connection.execute(query.order_by(compile_jobs.c.id))
    )


def _timing(fields: Mapping[str, Any] | None) -> AnyTiming | None:
    if fields is None:
        return None
    if "window_ns" in fields:
        return SpeechTiming(**fields)
    return TokenTiming(**fields) if "prompt_ns" in fields else Timing(**fields)
