"""Bad files and bad requests are named, cost nothing, and harm nobody else."""

import asyncio
import json
import re

import httpx
import numpy as np
import pytest

import luminal as lm
from luminal.client import ApiError
from luminal.lmg.schema import MANIFEST_KEY
from luminal.tensorfile import read_tensors, write_tensors
from luminal_scheduler.lease import lease
from tests.e2e import graphs
from tests.platforms import eventually

FIRST_ROW = ("lookup", {"ids": np.array([0])})
PATIENCE = httpx.Timeout(60, read=0.5)


@pytest.fixture
def while_busy(platform, operator, key, lookup):
    """Makes calls queue behind one that waits for the device, and gives each outcome."""

    operator.warm("lookup")  # Or the first two would wait for its load, and go as one batch.

    async def until(condition):
        async with asyncio.timeout(60):
            while not await condition():
                await asyncio.sleep(0.02)

    async def work(calls, meanwhile):
        async with platform.client(key, lm.AsyncClient, max_retries=0) as client:

            async def all_but_one_are_queued():
                queued = (await client.status()).pools[0].queued_requests
                return queued + sum(task.done() for task in tasks) == len(tasks) - 1

            with lease(platform.home / "run", "cpu"):
                tasks = []
                for group in ([FIRST_ROW] * 2, calls):
                    tasks += (asyncio.create_task(client.infer(*call)) for call in group)
                    await until(all_but_one_are_queued)
                meanwhile()
            await asyncio.gather(*tasks[:2])
            return await asyncio.gather(*tasks[2:], return_exceptions=True)

    return lambda calls, meanwhile=lambda: None: asyncio.run(work(calls, meanwhile))


def truncate(file):
    file.write_bytes(file.read_bytes()[:-1])


def editing(change):
    def damage(file):
        tensors, metadata = read_tensors(file)
        manifest = json.loads(metadata[MANIFEST_KEY])
        change(manifest["graphs"]["main"]["nodes"])
        write_tensors(file, tensors, {MANIFEST_KEY: json.dumps(manifest)})

    return damage


@editing
def make_cyclic(nodes):
    next(node for node in nodes if node["op"] == "mul")["sources"][0] = len(nodes) - 1


@editing
def misshape(nodes):
    next(node for node in nodes if node["op"] == "full")["shape"][1] = 5


@pytest.mark.parametrize(
    ("damage", "fault"), [(truncate, "truncated"), (make_cyclic, "cycl"), (misshape, "shape")]
)
def test_a_damaged_file_is_refused_at_its_upload(stranger, tmp_path, damage, fault):
    graphs.affine().save(file := tmp_path / "graph.lmg")
    damage(file)
    with pytest.raises(ApiError, match=fault) as caught:
        stranger.deploy(file, "broken", budget=0)
    assert caught.value.status == 400
    assert (stranger.models(), stranger.usage().charge_nanousd) == ([], 0)


def test_a_graph_with_state_is_refused_at_its_upload(stranger):
    graph = lm.Graph()
    count = graph.state("count", [0.0])
    count.update(count + graph.input("x", (1,)))
    count.retrieve("y")
    with pytest.raises(ApiError, match=r"keeps state between calls \(count\)"):
        stranger.deploy(graph, "counter", budget=0)


@pytest.mark.parametrize(
    ("inputs", "fault"),
    [
        ({"ids": np.zeros((2, 2), np.int64)}, r"'ids' has the shape \[2, 2\]"),
        ({"ids": np.zeros(2, np.int32)}, "convert it to int64"),
        ({"idz": np.zeros(2, np.int64)}, "Unknown input 'idz'"),
        ({}, "'ids' is missing"),
        ({"ids": np.array([3, 10])}, "10 is out of range"),
        ({"ids": np.array([-(2**40)])}, "out of range"),
    ],
)
def test_a_wrong_input_leaves_a_free_receipt_that_says_why(client, lookup, inputs, fault):
    with pytest.raises(ApiError, match=fault) as caught:
        client.infer("lookup", inputs)
    assert caught.value.status == 400
    receipt = client.receipt(caught.value.request_id)
    assert (receipt.status, receipt.error) == ("failed", str(caught.value))
    assert (receipt.execution_ns, client.usage().charge_nanousd) == (0, 0)


def test_a_bad_index_fails_alone_in_a_shared_batch(platform, client, while_busy):
    ids = [0, 1, 2, 99, 4, 5, 6, 7]
    results = while_busy([("lookup", {"ids": [i]}) for i in ids])
    assert "99 is out of range" in str(results.pop(3))
    np.testing.assert_array_equal(
        np.concatenate([outputs["rows"] for outputs in results]),
        graphs.TABLE[[0, 1, 2, 4, 5, 6, 7]],
    )
    assert max(receipt.batch_size for receipt in client.requests(model="lookup")) > 1
    with platform.http() as http:
        assert 'luminal_split_batches_total{device="cpu"}' in http.get("/metrics").text


