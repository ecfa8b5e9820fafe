"""What deploys and compile jobs do to the database."""

import pytest

from luminal.client.records import NewDeployment
from luminal_gateway.accounts import Accounts
from luminal_infra.errors import NotFoundError
from luminal_infra.settings import Settings
from luminal_scheduler.compile_task import Built
from luminal_scheduler.deployments import Deployments
from luminal_scheduler.graphs import Graphs, read_servable
from luminal_scheduler.jobs import Jobs
from luminal_scheduler.storage import Storage
from tests.e2e import graphs

ORG = 1


@pytest.fixture
def jobs(database):
    return Jobs(database)


@pytest.fixture
def deployments(database):
    return Deployments(database)


@pytest.fixture
def deploy(database, deployments, tmp_path):
    Accounts(database).create_org("acme")
    stored = Graphs(database, Storage(Settings(home=tmp_path)))
    for bias, name in enumerate(("first", "second")):
        graphs.affine(bias).save(tmp_path / name)
        stored.add(ORG, name, tmp_path / name, read_servable(tmp_path / name))
    return lambda graph, budget=0, devices=("cpu",): deployments.deploy(
        ORG, NewDeployment(name="model", graph=graph, budget=budget), dict.fromkeys(devices)
    )


def finish(jobs, artifact, *, search=False, device="cpu"):
    jobs.succeed(jobs.claim(device, search=search), Built(artifact, "1"), None)


def serving(deployments):
    version = deployments.get(ORG, "model")
    return version.number, version.state, version.builds[0].artifact


def test_a_version_goes_live_on_its_default_schedule_before_its_search(deploy, deployments, jobs):
    assert deploy("first", 60).state == "compiling"
    assert jobs.claim("cpu", search=True) is None
    finish(jobs, "default")
    assert serving(deployments) == (1, "optimizing", "default")
    finish(jobs, "searched", search=True)
    assert serving(deployments) == (1, "ready", "searched")


def test_a_repeat_adds_a_search_only_for_a_larger_budget(deploy):
    budgets = [
        [job.budget for job in deploy("first", n).builds[0].jobs] for n in (10, 10, 5, 0, 30)
    ]
    assert budgets == [[0, 10]] * 4 + [[0, 10, 30]]


def test_a_failed_compile_leaves_the_old_version_serving(deploy, deployments, jobs):
    deploy("first")
    finish(jobs, "old")
    deploy("second", 60)
    jobs.fail(jobs.claim("cpu", search=False), "No memory.")
    assert serving(deployments) == (1, "ready", "old")
    failed = deployments.get(ORG, "model@2")
    assert (failed.state, failed.error) == ("failed", "No memory.")
    assert deploy("second").number == 3


def test_a_failed_search_leaves_the_default_schedule_serving(deploy, deployments, jobs):
    deploy("first", 60)
    finish(jobs, "default")
    jobs.fail(jobs.claim("cpu", search=True), "No memory.")
    assert serving(deployments) == (1, "ready", "default")


def test_an_older_version_that_finishes_late_does_not_take_the_name(deploy, deployments, jobs):
    deploy("first")
    deploy("second")
    late = jobs.claim("cpu", search=False)
    finish(jobs, "new")
    jobs.succeed(late, Built("old", "1"), None)
    assert serving(deployments) == (2, "ready", "new")


def test_a_version_takes_the_name_once_all_its_devices_have_an_artifact(deploy, deployments, jobs):
    deploy("first")
    finish(jobs, "old")
    assert deploy("first", devices=["l4", "cpu"]).number == 2
    finish(jobs, "for l4", device="l4")
    assert serving(deployments) == (1, "ready", "old")
    finish(jobs, "for cpu")
    assert serving(deployments) == (2, "ready", "for l4")
    assert [b.artifact for b in deployments.get(ORG, "model:cpu").builds] == ["for cpu"]
    with pytest.raises(NotFoundError, match="model@1 was not deployed on 'l4'; use one of: cpu"):
        deployments.get(ORG, "model:l4@1")


def test_one_device_that_does_not_compile_fails_the_version(deploy, deployments, jobs):
    deploy("first", 60, ["cpu", "l4"])
    finish(jobs, "for cpu")
    jobs.fail(jobs.claim("l4", search=False), "No memory.")
    version = deployments.get(ORG, "model")
    assert (version.state, version.live, version.error) == ("failed", False, "On l4: No memory.")
    assert jobs.claim("cpu", search=True) is None


def test_the_order_of_the_devices_is_part_of_a_version(deploy):
    orders = (["cpu", "l4"], ["cpu", "l4"], ["l4", "cpu"])
    assert [deploy("first", devices=order).number for order in orders] == [1, 1, 2]


def test_a_job_is_taken_once_and_again_after_a_restart(deploy, jobs):
    deploy("first")
    job = jobs.claim("cpu", search=False)
    assert jobs.claim("cpu", search=False) is None
    jobs.resume()
    assert jobs.claim("cpu", search=False) == job


def test_a_version_says_which_lost_device_keeps_it_from_answering(deploy, jobs, deployments):
    waiting = deploy("first", devices=("l4", "cpu"))
    assert waiting.stranded(["l4", "cpu"]) is None
    assert "needs the device l4" in waiting.stranded(["cpu"])
    for device in ("l4", "cpu"):
        jobs.succeed(jobs.claim(device, search=False), Built(device, "1"), None)
    assert deployments.get(ORG, "model").stranded(["cpu"]) is None
    assert "on one of: cpu." in deployments.get(ORG, "model:L4").stranded(["cpu"])
