import pytest

from luminal_infra.errors import UnavailableError
from luminal_infra.store import FolderStore


def test_an_object_outlives_the_file_it_came_from(tmp_path):
    store, source = FolderStore(tmp_path / "store"), tmp_path / "source"
    source.write_bytes(b"weights")
    store.put("1/blobs/abc", source)
    source.unlink()
    store.get("1/blobs/abc", tmp_path / "new" / "copy")
    assert (tmp_path / "new" / "copy").read_bytes() == b"weights"


def test_a_lost_object_is_named(tmp_path):
    with pytest.raises(UnavailableError, match="lost 1/blobs/abc"):
        FolderStore(tmp_path).get("1/blobs/abc", tmp_path / "copy")


@pytest.mark.parametrize("key", ["../x", "/x", "a/../x", "a//b", "", "a\n"])
def test_a_key_cannot_leave_the_store(tmp_path, key):
    with pytest.raises(ValueError, match="Not an object key"):
        FolderStore(tmp_path).has(key)
