"""Quarantines between two gateways, which share only the database."""

import asyncio

from luminal_scheduler.bans import Bans
from luminal_scheduler.quarantine import Quarantine
from tests.scheduler.deploying import ORG, finish

KEY = ORG, "artifact"


def test_a_ban_reaches_the_other_gateway_is_shown_and_is_lifted_by_a_deploy(
    database, deploy, deployments, jobs
):
    version = deploy("first")
    finish(jobs, "artifact")
    here, there = Quarantine(600), Quarantine(600)
    ours, theirs = Bans(database, here), Bans(database, there)

    async def work():
        here.ban(KEY, "it hung")
        here.ban((ORG, "never live"), "it hung")
        await ours.share()
        await theirs.share()
        assert there.refusal(KEY).code == "model_quarantined"
        (shown,) = await theirs.of(ORG)
        assert (shown.model, shown.device, shown.reason) == ("model@1", "cpu", "it hung")
        assert await theirs.of(ORG + 1) == []
        await theirs.lift(ORG, deploy("second").id)
        assert list(there.bans) == [KEY]
        await theirs.lift(ORG, version.id)
        await ours.share()
        assert not here.bans and not there.bans

    asyncio.run(work())
    logged = [event.message for event in deployments.logs(ORG, "model@1", None, 100)]
    assert sum(message.startswith("Quarantined on cpu") for message in logged) == 1
