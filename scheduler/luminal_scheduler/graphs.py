"""Uploaded graphs: checked whole, stored, and kept in outline for the request path."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from sqlalchemy import Connection, select, update

from luminal.bundle import TOKENIZER, Bundle, GeneratingTask
from luminal.client.pieces import Piece
from luminal.client.records import StoredGraph
from luminal.errors import FormatError
from luminal.ir import signature
from luminal_executors import BadInputError
from luminal_executors.generation import Vocabulary
from luminal_infra.database import Database
from luminal_infra.errors import NotFoundError
from luminal_infra.schema import now
from luminal_infra.schema.files import graphs
from luminal_scheduler import holds, outlines
from luminal_scheduler.pieces import Pieces
from luminal_scheduler.quotas import Quotas
from luminal_scheduler.served import ServedGraph, read_servable
from luminal_scheduler.storage import GRAPH_FILE, Storage

_OUTLINES_IN_MEMORY = 256


def find_graph(connection: Connection, org_id: int, graph_id: str) -> StoredGraph:
    query = select(graphs).where(graphs.c.org_id == org_id, graphs.c.id == graph_id)
    if (row := connection.execute(query).mappings().first()) is None:
        raise NotFoundError(f"No graph {graph_id!r}; upload it with POST /api/graphs.")
    return StoredGraph(**row)


class Graphs:
    def __init__(self, database: Database, storage: Storage) -> None:
        self._database = database
        self._storage = storage
        self._quotas = Quotas(database, storage.settings)
        self.pieces = Pieces(database, storage)
        self.served = lru_cache(_OUTLINES_IN_MEMORY)(self._outline)

    def add(
        self,
        org_id: int,
        graph_id: str,
        file: Path,
        graph: ServedGraph,
        pieces: Sequence[Piece] = (),
    ) -> StoredGraph:
        """The file is stored before its row. Give its `pieces` if it came as those."""
        with suppress(NotFoundError):  # One that is stored keeps the pieces that it has.
            known = self.renew(org_id, graph_id)
            self.pieces.abandon(org_id, pieces)
            return known
        tokenizer = _tokenizer(graph.bundle)
        pieces = pieces or self.pieces.put_all(org_id, file)
        statement = self._database.insert_if_absent(graphs).values(
            org_id=org_id,
            id=graph_id,
            size=file.stat().st_size,
            name=graph.bundle.name,
            task=graph.bundle.task.kind,
            signature=signature.describe(graph.bundle.main),
            not_batched_because=graph.not_batched_because,
        )
        with holds.storing(self._database, org_id):
            if tokenizer:
                self._storage.put_tokenizer(org_id, graph_id, tokenizer)
            self._storage.put_outline(org_id, graph_id, partial(outlines.write, graph))
            self._storage.put_graph(org_id, graph_id, [piece.id for piece in pieces], file)
            with self._database.write() as connection:
                connection.execute(statement)
                self.pieces.bind(connection, org_id, graph_id, pieces)
                return _renew(connection, org_id, graph_id)

    def add_samples(self, org_id: int, samples_id: str, file: Path) -> None:
        nbytes = self.pieces.stored_bytes(org_id) + file.stat().st_size
        with self._database.read() as connection:
            self._quotas.check_stored_bytes(connection, org_id, nbytes)
        with holds.storing(self._database, org_id):
            self._storage.put_samples(org_id, samples_id, file)

    def renew(self, org_id: int, graph_id: str) -> StoredGraph:
        """For a caller who will skip its upload: the graph is not garbage for a while."""
        with self._database.write() as connection:
            return _renew(connection, org_id, graph_id)

    def get(self, org_id: int, graph_id: str) -> StoredGraph:
        with self._database.read() as connection:
            return find_graph(connection, org_id, graph_id)

    def whole(self, org_id: int, graph_id: str) -> ServedGraph:
        """With its nodes and its mapped weights, which `served` lacks. This is slow."""
        entry = self._storage.graph(org_id, graph_id)
        entry.keep_for(graph := read_servable(entry.folder / GRAPH_FILE))
        return graph

    def _outline(self, org_id: int, graph_id: str) -> ServedGraph:
        def make(file: Path) -> None:
            outlines.write(self.whole(org_id, graph_id), file)

        return outlines.read(self._storage.outline(org_id, graph_id, make))


def _tokenizer(bundle: Bundle) -> bytes | None:
    """What an executor needs of a model that generates text."""
    if not isinstance(bundle.task, GeneratingTask):
        return None
    try:
        return Vocabulary(bundle.assets[TOKENIZER]).tokenizer
    except BadInputError as fault:
        raise FormatError(str(fault)) from None


def _renew(connection: Connection, org_id: int, graph_id: str) -> StoredGraph:
    found = find_graph(connection, org_id, graph_id)
    this = (graphs.c.org_id == org_id) & (graphs.c.id == graph_id)
    connection.execute(update(graphs).where(this).values(used_at=now()))
    return found
