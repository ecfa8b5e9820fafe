"""Promoting, rolling back, deleting and rebuilding, as the database sees them."""

import asyncio
from collections import Counter

import pytest
from ray import exceptions as ray
from sqlalchemy import insert, select

from luminal.client.quotas import NewQuota
from luminal.client.records import NewDeployment
from luminal.errors import CompileError
from luminal_infra import schema
from luminal_infra.database import DatabaseUnavailableError
from luminal_infra.errors import ConflictError, NotFoundError, QuotaError, UnavailableError
from luminal_scheduler.compile_task import Built
from luminal_scheduler.rebuilds import Rebuilds
from luminal_scheduler.routing import Split
from luminal_scheduler.setbacks import judge
from luminal_scheduler.switches import Switches
from tests.scheduler.deploying import ORG, claim, finish, serving


class Owner:
    """Calls the switches, with an executor that loads anything but the artifact `broken`."""

    def __init__(self, database):
        self.loaded = []
        self._switches = Switches(database, self._load, lambda: None)

    def __getattr__(self, name):
        return lambda *arguments: asyncio.run(getattr(self._switches, name)(ORG, *arguments))

    async def _load(self, version):
        if (artifact := version.builds[0].artifact) == "broken":
            raise UnavailableError("It cannot be loaded.")
        self.loaded.append(artifact)


@pytest.fixture
def owner(database):
    return Owner(database)


@pytest.fixture
def ship(deploy, jobs):
    def ship(graph, artifact, budget=0, **options):
        deploy(graph, budget, **options)
        finish(jobs, artifact)

    return ship


def shares(deployments):
    return {version.number: version.percent for version in deployments.history(ORG, "model")}


def test_a_version_that_is_not_promoted_gets_no_requests_until_it_is(ship, deployments, owner):
    ship("first", "a", promote=False)
    with pytest.raises(ConflictError, match="luminal promote model@1"):
        deployments.reached(ORG, "model")
    assert deployments.reached(ORG, "model@1")[0].number == 1
    owner.promote("model@1")
    assert (owner.loaded, shares(deployments)) == (["a"], {1: 100})


def test_a_version_that_cannot_be_loaded_does_not_take_the_name(ship, deployments, owner):
    ship("first", "a")
    ship("second", "broken", promote=False)
    with pytest.raises(UnavailableError):
        owner.promote("model@2")
    assert shares(deployments) == {1: 100, 2: 0}


@pytest.mark.parametrize(
    ("action", "after"),
    [
        (("promote", "model@2", 50), {1: 50, 2: 50}),
        (("promote", "model@2"), {1: 0, 2: 100}),
        (("promote", "model@2", 0), {1: 100, 2: 0}),
        (("promote", "model@1"), {1: 100, 2: 0}),
        (("rollback", "model"), {1: 100, 2: 0}),
        (("delete", "model@2"), {1: 100}),
    ],
)
def test_a_canary_grows_or_ends(ship, deployments, owner, action, after):
    ship("first", "a")
    ship("second", "b", promote=False)
    owner.promote("model@2", 10)
    assert shares(deployments) == {1: 90, 2: 10}
    assert deployments.reached(ORG, "model@1")[1] is None
    getattr(owner, action[0])(*action[1:])
    assert shares(deployments) == after


def test_a_canary_must_take_the_same_requests_as_the_live_version(ship, owner):
    ship("first", "a")
    ship("other", "b", promote=False, replace=True)
    with pytest.raises(ConflictError, match="callers would break"):
        owner.promote("model@2", 10)


def test_a_canary_gets_its_share_and_a_repeat_stays_on_its_side():
    split, keys = Split("live", "canary", 10), [f"order-{n}" for n in range(10_000)]
    sides = list(map(split.choose, keys))
    assert sides == list(map(split.choose, keys))
    for counted in (Counter(sides), Counter(split.choose(None) for _ in keys)):
        assert 800 < counted["canary"] < 1200


def test_a_rollback_restores_what_served_though_a_search_has_since_ended(
    ship, jobs, deployments, owner
):
    ship("first", "served", 60)
    ship("second", "b")
    finish(jobs, "never served", search=True)
    assert owner.rollback("model").builds[0].budget == 0
    assert (serving(deployments), owner.loaded) == ((1, "ready", "served"), ["served"])


def test_nothing_under_way_undoes_a_rollback(ship, deploy, jobs, deployments, owner):
    ship("first", "a", 60)
    search = claim(jobs, search=True, lane="search")
    ship("second", "b")
    deploy("third")
    owner.rollback("model")
    jobs.succeed(search, Built("searched", "1"), None)
    finish(jobs, "c")
    assert serving(deployments) == (1, "ready", "a")


