"""Uploaded graphs: checked whole, stored, and kept parsed for the request path."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Connection, select

from luminal import lmg
from luminal.bundle import TOKENIZER, Bundle, ChatTask
from luminal.client.records import Allotment, StoredGraph
from luminal.errors import FormatError, UnsupportedError
from luminal.ir import dims, independence, signature
from luminal.ir.batching import Batching
from luminal_executors import BadInputError
from luminal_executors.generation import Limits, Vocabulary
from luminal_infra.database import Database
from luminal_infra.errors import NotFoundError
from luminal_infra.schema import graphs
from luminal_scheduler.storage import Storage

_PARSED_GRAPHS = 256


@dataclass(frozen=True, eq=False)
class ServedGraph:
    """The weights stay in the mapped file; the gateway never touches them."""

    bundle: Bundle
    batching: Batching | None
    not_batched_because: str | None

    def limits(self, allotment: Allotment) -> Limits:
        task, paging = self.bundle.task, self.bundle.main.paging
        assert isinstance(task, ChatTask) and paging is not None
        return Limits(task.vocabulary, allotment.context, allotment.cache_pages, paging.page_tokens)

    def reply_bytes(self, sizes: Mapping[str, int]) -> int:
        return sum(
            math.prod(dims.evaluate(size, sizes) for size in node.shape) * node.dtype.itemsize
            for node in self.bundle.main.outputs.values()
        )


def read_servable(file: Path) -> ServedGraph:
    bundle = lmg.read(file)
    if isinstance(bundle.task, ChatTask):  # Its state is a cache, and the engine makes its batches.
        return ServedGraph(bundle, None, None)
    if states := list(bundle.main.states):
        raise UnsupportedError(
            f"The graph keeps state between calls ({', '.join(states)}), but any executor may "
            "answer any request. Make each state an input and an output, or use lm.compile."
        )
    proof = independence.prove(bundle.main)
    if isinstance(proof, Batching):
        return ServedGraph(bundle, proof, None)
    return ServedGraph(bundle, None, proof.reason)


def find_graph(connection: Connection, org_id: int, graph_id: str) -> StoredGraph:
    query = select(graphs).where(graphs.c.org_id == org_id, graphs.c.id == graph_id)
    if (row := connection.execute(query).mappings().first()) is None:
        raise NotFoundError(f"No graph {graph_id!r}; upload it with POST /api/graphs.")
    return StoredGraph(**row)


class Graphs:
    def __init__(self, database: Database, storage: Storage) -> None:
        self._database = database
        self._storage = storage
        self.served = lru_cache(_PARSED_GRAPHS)(self._read)

    def add(self, org_id: int, graph_id: str, file: Path, graph: ServedGraph) -> StoredGraph:
        """The file is stored before its row, so that no row names a missing file."""
        if isinstance(graph.bundle.task, ChatTask):
            try:
                tokenizer = Vocabulary(graph.bundle.assets[TOKENIZER]).tokenizer
            except BadInputError as fault:
                raise FormatError(str(fault)) from None
            self._storage.put_tokenizer(org_id, graph_id, tokenizer)
        self._storage.put_graph(org_id, graph_id, file)
        statement = self._database.insert_if_absent(graphs).values(
            org_id=org_id,
            id=graph_id,
            size=file.stat().st_size,
            name=graph.bundle.name,
            task=graph.bundle.task.kind,
            signature=signature.describe(graph.bundle.main),
            not_batched_because=graph.not_batched_because,
        )
        with self._database.write() as connection:
            connection.execute(statement)
            return find_graph(connection, org_id, graph_id)

    def get(self, org_id: int, graph_id: str) -> StoredGraph:
        with self._database.read() as connection:
            return find_graph(connection, org_id, graph_id)

    def _read(self, org_id: int, graph_id: str) -> ServedGraph:
        return read_servable(self._storage.graph_file(org_id, graph_id))
