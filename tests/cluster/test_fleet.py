"""Each part of a cluster is killed in turn, while callers keep asking."""

import json

import numpy as np
import psutil
import pytest

import luminal as lm
from luminal.client import ApiError
from tests.cluster.fleet import Fleet
from tests.cluster.load import Load
from tests.e2e import graphs
from tests.platforms import eventually

pytestmark = pytest.mark.cluster
X = np.float32([[1, 2, 3, 4]])


@pytest.fixture(scope="module")
def fleet(postgres, seaweed, environment, tmp_path_factory):
    with Fleet(postgres, seaweed, environment, tmp_path_factory.mktemp("fleet")).running() as fleet:
        with fleet.gateways[0].client() as client:
            client.deploy(graphs.lookup(), "lookup", budget=0)
        yield fleet


@pytest.fixture
def clients(fleet):
    """One for each gateway, once the fleet is whole."""
    with fleet.gateways[0].client() as first, fleet.gateways[1].client() as second:
        eventually(lambda: executors(first) == executors(second) == 2)
        yield first, second


@pytest.fixture
def load(fleet, clients):
    with Load(fleet.gateways).running() as load:
        yield load


def executors(client):
    return client.status().pools[0].executors


def deploy_affine(client, bias, **options):
    """Each bias makes a graph that no machine has seen."""
    client.deploy(graphs.affine(bias), f"affine{bias}", budget=0, **options)


def assert_serves_affine(client, bias):
    eventually(lambda: client.model(f"affine{bias}").state in ("ready", "failed"))
    np.testing.assert_allclose(
        client.infer(f"affine{bias}", {"x": X})["y"], X @ graphs.WEIGHTS + bias
    )


def test_a_model_deployed_through_one_gateway_answers_through_the_other(fleet, clients):
    first, second = clients
    deploy_affine(first, 1)
    assert_serves_affine(second, 1)
    for client in (second, first):
        request = client.infer("affine1", {"x": X}, idempotency_key="once").request_id
    assert [receipt.id for receipt in first.requests(model="affine1")][:-1] == [request]
    for gateway in fleet.gateways:
        assert not {"store", "luminal.db"} & {path.name for path in gateway.home.iterdir()}
        assert not list(gateway.home.rglob("*.so"))
    assert any(list(worker.home.rglob("*.so")) for worker in fleet.workers)
    assert [len(worker.running_now("ServeReplica")) for worker in fleet.workers] == [1, 1]


def test_a_gateway_leaves_and_joins_without_disturbing_the_executors(fleet, clients):
    staying, leaving = fleet.gateways
    before = fleet.titled("ServeReplica")
    with Load([staying], repeating=False).running():
        leaving.json("down")
        leaving.up()
    assert fleet.titled("ServeReplica") == before


def test_a_killed_gateway_comes_back_while_the_other_serves(fleet, load):
    doomed, other = fleet.gateways
    psutil.Process(doomed.pid).kill()
    eventually(lambda: load.refusals[doomed])
    load.wait_for_answers()
    assert load.refusals[other] == []


def test_the_jobs_of_a_gateway_that_stays_dead_are_finished_by_the_other(fleet, clients):
    (doomed, other), (first, second) = fleet.gateways, clients
    with Load([other], repeating=False).running():
        with fleet.stalled():
            deploy_affine(first, 2, wait="none")
            job = first.submit_infer("lookup", {"ids": [1]})
            eventually(lambda: fleet.titled("compile_task") and first.job(job.id).state != "queued")
            for process in doomed.processes():
                process.kill()
        try:
            assert_serves_affine(second, 2)
            assert second.job_result(job.id)["rows"].tolist() == [[4, 5, 6, 7]]
        finally:
            doomed.up()


def test_a_killed_compile_job_runs_again(fleet, clients, load):
    deploy_affine(clients[0], 3, wait="none")
    for process in eventually(lambda: fleet.titled("compile_task")):
        process.kill()
    assert_serves_affine(clients[1], 3)
    assert "The compiler's process died" in str(clients[1].logs("affine3"))
    assert not any(load.refusals.values())


def test_the_requests_on_a_killed_executor_are_answered_and_charged_once(fleet, clients):
    with Load(fleet.gateways, repeating=False).running(), fleet.stalled():
        (executor,) = eventually(fleet.worker_with_work).running_now("ServeReplica")
        executor.kill()
    eventually(lambda: len(fleet.titled("ServeReplica") - {executor}) == 2)


