"""Canaries, rollbacks, deletes, quotas and rebuilds, on a running platform."""

import asyncio
import json
import shutil
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest
from sqlalchemy import update

import luminal as lm
from luminal.client import ApiError
from luminal_executors import Artifact
from luminal_infra import schema
from luminal_infra.database import Database
from luminal_infra.settings import Settings
from luminal_scheduler.storage import Storage
from tests.e2e import graphs
from tests.platforms import eventually

ZEROS = {"x": np.zeros((1, 4), np.float32)}


def bias(client, model="model", **options):
    return client.infer(model, ZEROS, **options)["y"][0, 0]


def test_a_version_is_tried_promoted_rolled_back_and_deleted(
    platform, operator, stranger, tmp_path
):
    key = {"LUMINAL_API_KEY": stranger.login.api_key}
    first = stranger.deploy(graphs.affine(1.0), "model", budget=0)
    graphs.affine(2.0).save(file := tmp_path / "model.lmg")
    tried = platform.luminal("deploy", file, "--budget", 0, "--no-promote", **key).stdout
    pasted = platform.shell(tried.partition("Try it:")[2], **key)
    assert json.loads(pasted.stdout)["outputs"][0]["data"] == [2, 2, 2]
    assert bias(stranger) == 1

    assert platform.json("promote", "model@2", "--percent", 50, **key)["percent"] == 50
    before = stranger.usage().requests
    met = [[bias(stranger, idempotency_key=f"k{n}") for n in range(20)] for _ in range(2)]
    assert met[0] == met[1] and set(met[0]) == {1, 2}
    assert stranger.usage().requests == before + 20

    assert stranger.deploy(file, "model", budget=0).version == 2
    assert {bias(stranger) for _ in range(20)} == {2}
    assert platform.json("rollback", "model", **key)["artifact"] == first.artifact
    receipt = stranger.receipt(stranger.infer("model", ZEROS).request_id)
    assert (receipt.version, receipt.artifact) == (1, first.artifact)
    assert "canary, 50%" in platform.luminal("history", "model", **key).stdout
    assert "(rollback): live" in platform.luminal("logs", "model", **key).stdout
    for action in (operator.logs, operator.history, operator.rollback, operator.delete):
        with pytest.raises(ApiError, match="No model 'model'"):
            action("model")

    assert platform.json("delete", "model", **key) == {"name": "model", "versions": [1, 2]}
    with pytest.raises(ApiError, match="No model 'model'"):
        bias(stranger)
    assert stranger.receipt(receipt.id) == receipt


def test_a_key_that_only_calls_models_cannot_change_or_read_releases(platform, key, affine):
    async def refusals():
        async with platform.client(key, lm.AsyncClient) as client:
            actions = (client.promote, client.rollback, client.delete, client.history, client.logs)
            calls = (action("affine@1") for action in actions)
            return await asyncio.gather(*calls, return_exceptions=True)

    assert [error.status for error in asyncio.run(refusals())] == [403] * 5


def test_only_the_operator_sets_the_quota_that_refuses_a_search(platform, stranger):
    org = stranger.status().org
    quota = platform.json("orgs", "quota", org, "--search-time", "1m", "--stored-bytes", "2.5GB")
    assert (quota["limits"]["search_seconds"], quota["limits"]["stored_bytes"]) == (60, 25 * 10**8)
    with pytest.raises(ApiError, match="quota of 60 s a month") as refusal:
        stranger.deploy(graphs.affine(), "model", budget=61)
    assert (refusal.value.code, stranger.models()) == ("quota_exceeded", [])
    with pytest.raises(ApiError, match="role 'operator'"):
        stranger.set_quota(search_seconds=10**6)
    assert stranger.quota().used.stored_bytes > 0


@pytest.mark.long
def test_a_killed_compile_is_tried_again_and_a_foreign_artifact_is_rebuilt(
    platform, stranger, tmp_path
):
    def compilers():
        for process in platform.processes():
            with suppress(psutil.Error):
                if "compile_task" in " ".join(process.cmdline()):
                    yield process

    others = set(compilers())
    stranger.deploy(graphs.affine(37.0), "model", budget=0, wait="none")
    eventually(lambda: set(compilers()) - others).pop().kill()
    native = stranger.deploy(graphs.affine(37.0), "model", budget=0).artifact
    assert any("process died" in event.message for event in stranger.logs("model"))

    settings = Settings(home=platform.home)
    storage = Storage(settings)
    (listing,) = settings.store_folder.glob(f"*/artifacts/{native}.json")
    org_id = int(listing.parents[1].name)
    artifact = storage.artifact(org_id, native)
    target = {**artifact.manifest["target"], "features": ["quantum"]}
    folder = shutil.copytree(artifact.folder, tmp_path / "foreign")
    Artifact.seal(folder, {**artifact.manifest, "target": target})
    foreign = storage.put_artifact(org_id, folder)
    with closing(Database(settings.database)) as database, database.write() as connection:
        swap = update(schema.serving.builds).where(schema.serving.builds.c.artifact == native)
        connection.execute(swap.values(artifact=foreign))

    with pytest.raises(ApiError, match="lacks quantum"):
        bias(stranger)
    eventually(lambda: stranger.model("model").artifact != foreign)
    assert bias(stranger) == 37
    assert stranger.history("model").releases[-1].cause == "rebuild"
