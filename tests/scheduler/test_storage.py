import gc
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import delete

import luminal as lm
from luminal.client.pieces import contents, cut
from luminal_executors import Artifact
from luminal_gateway.accounts import Accounts
from luminal_infra import schema
from luminal_infra.errors import ConflictError, QuotaError, UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.disk_cache import DiskCache
from luminal_scheduler.graphs import Graphs
from luminal_scheduler.pieces import Pieces
from luminal_scheduler.served import read_servable
from luminal_scheduler.storage import Storage

BODY = np.random.default_rng(0).standard_normal((512, 512), np.float32)


@pytest.fixture
def storage(database, tmp_path):
    for org in ("acme", "other"):
        Accounts(database).create_org(org)
    return Storage(Settings(home=tmp_path, quota_stored_bytes=int(BODY.nbytes * 1.5)))


def saved(file, classes, body=BODY):
    graph = lm.Graph()
    head = graph.constant(np.ones((512, classes), np.float32))
    (graph.input("x", ("batch", 512)) @ graph.constant(body) @ head).retrieve("y")
    graph.save(file)
    return file


def add(database, storage, file):
    content = file.read_bytes()
    graph_id = hashlib.sha256(content).hexdigest()
    Graphs(database, storage).add(1, graph_id, file, read_servable(file))
    return graph_id, content


def test_graphs_share_their_weights_and_are_put_together_again_exactly(database, storage, tmp_path):
    added = [add(database, storage, saved(tmp_path / "g.lmg", classes)) for classes in (2, 3)]
    assert BODY.nbytes < storage.nbytes(1) < BODY.nbytes * 1.05
    shutil.rmtree(storage.settings.cache_folder)
    for graph_id, content in added:
        assert storage.graph_file(1, graph_id).read_bytes() == content


def test_an_organisation_can_neither_see_nor_use_anothers_pieces(database, storage, tmp_path):
    whole = cut(file := saved(tmp_path / "g.lmg", 2))
    add(database, storage, file)
    pieces = Pieces(database, storage)
    assert pieces.announce(1, whole) == []
    assert pieces.announce(2, whole) == [piece.id for piece in whole]
    with pytest.raises(ConflictError, match="missing"):
        pieces.join(2, whole, tmp_path / "joined")


def test_an_upload_that_has_only_begun_counts_towards_the_quota(database, storage, tmp_path):
    pieces = Pieces(database, storage)
    pieces.announce(1, cut(saved(tmp_path / "a.lmg", 2)))
    with pytest.raises(QuotaError, match="stored bytes"):
        pieces.announce(1, cut(saved(tmp_path / "b.lmg", 2, BODY + 1)))
    assert pieces.announce(1, cut(saved(tmp_path / "c.lmg", 3)))


def test_pieces_go_with_their_graph_or_a_day_after_their_upload_stalled(
    database, storage, tmp_path
):
    def left_after(hours, org):
        Pieces(database, storage, lambda: schema.now() + timedelta(hours=hours)).sweep()
        return len(list(storage.store.list(f"{org}/pieces")))

    pieces, whole = Pieces(database, storage), cut(file := saved(tmp_path / "g.lmg", 2))
    piece, content = next(contents(file, whole, set(pieces.announce(2, whole))))
    (tmp_path / "piece").write_bytes(content)
    pieces.put(2, piece.id, tmp_path / "piece")
    add(database, storage, file)
    assert (left_after(23, 2), left_after(25, 2), left_after(25, 1)) == (1, 0, len(whole))
    assert piece.id in pieces.announce(2, whole)
    with database.write() as connection:
        connection.execute(delete(schema.files.graphs))
    assert left_after(0, 1) == 0


def test_a_fetched_file_that_fails_its_hash_is_never_served(storage, tmp_path, monkeypatch):
    (folder := tmp_path / "artifact").mkdir()
    (folder / "weights").write_bytes(b"good")
    Artifact.seal(folder, {})
    artifact = storage.put_artifact(1, folder)
    monkeypatch.setattr("pathlib.Path.hardlink_to", lambda to, source: shutil.copyfile(source, to))
    (folder / "weights").write_bytes(b"evil")  # It is the stored object, by a hard link.
    with pytest.raises(UnavailableError, match="fails its hash"):
        storage.artifact(1, artifact)
    (folder / "weights").write_bytes(b"good")
    assert (storage.artifact(1, artifact).folder / "weights").read_bytes() == b"good"


def test_the_cache_drops_the_least_recently_used_but_nothing_in_use(tmp_path):
    class User:
        pass

    def use(name):
        moment[0] += 60
        return cache.get(f"1/things/{name}", lambda folder: (folder / "f").write_bytes(bytes(10)))

    moment = [1e9]
    cache = DiskCache(tmp_path, 30, lambda: moment[0])
    use("held").keep_for(user := User())
    for name in ("a", "b", "a", "c"):
        use(name)
    assert sorted(key.removeprefix("1/things/") for key in cache) == ["a", "c", "held"]
    del user
    gc.collect()
    use("d")
    assert sorted(key.removeprefix("1/things/") for key in cache) == ["a", "c", "d"]


def test_those_who_want_the_same_entry_at_once_fetch_it_once(tmp_path):
    fills = []

    def get(_):
        return DiskCache(tmp_path, 1).get("1/things/one", fills.append).folder

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(get, range(8))) == {tmp_path / "1/things/one"}
    assert len(fills) == 1
