import os
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from luminal_infra.errors import StartupError, UnavailableError
from luminal_infra.settings import MIB, Settings
from luminal_infra.store import open_store


@pytest.fixture
def s3(seaweed, monkeypatch):
    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    return lambda url=None: open_store(
        Settings(store_url=url or seaweed.new_store(), store_endpoint=seaweed.endpoint)
    )


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.cluster)])
def store(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3")()
    return open_store(Settings(store_url=str(tmp_path / "store")))


@pytest.fixture
def source(tmp_path):
    (file := tmp_path / "source").write_bytes(b"weights")
    return file


@pytest.mark.parametrize("size", [0, 7, 33 * MIB])
def test_an_object_outlives_the_file_it_came_from(store, source, tmp_path, size):
    source.write_bytes(content := os.urandom(size))
    store.put("1/blobs/abc", source)
    source.unlink()
    store.get("1/blobs/abc", tmp_path / "new" / "copy")
    assert (tmp_path / "new" / "copy").read_bytes() == content
    assert store.has("1/blobs/abc") and store.size("1/blobs/abc") == size


def test_a_lost_object_is_named_and_leaves_no_file(store, tmp_path):
    with pytest.raises(UnavailableError, match="lost 1/blobs/abc"):
        store.get("1/blobs/abc", tmp_path / "new" / "copy")
    assert list(tmp_path.glob("new/*")) == []
    assert not store.has("1/blobs/abc")


def test_a_listing_has_what_is_below_a_folder_and_was_not_deleted(store, source):
    os.utime(source, (0, 0))
    for key in ("1/blobs/a", "1/blobs/b", "1/graphs/c", "10/blobs/d"):
        store.put(key, source)
    for _ in range(2):
        store.delete("1/blobs/b")
    listed = list(store.list("1"))
    assert sorted((s.key, s.size) for s in listed) == [("1/blobs/a", 7), ("1/graphs/c", 7)]
    assert all(datetime.now(UTC) - s.stored_at < timedelta(hours=1) for s in listed)
    assert (len(list(store.list())), list(store.list("2"))) == (3, [])


@pytest.mark.parametrize("key", ["../x", "/x", "a/../x", "a//b", "", "a\n"])
def test_a_key_cannot_leave_the_store(store, key):
    with pytest.raises(ValueError, match="Not an object key"):
        store.has(key)


class BreakingOff(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "1000")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"weights")


def test_a_download_that_breaks_off_is_an_outage_and_leaves_no_file(monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.setenv(name, "true")
    with HTTPServer(("127.0.0.1", 0), BreakingOff) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        store = open_store(Settings(store_url="s3://models", store_endpoint=endpoint))
        with pytest.raises(UnavailableError, match="cannot reach its object store"):
            store.get("1/blobs/abc", tmp_path / "new" / "copy")
        server.shutdown()
    assert list(tmp_path.glob("new/*")) == []


@pytest.mark.cluster
def test_a_missing_bucket_and_a_wrong_secret_are_named_at_the_start(s3, monkeypatch):
    s3().check()
    with pytest.raises(StartupError, match=r"s3://absent.*NoSuchBucket"):
        s3("s3://absent").check()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StartupError, match="SignatureDoesNotMatch"):
        s3().check()


@pytest.mark.cluster
def test_a_store_that_is_down_is_not_taken_for_an_empty_one(s3, seaweed, source):
    (store := s3()).put("a", source)
    with seaweed.killed():
        for call in (lambda: store.has("a"), lambda: store.put("b", source)):
            with pytest.raises(UnavailableError, match="cannot reach its object store"):
                call()
    assert [stored.key for stored in store.list()] == ["a"]