@pytest.mark.long
def test_a_graph_that_mixes_rows_is_never_batched(operator, client, while_busy):
    graph = lm.Graph()
    x = graph.input("x", ("batch",))
    (x - x.mean()).retrieve("y")
    assert operator.deploy(graph, "centre", budget=0).graph.not_batched_because
    calls = [("centre", {"x": np.float32([n, n + 2])}) for n in range(6)]
    assert [r["y"].tolist() for r in while_busy(calls)] == [[-1, 1]] * 6
    assert {receipt.batch_size for receipt in client.requests(model="centre")} == {1}


def test_a_full_queue_refuses_at_once_and_answers_the_rest(client, while_busy):
    results = while_busy([FIRST_ROW] * 70)
    assert [error.status for error in results if isinstance(error, ApiError)] == [429] * 7
    assert client.usage().requests == 1 + 64  # One was running, and the queue was full.


def test_a_killed_executor_is_replaced_and_no_request_is_lost(platform, client, while_busy):
    (executor,) = (p for p in platform.processes() if "ServeReplica" in " ".join(p.cmdline()))
    (outputs,) = while_busy([("lookup", {"ids": [1]})], meanwhile=executor.kill)
    assert outputs["rows"].tolist() == [[4, 5, 6, 7]]
    assert (client.usage().requests, client.usage().failed_requests) == (3, 0)


def test_a_caller_who_hangs_up_leaves_the_queue_and_pays_nothing(platform, client, http, minilm):
    with lease(platform.home / "run", "cpu"):
        for _ in range(3):  # The first reaches the executor, and the others wait behind it.
            with pytest.raises(httpx.ReadTimeout):
                http.post(
                    "/v1/embeddings", json={"model": "minilm", "input": "a"}, timeout=PATIENCE
                )
        eventually(lambda: client.usage().failed_requests == 3)
        assert client.status().pools[0].queued_requests == 0
    assert all("hung up" in receipt.error for receipt in client.requests())
    assert (client.usage().requests, client.usage().charge_nanousd) == (0, 0)
    assert client.embed("minilm", "a").shape == (384,)


def test_a_small_request_cannot_ask_for_a_huge_reply(operator):
    graph = lm.Graph()
    x = graph.input("x", ("n",))
    (x[:, None] * x[None, :]).retrieve("y")
    outer = operator.deploy(graph, "outer", budget=0)
    assert outer.infer({"x": [1, 2]})["y"].tolist() == [[1, 2], [2, 4]]
    with pytest.raises(ApiError, match="400,000,000 bytes") as caught:
        outer.infer({"x": np.ones(10_000, np.float32)})
    assert caught.value.status == 413


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/keys", {"org": "\ud83d"}),
        ("/api/deployments", {"name": "a", "graph": "\ud83d"}),
        ("/v1/embeddings", {"model": "\ud83d", "input": "a"}),
        ("/v2/models/affine/infer", {"id": "\ud83d", "inputs": []}),
    ],
)
def test_half_a_character_is_a_client_error(platform, affine, path, body):
    with platform.http() as http:
        headers = {"Content-Type": "application/json"}
        response = http.post(path, content=json.dumps(body), headers=headers)
    assert response.status_code == 400
    assert re.search("unicode|surrogate", response.text)


@pytest.mark.parametrize("header", [None, "Bearer lm_wrong", "Basic bG0=", "Bearer"])
def test_every_route_but_the_public_ones_needs_a_key(platform, header):
    login, headers = platform.login, {"Authorization": header} if header else {}
    with httpx.Client(base_url=login.url, verify=login.ssl_context(), trust_env=False) as http:
        paths = http.get("/openapi.json").json()["paths"]
        open_to_all = {
            path
            for path, methods in paths.items()
            for method in methods
            if http.request(method, path, headers=headers).status_code != 401
        }
    assert open_to_all == {"/health", "/ready", "/v2/health/live", "/v2/health/ready"}


@pytest.mark.parametrize(
    ("content", "status", "fault"),
    [
        (b"{", 400, "not valid JSON"),
        (b"[]", 400, "Bad request"),
        (b"[" * 100_000, 400, "nested over 100 deep"),
        (b" " * (8 * 2**20 + 1), 413, "over the limit"),
    ],
    ids=["cut", "list", "deep", "large"],
)
@pytest.mark.parametrize("path", ["/v1/embeddings", "/v2/models/affine/infer"])
def test_a_malformed_body_is_a_client_error(http, affine, path, content, status, fault):
    response = http.post(path, content=content)
    assert response.status_code == status
    assert fault in response.text
    assert {"X-Request-Id", "Server-Timing"} <= set(map(str.title, response.headers))