def test_the_requests_on_a_killed_worker_node_are_answered_and_charged_once(fleet, clients):
    with Load(fleet.gateways, repeating=False).running() as load:
        with fleet.stalled():
            (worker := eventually(fleet.worker_with_work)).kill()
        with worker.killed():
            eventually(lambda: max(map(executors, clients)) == 1)
            load.wait_for_answers()
        eventually(lambda: min(map(executors, clients)) == 2)


def test_a_stream_from_a_killed_worker_node_ends_with_an_error_and_is_free(
    fleet, clients, tmp_path
):
    from tests.sdk.models.chat import save_decoder  # It imports PyTorch.

    save_decoder(tmp_path, num_hidden_layers=1, max_position_embeddings=4096)
    clients[0].deploy(tmp_path, "chat", budget=0)
    body = {"model": "chat", "prompt": "Hi", "max_tokens": 4000, "n": 8}
    body |= {"stream": True, "ignore_eos": True}
    with (
        fleet.gateways[1].http() as http,
        http.stream("POST", "/v1/completions", json=body) as response,
    ):
        events = (line[6:] for line in response.iter_lines() if line.startswith("data: {"))
        assert json.loads(next(events))["choices"]
        with fleet.stalled():
            (worker := eventually(fleet.worker_with_work)).kill()
        worker.start()
        *_, last = events
    assert json.loads(last)["error"]["type"] == "server_error"
    receipt = clients[0].receipt(response.headers["X-Request-Id"])
    assert (receipt.status, receipt.charge_nanousd) == ("failed", 0)


def test_a_model_that_hangs_is_quarantined_on_both_gateways_and_the_others_go_on(fleet, clients):
    graph = lm.Graph()
    x = graph.input("x", ("n",))
    (x.unsqueeze(0) * x.unsqueeze(1)).sin().sum(1).retrieve("y")
    clients[0].deploy(graph, "square", budget=0)
    before = fleet.titled("ServeReplica")
    with Load(fleet.gateways, repeating=False).running():
        with pytest.raises(ApiError, match=r"quarantined .* ran for over 20 s"):
            clients[0].infer("square", {"x": np.ones(1_000_000, np.float32)})
        eventually(lambda: clients[1].status().quarantined)
        with pytest.raises(ApiError, match="quarantined"):
            clients[1].infer("square", {"x": np.ones(4, np.float32)})
    eventually(lambda: len(fleet.titled("ServeReplica") - before) == 1)


def test_without_the_database_requests_are_refused_until_it_returns(fleet, clients, load, postgres):
    deploy_affine(clients[0], 4, wait="none")
    eventually(lambda: fleet.titled("compile_task"))
    with postgres.killed():
        eventually(lambda: all(len(refusals) > 20 for refusals in load.refusals.values()))
        eventually(lambda: not fleet.titled("compile_task"))
        with fleet.gateways[0].http() as http:
            assert [http.get(path).status_code for path in ("/health", "/ready")] == [200, 503]
            assert "cannot reach its database" in http.get("/api/deployments").text
    load.wait_for_answers()  # Each gateway may take a second to notice.
    assert_serves_affine(clients[1], 4)
    for gateway in fleet.gateways:
        assert set(load.refusals[gateway]) == {503}
        for log in gateway.home.glob("logs/*.log"):
            assert postgres.password not in log.read_text()


def test_without_the_store_loaded_models_answer_and_deploys_wait(
    fleet, clients, load, seaweed, tmp_path
):
    graphs.affine(6).save(file := tmp_path / "affine.lmg")
    deploy_affine(clients[0], 5, wait="none")
    with seaweed.killed(), fleet.gateways[1].http() as http:  # A client would wait for the store.
        refused = http.post("/api/graphs", content=file.read_bytes())
        assert refused.status_code == 503 and "cannot reach its object store" in refused.text
        eventually(lambda: "Waiting to try again" in str(clients[1].logs("affine5")))
        load.wait_for_answers()
        assert clients[0].model("affine5").state != "ready"
    assert_serves_affine(clients[1], 5)
    assert not any(load.refusals.values())


def test_gateways_rejoin_a_ray_cluster_that_starts_afresh(fleet, clients, load):
    """The test is the supervisor, which starts the head and the workers again, but no gateway."""
    deploy_affine(clients[0], 7, wait="none")
    fleet.head.kill()
    eventually(lambda: all(load.refusals.values()))
    for node in (*fleet.workers, fleet.head):
        node.kill()
    for node in (fleet.head, *fleet.workers):
        node.start()
    load.wait_for_answers()
    assert_serves_affine(clients[1], 7)
