"""Uploads that overlap with each other, or with a sweep."""

import hashlib
from datetime import timedelta

import pytest

from luminal.client.pieces import Piece
from luminal_gateway.accounts import Accounts
from luminal_infra.errors import QuotaError
from luminal_infra.schema import now
from luminal_infra.settings import Settings
from luminal_infra.store import FolderStore
from luminal_scheduler.pieces import Pieces
from luminal_scheduler.storage import Storage
from tests.scheduler.deploying import ORG

FIRST, SECOND = b"a" * 60, b"b" * 60


def piece_of(content):
    return Piece(id=hashlib.sha256(content).hexdigest(), size=len(content))


@pytest.fixture
def storage(database, tmp_path):
    Accounts(database).create_org("acme")
    return Storage(Settings(home=tmp_path, quota_stored_bytes=100))


@pytest.fixture
def pieces(database, storage):
    """With FIRST announced."""
    (pieces := Pieces(database, storage)).announce(ORG, [piece_of(FIRST)])
    return pieces


@pytest.fixture
def send_first(pieces, tmp_path):
    (file := tmp_path / "piece").write_bytes(FIRST)
    return lambda: pieces.put(ORG, piece_of(FIRST).id, file)


@pytest.fixture
def after_next(monkeypatch):
    """Lets something else happen just after one call to the store."""

    def after_next(name, interlude):
        original = getattr(FolderStore, name)

        def call(*arguments):
            monkeypatch.undo()
            result = list(original(*arguments) or ())
            interlude()
            return result

        monkeypatch.setattr(FolderStore, name, call)

    return after_next


def test_a_piece_that_arrives_while_the_store_is_counted_is_not_missed(
    pieces, send_first, after_next
):
    after_next("list", send_first)
    with pytest.raises(QuotaError, match="120 stored bytes"):
        pieces.announce(ORG, [piece_of(SECOND)])


def test_a_piece_counts_once_from_its_announcement(pieces, send_first):
    announced = pieces.stored_bytes(ORG)
    send_first()
    assert (announced, pieces.stored_bytes(ORG)) == (60, 60)


def test_a_piece_that_was_acknowledged_as_its_upload_expired_is_there(
    database, storage, pieces, send_first, after_next
):
    after_next("put", Pieces(database, storage, lambda: now() + timedelta(hours=25)).sweep)
    send_first()
    assert pieces.announce(ORG, [piece_of(FIRST)]) == []
