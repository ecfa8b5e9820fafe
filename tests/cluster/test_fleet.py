"""Two gateways, a Ray head and two worker nodes, on PostgreSQL and S3. Each is killed in turn."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from luminal.client import ApiError
from tests.cluster.load import Load
from tests.cluster.nodes import Head, Node
from tests.e2e import graphs
from tests.platforms import Platform, eventually

pytestmark = pytest.mark.cluster
X = np.float32([[1, 2, 3, 4]])


@pytest.fixture(scope="module")
def fleet(postgres, seaweed, environment, tmp_path_factory):
    with ExitStack() as ending:
        head = ending.enter_context(Head(environment).running())
        workers = [Node(environment, gcs_address=head.address, num_cpus=1) for _ in range(2)]
        for worker in workers:
            ending.enter_context(worker.running())
        settings = {
            "database_url": postgres.new_database(),
            "store_url": seaweed.new_store(),
            "store_endpoint": seaweed.endpoint,
            "ray_address": head.address,
            "operator_key": secrets.token_hex(16),
        }
        gateways = [Platform(tmp_path_factory.mktemp("gateway"), **settings) for _ in range(2)]
        for gateway in gateways:
            gateway.environment |= environment
            ending.callback(gateway.json, "down")
        with ThreadPoolExecutor() as threads:  # They race to migrate, and to start the pool.
            list(threads.map(Platform.up, gateways))
        with gateways[0].client() as client:
            client.deploy(graphs.lookup(), "lookup", budget=0)
        yield SimpleNamespace(head=head, workers=workers, gateways=gateways)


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


def titled(fleet, title):
    return {process for worker in fleet.workers for process in worker.running_now(title)}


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
    request = second.infer("affine1", {"x": X}).request_id
    assert first.receipt(request).model == "affine1"
    for gateway in fleet.gateways:
        assert not {"store", "luminal.db"} & {path.name for path in gateway.home.iterdir()}
        assert not list(gateway.home.rglob("*.so"))
    assert any(list(worker.home.rglob("*.so")) for worker in fleet.workers)
    assert [len(worker.running_now("ServeReplica")) for worker in fleet.workers] == [1, 1]


def test_a_gateway_leaves_and_joins_without_disturbing_the_executors(fleet, clients):
    staying, leaving = fleet.gateways
    before = titled(fleet, "ServeReplica")
    with Load([staying]).running() as load:
        leaving.json("down")
        leaving.up()
    assert load.refusals == {staying: []}
    assert titled(fleet, "ServeReplica") == before


def test_a_killed_gateway_comes_back_while_the_other_serves(fleet, load):
    doomed, other = fleet.gateways
    psutil.Process(doomed.pid).kill()
    eventually(lambda: load.refusals[doomed])
    load.wait_for_answers()
    assert load.refusals[other] == []


def test_the_compile_job_of_a_gateway_that_stays_dead_is_finished_by_the_other(fleet, clients):
    (doomed, _), (first, second) = fleet.gateways, clients
    deploy_affine(first, 2, wait="none")
    eventually(lambda: titled(fleet, "compile_task"))
    for process in doomed.processes():
        process.kill()
    try:
        assert_serves_affine(second, 2)
    finally:
        doomed.up()


def test_a_killed_compile_job_runs_again(fleet, clients, load):
    deploy_affine(clients[0], 3, wait="none")
    for process in eventually(lambda: titled(fleet, "compile_task")):
        process.kill()
    assert_serves_affine(clients[1], 3)
    assert not any(load.refusals.values())


def test_no_request_is_lost_with_a_worker_node(fleet, clients, load):
    for worker in fleet.workers:  # One of them has the model.
        with worker.killed():
            eventually(lambda: max(map(executors, clients)) == 1)
            load.wait_for_answers()
        eventually(lambda: min(map(executors, clients)) == 2)
    assert not any(load.refusals.values())


def test_without_the_database_requests_are_refused_until_it_returns(fleet, clients, load, postgres):
    deploy_affine(clients[0], 4, wait="none")
    eventually(lambda: titled(fleet, "compile_task"))
    with postgres.killed():
        eventually(lambda: all(len(refusals) > 20 for refusals in load.refusals.values()))
        eventually(lambda: not titled(fleet, "compile_task"))
        with fleet.gateways[0].http() as http:
            assert [http.get(path).status_code for path in ("/health", "/ready")] == [200, 503]
            assert "cannot reach its database" in http.get("/api/deployments").text
    assert_serves_affine(clients[1], 4)
    for gateway in fleet.gateways:
        assert set(load.refusals[gateway]) == {503}
        for log in gateway.home.glob("logs/*.log"):
            assert postgres.password not in log.read_text()


def test_without_the_store_loaded_models_answer_and_deploys_wait(fleet, clients, load, seaweed):
    deploy_affine(clients[0], 5, wait="none")
    with seaweed.killed():
        with pytest.raises(ApiError, match="cannot reach its object store") as caught:
            deploy_affine(clients[1], 6)
        assert caught.value.status == 503
        load.wait_for_answers()
        assert clients[0].model("affine5").state != "ready"
    assert_serves_affine(clients[1], 5)
    assert not any(load.refusals.values())


def test_gateways_rejoin_a_ray_cluster_that_starts_afresh(fleet, clients, load):
    """The test is the supervisor, which starts the head and the workers again, but no gateway."""
    deploy_affine(clients[0], 7, wait="none")
    with fleet.workers[0].killed(), fleet.workers[1].killed(), fleet.head.killed():
        eventually(lambda: all(load.refusals.values()))
    load.wait_for_answers()
    assert_serves_affine(clients[1], 7)
