"""Which pieces of graphs each organisation has. An unfinished upload is just its pieces."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, select, update

from luminal.client.pieces import Piece, contents, cut
from luminal_infra.database import Database
from luminal_infra.errors import BadRequestError, ConflictError, TooLargeError
from luminal_infra.schema import now
from luminal_infra.schema.files import graph_pieces, pieces
from luminal_scheduler import holds
from luminal_scheduler.quotas import Quotas
from luminal_scheduler.storage import Storage, piece_key

_UPLOAD_LIFE = timedelta(hours=24)
_IDS_PER_QUERY = 500
_UNSTORED = pieces.c.stored_at.is_(None)


class Pieces:
    """A piece stays while a graph has it, or an upload has asked about it within a day."""

    def __init__(
        self, database: Database, storage: Storage, clock: Callable[[], datetime] = now
    ) -> None:
        self._database = database
        self._storage = storage
        self._quotas = Quotas(database, storage.settings)
        self._clock = clock

    def announce(self, org_id: int, wanted: Sequence[Piece]) -> list[str]:
        """Begin or resume an upload, and return what it lacks. That counts towards the quota."""
        self._check_size(wanted)
        if not wanted:
            return []
        until, count = self._clock() + _UPLOAD_LIFE, self._begin_count(org_id)
        rows = [{"org_id": org_id, "wanted_until": until, **dict(piece)} for piece in wanted]
        # These are announced anew, in case their sizes were given wrongly before.
        unsent = delete(pieces).where(_this(org_id, bindparam("piece")), _UNSTORED)
        with holds.storing(self._database, org_id), self._database.write() as connection:
            connection.execute(unsent, [{"piece": piece.id} for piece in wanted])
            connection.execute(self._database.insert_if_absent(pieces), rows)
            _want(connection, org_id, wanted, until)
            if missing := _missing(connection, org_id, wanted):
                self._quotas.check_stored_bytes(connection, org_id, count(connection))
        return missing

    def stored_bytes(self, org_id: int) -> int:
        """All that counts towards the quota: what is stored, and what uploads have announced."""
        count = self._begin_count(org_id)
        with self._database.read() as connection:
            return count(connection)

    def put(self, org_id: int, piece_id: str, file: Path) -> None:
        """The caller has checked that the id is the file's hash."""
        this = _this(org_id, piece_id) & (pieces.c.size == file.stat().st_size)
        with holds.storing(self._database, org_id):
            with self._database.read() as connection:
                row = connection.execute(select(pieces).where(this)).first()
            if row is None or not (row.stored_at or row.wanted_until > self._clock()):
                raise ConflictError(
                    "No upload expects this piece; list it in POST /api/uploads first."
                )
            if row.stored_at is None:
                self._storage.store.put(piece_key(org_id, piece_id), file)
                with self._database.write() as connection:
                    connection.execute(update(pieces).where(this).values(stored_at=self._clock()))

    def put_all(self, org_id: int, file: Path) -> list[Piece]:
        whole = cut(file)
        for piece, content in contents(file, whole, set(self.announce(org_id, whole))):
            with self._storage.scratch() as scratch:
                (part := Path(scratch) / "piece").write_bytes(content)
                self.put(org_id, piece.id, part)
        return whole

    def join(self, org_id: int, whole: Sequence[Piece], file: Path) -> str:
        """Write the file that was uploaded, and return its SHA-256."""
        self._check_size(whole)
        with self._database.read() as connection:
            _check_stored(connection, org_id, whole)
        return self._storage.join(org_id, [piece.id for piece in whole], file)

    def bind(
        self, connection: Connection, org_id: int, graph_id: str, whole: Sequence[Piece]
    ) -> None:
        """End an upload. From now on its pieces last as long as the graph."""
        _check_stored(connection, org_id, whole)
        rows = [{"org_id": org_id, "graph_id": graph_id, "piece_id": piece.id} for piece in whole]
        connection.execute(self._database.insert_if_absent(graph_pieces), rows)
        _want(connection, org_id, whole, self._clock())

    def abandon(self, org_id: int, whole: Sequence[Piece]) -> None:
        """A file that was refused need not take up the quota for a day."""
        if whole:
            with self._database.write() as connection:
                _want(connection, org_id, whole, self._clock())

    def sweep(self) -> None:
        link = graph_pieces.c
        bound = exists().where(link.org_id == pieces.c.org_id, link.piece_id == pieces.c.id)
        unwanted = (pieces.c.wanted_until <= self._clock()) & ~bound
        with self._database.read() as connection:
            orgs = connection.scalars(select(pieces.c.org_id).where(unwanted).distinct()).all()
        for org_id in orgs:
            with holds.sweeping(self._database, org_id) as alone:
                if alone:
                    self._remove(org_id, unwanted & (pieces.c.org_id == org_id))

    def _remove(self, org_id: int, unwanted: ColumnElement[bool]) -> None:
        """First they count as missing, so that no crash leaves a row that names a lost object."""
        deadline, gone = time.monotonic() + holds.SWEEP_TIME.total_seconds() / 2, []
        unstore = update(pieces).where(unwanted).values(stored_at=None).returning(pieces.c.id)
        with self._database.write() as connection:
            doomed = connection.scalars(unstore).all()
        for piece_id in takewhile(lambda _: time.monotonic() < deadline, doomed):
            self._storage.store.delete(piece_key(org_id, piece_id))
            gone.append({"piece": piece_id})
        if gone:
            with self._database.write() as connection:
                connection.execute(delete(pieces).where(_this(org_id, bindparam("piece"))), gone)

    def _begin_count(self, org_id: int) -> Callable[[Connection], int]:
        """The store is too slow to list in a transaction. Rows tell of pieces that came since."""
        piece = pieces.c
        recent = select(piece.id, piece.size).where(
            piece.org_id == org_id, piece.wanted_until >= self._clock()
        )
        listed = {found.key: found.size for found in self._storage.store.list(str(org_id))}

        def count(connection: Connection) -> int:
            announced = {piece_key(org_id, row.id): row.size for row in connection.execute(recent)}
            return sum((announced | listed).values())

        return count

    def _check_size(self, whole: Sequence[Piece]) -> None:
        size, most = sum(piece.size for piece in whole), self._storage.settings.max_graph_bytes
        if size > most:
            raise TooLargeError(f"The graph has {size:,} bytes, and the limit is {most:,}.")