def test_each_rollback_goes_a_version_further_back(ship, jobs, deployments, owner):
    ship("first", "a")
    ship("second", "b", 60)
    finish(jobs, "b searched", search=True)
    ship("third", "c", 60)
    finish(jobs, "c searched", search=True)
    assert [owner.rollback("model").builds[0].artifact for _ in "12"] == ["b searched", "a"]
    with pytest.raises(ConflictError, match="luminal history model"):
        owner.rollback("model")
    assert owner.rollback("model@3").builds[0].artifact == "c searched"
    owner.rollback("model", 2)
    assert serving(deployments) == (2, "ready", "b")
    causes = [release.cause for release in deployments.releases(deployments.get(ORG, "model"))]
    assert causes == ["deploy", "deploy", "search", "deploy", "search", *["rollback"] * 4]


def test_a_deleted_version_is_passed_over_and_no_number_returns(ship, deploy, deployments, owner):
    for graph in ("first", "second", "third"):
        ship(graph, graph)
    with pytest.raises(ConflictError, match="model@3 is live"):
        owner.delete("model@3")
    owner.delete("model@2")
    assert owner.rollback("model").number == 1
    assert [version.number for version in owner.delete("model")] == [1, 3]
    with pytest.raises(NotFoundError):
        deployments.get(ORG, "model")
    assert deploy("other").number == 4


def test_a_compile_that_ends_after_its_delete_changes_nothing(deploy, jobs, deployments, owner):
    deploy("first")
    late = claim(jobs, lane="slow")
    owner.delete("model")
    deploy("second")
    jobs.succeed(late, Built("a", "1"), None)
    assert serving(deployments) == (2, "compiling", None)


def test_search_time_is_used_by_searches_that_start_even_if_deleted(
    ship, deploy, jobs, quotas, owner
):
    quotas.set(ORG, NewQuota(search_seconds=100))
    ship("first", "a", 60)
    deploy("first", 60)
    with pytest.raises(QuotaError, match=r"40 s are left .* 100 s .*orgs quota acme --search-time"):
        deploy("second", 41)
    claim(jobs, search=True)
    deploy("second", 40)
    owner.delete("model")
    assert quotas.standing(ORG, 0)[1].search_seconds == 60


def test_a_newer_compiler_rebuilds_once_for_free_while_the_old_artifact_serves(
    ship, jobs, deployments, quotas, database
):
    ship("first", "unused")
    ship("second", "default", 60)
    finish(jobs, "old", search=True)
    rebuilds = Rebuilds(database)
    assert [rebuilds.for_compiler(compiler) for compiler in (1, 2, 2, 1)] == [0, 1, 0, 0]
    assert serving(deployments) == (2, "optimizing", "old")
    finish(jobs, "new", search=True)
    assert serving(deployments) == (2, "ready", "new")
    assert quotas.standing(ORG, 0)[1].search_seconds == 60


def test_a_refused_artifact_is_rebuilt_once_and_first_without_a_search(
    ship, jobs, deployments, database
):
    ship("first", "foreign", 60)
    version = deployments.get(ORG, "model")
    for _ in range(3):
        Rebuilds(database).for_hardware(version, version.builds[0], "No AVX-512.")
    assert claim(jobs, search=True) is None
    finish(jobs, "default")
    finish(jobs, "searched", search=True)
    assert serving(deployments) == (1, "ready", "searched")


@pytest.mark.parametrize(
    ("error", "actions"),
    [
        (DatabaseUnavailableError(), ["postpone"] * 3),
        (UnavailableError("Down.", code="store_unavailable"), ["postpone"] * 3),
        (ray.NodeDiedError("Gone."), ["postpone"] * 3),
        (ray.WorkerCrashedError(), ["retry", "retry", "fail"]),
        (CompileError("Wrong."), ["fail"] * 3),
    ],
)
def test_only_what_may_be_its_own_fault_costs_a_job_a_try(deploy, jobs, error, actions):
    deploy("first")
    for action in actions:
        job = claim(jobs)
        assert judge(job, error).action == action
        jobs.retry(job, "")


def test_deploying_again_a_tried_version_with_another_signature_still_needs_replace(ship, deploy):
    ship("first", "a")
    ship("other", "b", promote=False, replace=True)
    with pytest.raises(ConflictError, match="--replace"):
        deploy("other")
    assert deploy("other", replace=True).number == 2


def test_organisations_take_turns_at_the_compiler(deploy, deployments, jobs, database):
    with database.write() as connection:
        connection.execute(insert(schema.accounts.orgs).values(name="other"))
        graph = connection.execute(select(schema.files.graphs)).mappings().first()
        connection.execute(insert(schema.files.graphs).values({**graph, "org_id": 2}))
    for org_id, name in ((ORG, "a"), (ORG, "b"), (ORG, "c"), (2, "a"), (2, "b")):
        wanted = NewDeployment(name=name, graph=graph["id"], budget=0)
        deployments.deploy(org_id, wanted, {"cpu": None})
    turns = []
    while job := claim(jobs):
        turns.append(job.org_id)
        jobs.succeed(job, Built("artifact", "1"), None)
    assert turns == [ORG, 2, ORG, 2, ORG]
