"""Named models and their versions, in the database."""

import re
from collections.abc import Mapping

from sqlalchemy import ColumnElement, Connection, func, insert, select

from luminal.client.records import NAME_PATTERN, Allotment, NewDeployment, Progress
from luminal_infra.database import Database
from luminal_infra.errors import NotFoundError
from luminal_infra.schema import builds, compile_jobs, deployments, versions
from luminal_scheduler.graphs import find_graph
from luminal_scheduler.timing import Timing
from luminal_scheduler.token_timing import TokenTiming
from luminal_scheduler.versions import Build, JobStatus, Version, check_name, plan_deploy

_REFERENCE = re.compile(rf"({NAME_PATTERN})(?::([A-Za-z0-9]{{1,20}}))?(?:@([1-9][0-9]{{0,8}}))?")

_siblings = versions.alias()
_newest = select(func.max(_siblings.c.number)).where(_siblings.c.deployment_id == deployments.c.id)
_IS_CURRENT = versions.c.number == func.coalesce(
    deployments.c.live_version, _newest.scalar_subquery()
)


class Deployments:
    def __init__(self, database: Database) -> None:
        self._database = database

    def deploy(
        self, org_id: int, wanted: NewDeployment, allotments: Mapping[str, Allotment | None]
    ) -> Version:
        """Record a version and its compile jobs at once. After this, the deploy cannot be lost."""
        check_name(wanted.name)
        named = deployments.c.name == wanted.name
        with self._database.write() as connection:
            graph = find_graph(connection, org_id, wanted.graph)
            history = _load(connection, org_id, named)
            current = next((v for v in reversed(history) if v.state != "failed"), None)
            plan = plan_deploy(current, wanted, graph, allotments)
            if plan.new_version or current is None:
                claim = self._database.insert_if_absent(deployments)
                connection.execute(claim.values(org_id=org_id, name=wanted.name))
                owner = select(deployments.c.id).where(deployments.c.org_id == org_id, named)
                statement = insert(versions).values(
                    deployment_id=owner.scalar_subquery(),
                    number=history[-1].number + 1 if history else 1,
                    org_id=org_id,
                    graph_id=graph.id,
                    precision=wanted.precision,
                    samples=wanted.samples,
                )
                version_id = connection.execute(statement.returning(versions.c.id)).scalar_one()
                for device, allotment in allotments.items():
                    row = {"device": device, "allotment": allotment and allotment.model_dump()}
                    connection.execute(insert(builds).values(version_id=version_id, **row))
            else:
                version_id = current.id
            for build in _builds(connection, version_id):
                for budget in plan.budgets.get(build.device, ()):
                    connection.execute(
                        insert(compile_jobs).values(org_id=org_id, build_id=build.id, budget=budget)
                    )
            return _load(connection, org_id, versions.c.id == version_id)[0]

    def get(self, org_id: int, reference: str) -> Version:
        """NAME[:DEVICE][@VERSION]. With no version: the live one, or the newest if none is live."""
        if match := _REFERENCE.fullmatch(reference):
            name, device, number = match.groups()
            which = versions.c.number == int(number) if number else _IS_CURRENT
            with self._database.read() as connection:
                for version in _load(connection, org_id, (deployments.c.name == name) & which):
                    return version.pinned_to(device.lower()) if device else version
        raise no_such_model(reference)

    def history(self, org_id: int, name: str) -> list[Version]:
        with self._database.read() as connection:
            return _load(connection, org_id, deployments.c.name == name)

    def current(self, org_id: int) -> list[Version]:
        with self._database.read() as connection:
            return _load(connection, org_id, _IS_CURRENT)


def no_such_model(reference: str) -> NotFoundError:
    return NotFoundError(
        f"No model {reference[:200]!r}; `luminal models` lists them.", code="model_not_found"
    )


def _load(connection: Connection, org_id: int, condition: ColumnElement[bool]) -> list[Version]:
    query = (
        select(versions, deployments.c.name, deployments.c.live_version)
        .join(deployments, deployments.c.id == versions.c.deployment_id)
        .where(deployments.c.org_id == org_id, condition)
        .order_by(deployments.c.name, versions.c.number)
    )
    return [
        Version(
            id=row.id,
            org_id=org_id,
            name=row.name,
            number=row.number,
            live=row.number == row.live_version,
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
            timing=row.timing and (TokenTiming if row.allotment else Timing)(**row.timing),
            jobs=_jobs(connection, row.id),
        )
        for row in connection.execute(query).all()
    )


def _jobs(connection: Connection, build_id: int) -> tuple[JobStatus, ...]:
    query = select(compile_jobs).where(compile_jobs.c.build_id == build_id)
    return tuple(
        JobStatus(job.budget, job.state, job.progress and Progress(**job.progress), job.error)
        for job in connection.execute(query.order_by(compile_jobs.c.id))
    )