def _this(org_id: int, piece_id: object) -> ColumnElement[bool]:
    return (pieces.c.org_id == org_id) & (pieces.c.id == piece_id)


def _want(connection: Connection, org_id: int, wanted: Sequence[Piece], until: datetime) -> None:
    statement = update(pieces).where(_this(org_id, bindparam("piece"))).values(wanted_until=until)
    connection.execute(statement, [{"piece": piece.id} for piece in wanted])


def _missing(connection: Connection, org_id: int, wanted: Sequence[Piece]) -> list[str]:
    ids = list(dict.fromkeys(piece.id for piece in wanted))
    stored = select(pieces.c.id, pieces.c.size).where(pieces.c.org_id == org_id, ~_UNSTORED)
    sizes: dict[str, int] = {}
    for start in range(0, len(ids), _IDS_PER_QUERY):
        some = stored.where(pieces.c.id.in_(ids[start : start + _IDS_PER_QUERY]))
        sizes.update((row.id, row.size) for row in connection.execute(some))
    for piece in wanted:
        if (size := sizes.get(piece.id, piece.size)) != piece.size:
            raise BadRequestError(f"The piece {piece.id} has {size} bytes, not {piece.size}.")
    return [piece_id for piece_id in ids if piece_id not in sizes]


def _check_stored(connection: Connection, org_id: int, whole: Sequence[Piece]) -> None:
    if missing := _missing(connection, org_id, whole):
        raise ConflictError(
            f"{len(missing)} of the pieces are missing. POST /api/uploads says which.",
            code="upload_incomplete",
        )
