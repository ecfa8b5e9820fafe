"""What deploys and compile jobs do to the database."""

import pytest

from luminal.client.records import Progress
from luminal_infra.errors import NotFoundError
from luminal_infra.membership import Membership
from luminal_scheduler.compile_task import Built
from luminal_scheduler.jobs import Jobs
from tests.scheduler.deploying import ORG, claim, finish, serving


def test_a_version_goes_live_on_its_default_schedule_before_its_search(deploy, deployments, jobs):
    assert deploy("first", 60).state == "compiling"
    assert claim(jobs, search=True) is None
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
    jobs.fail(claim(jobs), "No memory.")
    assert serving(deployments) == (1, "ready", "old")
    failed = deployments.get(ORG, "model@2")
    assert (failed.state, failed.error) == ("failed", "No memory.")
    assert deploy("second").number == 3


def test_a_failed_search_leaves_the_default_schedule_serving(deploy, deployments, jobs):
    deploy("first", 60)
    finish(jobs, "default")
    jobs.fail(claim(jobs, search=True), "No memory.")
    assert serving(deployments) == (1, "ready", "default")


def test_an_older_version_that_finishes_late_does_not_take_the_name(deploy, deployments, jobs):
    deploy("first")
    deploy("second")
    late = claim(jobs, lane="slow")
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
    jobs.fail(claim(jobs, "l4"), "No memory.")
    version = deployments.get(ORG, "model")
    assert (version.state, version.live, version.error) == ("failed", False, "On l4: No memory.")
    assert claim(jobs, search=True) is None


def test_the_order_of_the_devices_is_part_of_a_version(deploy):
    orders = (["cpu", "l4"], ["cpu", "l4"], ["l4", "cpu"])
    assert [deploy("first", devices=order).number for order in orders] == [1, 1, 2]


def test_a_job_passes_on_only_when_its_owner_ends_whose_late_result_is_ignored(
    deploy, deployments, database
):
    first, second = Membership(database), Membership(database)
    first.beat()
    second.beat()
    theirs, ours = Jobs(database, first.id), Jobs(database, second.id)
    deploy("first")
    lost = claim(theirs)
    assert claim(ours) is None
    second.remove(first.id)
    taken = claim(ours)
    assert (taken.id, taken.crashes) == (lost.id, 0)

    assert not theirs.report(lost, Progress(stage="search", fraction=0))
    theirs.fail(lost, "Too late.")
    theirs.succeed(lost, Built("late", "1"), None)
    assert serving(deployments) == (1, "compiling", None)
    ours.succeed(taken, Built("timely", "1"), None)
    assert serving(deployments) == (1, "ready", "timely")


def test_a_lane_takes_again_a_job_whose_end_it_could_not_record(deploy, jobs):
    deploy("first")
    job = claim(jobs)
    assert claim(jobs, lane="another") is None
    assert claim(jobs) == job


def test_a_postponed_job_keeps_its_tries_says_why_and_lets_others_go_first(
    deploy, deployments, jobs
):
    deploy("first")
    jobs.postpone(claim(jobs), "No store.", 0)
    job = claim(jobs)
    assert job.crashes == 0
    jobs.postpone(job, "No store.", 3600)
    assert deployments.get(ORG, "model").progress.detail == "No store."
    deploy("second")
    assert claim(jobs).number == 2


def test_a_version_says_which_lost_device_keeps_it_from_answering(deploy, jobs, deployments):
    waiting = deploy("first", devices=("l4", "cpu"))
    assert waiting.stranded(["l4", "cpu"]) is None
    assert "needs the device l4" in waiting.stranded(["cpu"])
    for device in ("l4", "cpu"):
        jobs.succeed(claim(jobs, device), Built(device, "1"), None)
    assert deployments.get(ORG, "model").stranded(["cpu"]) is None
    assert "on one of: cpu." in deployments.get(ORG, "model:L4").stranded(["cpu"])
