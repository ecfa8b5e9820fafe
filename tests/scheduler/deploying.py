"""Playing a builder's part by hand, for the fixtures in conftest.py."""

from luminal_scheduler.compile_task import Built

ORG = 1


def claim(jobs, device="cpu", *, search=False, lane="lane"):
    return jobs.claim(device, lane, search=search)


def finish(jobs, artifact, *, search=False, device="cpu"):
    jobs.succeed(claim(jobs, device, search=search), Built(artifact, "1"), None)


def serving(deployments):
    version = deployments.get(ORG, "model")
    return version.number, version.state, version.builds[0].artifact
