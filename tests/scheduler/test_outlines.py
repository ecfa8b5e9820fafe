"""A gateway that has only a graph's outline must treat requests as if it had the graph."""

import shutil

import pytest

from luminal.bundle import Bundle
from luminal.ir import independence, signature, work
from luminal.ir.batching import Batching
from luminal_gateway.accounts import Accounts
from luminal_infra.settings import Settings
from luminal_scheduler import outlines
from luminal_scheduler.graphs import Graphs
from luminal_scheduler.served import ServedGraph
from luminal_scheduler.storage import Storage
from tests.decoders import decoder
from tests.random_graphs import random_program
from tests.scheduler.test_storage import add, saved
from tests.sdk.ir.test_batching import packed_program
from tests.sdk.lmg.test_chat import ASSETS, TASK


def facts(graph):
    program, batching = graph.bundle.main, graph.batching
    return (
        (graph.bundle.task, graph.bundle.assets, graph.not_batched_because, graph.operations),
        (signature.describe(program), program.bindings, list(program.guards.items())),
        (program.packing, program.paging),
        batching and (batching.rows, batching.tokens, batching.inputs, batching.outputs),
    )


def test_an_outline_keeps_all_that_a_request_meets(tmp_path):
    graphs = [ServedGraph(Bundle({"main": decoder()}, TASK, assets=ASSETS), None, None)]
    for program in [*map(random_program, range(60)), packed_program("x + 1")]:
        proof = independence.prove(program)
        verdict = (proof, None) if isinstance(proof, Batching) else (None, proof.reason)
        graphs.append(ServedGraph(Bundle({"main": program}), *verdict, work.operations(program)))
    assert any(graph.bundle.main.guards for graph in graphs) and graphs[-1].batching
    for graph in graphs:
        outlines.write(graph, tmp_path / "outline")
        assert facts(outlines.read(tmp_path / "outline")) == facts(graph)


@pytest.mark.parametrize("newer", [False, True])
def test_a_gateway_fetches_the_graph_only_to_make_a_newer_outline(
    database, tmp_path, monkeypatch, newer
):
    Accounts(database).create_org("acme")
    storage = Storage(Settings(home=tmp_path))
    graph_id, _ = add(database, storage, saved(tmp_path / "g.lmg", 2))
    shutil.rmtree(cache := storage.settings.cache_folder)
    monkeypatch.setattr(outlines, "FORMAT", outlines.FORMAT + newer)
    assert Graphs(database, storage).served(1, graph_id).reply_bytes({"batch": 3}) == 24
    assert (cache / "1/graphs").exists() == newer
