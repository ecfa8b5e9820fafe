"""What leaves the store and the cache, and what never does."""

import asyncio
from datetime import timedelta

import pytest

from luminal_executors import Artifact
from luminal_gateway.accounts import Accounts
from luminal_infra.errors import NotFoundError
from luminal_infra.schema import now
from luminal_infra.settings import Settings
from luminal_scheduler import holds
from luminal_scheduler.garbage import Garbage
from luminal_scheduler.storage import Storage
from luminal_scheduler.switches import Switches
from tests.scheduler.deploying import ORG, claim, finish

GRACE = timedelta(minutes=10)


@pytest.fixture
def storage(tmp_path):
    return Storage(Settings(home=tmp_path / "home"))


@pytest.fixture
def garbage(database, storage):
    return Garbage(database, storage, GRACE)


@pytest.fixture
def store(storage, tmp_path):
    """Stores an artifact with code of its own, and the weights that all have."""

    def store(code):
        (folder := tmp_path / code).mkdir()
        (folder / "code").write_text(code)
        (folder / "weights").write_text("weights")
        Artifact.seal(folder, {})
        return storage.put_artifact(ORG, folder)

    return store


def contents(storage):
    """Of the artifacts' files in the store and the cache, apart from manifests and listings."""
    texts = {file.read_text() for file in storage.settings.home.rglob("*") if file.is_file()}
    return {text for text in texts if not text.startswith("{")}


def test_a_deleted_versions_files_go_at_the_second_sweep_and_those_for_a_rollback_stay(
    deploy, jobs, database, storage, store, garbage
):
    deploy("first", 60)
    finish(jobs, store("default"))
    finish(jobs, store("searched"), search=True)
    deploy("second", promote=False)
    finish(jobs, deleted := store("deleted"))
    storage.artifact(ORG, deleted)
    asyncio.run(Switches(database, None, lambda: None).delete(ORG, "model@2"))
    garbage.sweep()
    assert contents(storage) == {"default", "searched", "deleted", "weights"}
    garbage.sweep()
    assert contents(storage) == {"default", "searched", "weights"}


def test_nothing_goes_during_a_compile_or_an_upload(
    deploy, jobs, database, storage, store, garbage
):
    store("stray")
    garbage.sweep()
    with holds.storing(database, ORG):
        garbage.sweep()
    deploy("first")
    job = claim(jobs)
    garbage.sweep()
    assert contents(storage) == {"stray", "weights"}
    jobs.fail(job, "No memory.")
    garbage.sweep()
    assert contents(storage) == set()


def test_no_compile_starts_during_a_sweep(deploy, jobs, database):
    deploy("first")
    with holds.sweeping(database, ORG) as alone:
        assert alone and claim(jobs) is None
    assert claim(jobs).number == 1


def test_a_graph_that_nothing_uses_goes_after_its_grace(deploy, database, storage, garbage):
    for graph in ("first", "second", "third"):
        storage.put_tokenizer(ORG, graph, graph.encode())
    deploy("first")
    garbage.sweep()
    deploy("second")
    later = Garbage(database, storage, GRACE, lambda: now() + 2 * GRACE)
    later.sweep()
    later.sweep()
    assert contents(storage) == {"first", "second"}
    with pytest.raises(NotFoundError, match="upload it"):
        deploy("third")


def test_one_organisations_damaged_listing_keeps_its_files_and_not_anothers(
    deploy, jobs, database, storage, store, garbage
):
    deploy("first")
    finish(jobs, artifact := store("code"))
    storage.put_bytes(f"{ORG}/artifacts/{artifact}.json", b"{")
    Accounts(database).create_org("other")
    storage.put_tokenizer(2, "unused", b"stray")
    garbage.sweep()
    garbage.sweep()
    assert contents(storage) == {"code", "weights"}


def test_listings_that_are_slow_to_read_do_not_use_up_a_sweeps_time(
    deploy, jobs, storage, store, garbage, monkeypatch
):
    def slowly(org_id, artifact):
        moment[0] += holds.SWEEP_TIME.total_seconds()
        return Storage.blobs(storage, org_id, artifact)

    moment = [0.0]
    monkeypatch.setattr(storage, "blobs", slowly)
    monkeypatch.setattr("time.monotonic", lambda: moment[0])
    deploy("first")
    finish(jobs, store("code"))
    store("stray")
    garbage.sweep()
    garbage.sweep()
    assert contents(storage) == {"code", "weights"}
