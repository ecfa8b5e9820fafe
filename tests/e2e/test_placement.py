"""Warm copies, deadlines, quarantine and an empty pool, as a customer meets them."""

from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import numpy as np
import pytest

from luminal.client import ApiError
from luminal_scheduler.lease import lease
from tests.e2e import graphs
from tests.platforms import Platform, eventually

FIRST_ROW = {"inputs": [{"name": "ids", "shape": [1], "datatype": "INT64", "data": [0]}]}
IDS = {"ids": np.array([1])}


def executors(platform):
    return [p for p in platform.processes() if "ServeReplica" in " ".join(p.cmdline())]


def test_warm_copies_are_free_and_stay_within_the_pool_and_the_quota(platform, operator, stranger):
    stranger.deploy(graphs.lookup(), "kept", budget=0)
    key = {"LUMINAL_API_KEY": stranger.login.api_key}
    warmth = platform.json("warm", "kept", "--min", 1, **key)
    assert warmth == {"name": "kept", "version": 1, "device": "cpu", "copies": 1, "minimum": 1}
    assert (stranger.warm("kept").minimum, stranger.quota().used.warm_copies) == (1, 1)
    with pytest.raises(ApiError, match="the cpu pool has 1 at most"):
        stranger.warm("kept", minimum=2)
    with pytest.raises(ApiError, match="Name only kept"):
        stranger.warm("kept@1", minimum=1)
    operator.set_quota(stranger.status().org, warm_copies=0)
    assert stranger.warm("kept", minimum=0).minimum == 0
    with pytest.raises(ApiError, match="your quota is 0"):
        stranger.warm("kept", minimum=1)
    assert stranger.usage().charge_nanousd == 0


def test_a_request_waits_no_longer_than_its_deadline(platform, operator, client, http, lookup):
    def post(deadline):
        headers = {"X-Deadline-Seconds": deadline}
        return http.post("/v2/models/lookup/infer", json=FIRST_ROW, headers=headers)

    operator.warm("lookup")
    with ThreadPoolExecutor(2) as threads:
        with lease(platform.home / "run", "cpu"):  # One reaches the executor, and one must queue.
            sent = [threads.submit(post, "0.2") for _ in range(2)]
            (late,), (other,) = wait(sent, 50, FIRST_COMPLETED)
        assert (late.result().status_code, other.result().status_code) == (503, 200)
    assert "free within 0.2 s" in late.result().text and client.usage().requests == 1
    for wrong in ("soon", "0", "nan"):
        assert (response := post(wrong)).status_code == 400 and "positive" in response.text


@pytest.fixture(scope="module")
def elastic(tmp_path_factory):
    options = {"min_executors": '{"cpu": 0}', "executor_idle_seconds": 2}
    home = tmp_path_factory.mktemp("elastic")
    with Platform(home, **options).running() as platform, platform.client() as client:
        client.deploy(graphs.lookup(), "lookup", budget=0)
        yield platform, client


@pytest.mark.long
def test_a_pool_shrinks_to_nothing_and_comes_back_for_a_request_or_a_warm_copy(elastic):
    platform, client = elastic
    eventually(lambda: not executors(platform))
    assert client.status().ready and client.status().pools[0].executors == 0
    outputs = client.infer("lookup", IDS)
    assert outputs["rows"].tolist() == [[4, 5, 6, 7]]
    assert client.receipt(outputs.request_id).load_ns > 0
    eventually(lambda: not executors(platform))
    assert client.warm("lookup", minimum=1).copies == 1
    (executor,) = executors(platform)
    executor.kill()
    loads = 'luminal_model_loads_total{device="cpu"} 4.0'  # The deploy's, and three since.
    with platform.http() as http:
        eventually(lambda: loads in http.get("/metrics").text, 90)
    assert client.receipt(client.infer("lookup", IDS).request_id).load_ns == 0
    client.warm("lookup", minimum=0)


@pytest.mark.long
def test_a_model_that_executors_keep_dying_with_is_quarantined_until_a_deploy(elastic):
    platform, client = elastic
    client.warm("lookup")
    with ThreadPoolExecutor(1) as thread, lease(platform.home / "run", "cpu"):
        doomed = thread.submit(client.infer, "lookup", IDS)

        def waiting_for_the_device():
            turnstile = str(platform.home / "run/cpu.turnstile")
            return [p for p in executors(platform) if turnstile in {f.path for f in p.open_files()}]

        for _ in range(3):
            (executor,) = eventually(waiting_for_the_device, 90)
            executor.kill()
            executor.wait(60)
        with pytest.raises(ApiError, match=r"quarantined .* died 3 times"):
            doomed.result()
    assert "lookup@1 is quarantined on cpu" in platform.luminal("status").stdout
    client.deploy(graphs.lookup(), "lookup", budget=0)
    assert client.infer("lookup", IDS)["rows"].tolist() == [[4, 5, 6, 7]]
