"""The Open Inference Protocol through `tritonclient`, plain HTTP and the SDK's two clients."""

import asyncio

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import luminal as lm
from tests.e2e import graphs

X = np.array([[1, 2, 3, 4], [0.5, 0, -1, 2]], np.float32)
Y = X @ graphs.WEIGHTS + 1

pytestmark = pytest.mark.usefixtures("affine")


class Bearer(triton.InferenceServerClientPlugin):
    def __init__(self, key):
        self._key = key

    def __call__(self, request):
        request.headers["Authorization"] = f"Bearer {self._key}"


@pytest.fixture
def server(platform, key):
    login = platform.login
    address = login.url.removeprefix("https://")
    with triton.InferenceServerClient(
        address, ssl=True, ssl_context_factory=login.ssl_context
    ) as server:
        server.register_plugin(Bearer(key))
        yield server


@pytest.fixture(scope="module")
def echo(operator):
    """One input of each dtype, reversed."""
    graph = lm.Graph()
    for dtype in lm.DType:
        graph.input(f"in_{dtype}", ("n",), dtype).flip(0).retrieve(dtype.value)
    return operator.deploy(graph, "echo", budget=0)


def extremes(dtype):
    if dtype.is_float:
        return np.array([0.1, -np.inf, np.nan, 3], dtype.numpy)
    if dtype is lm.DType.BOOL:
        return np.array([True, True, False, True])
    return np.array([np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max, 0, 3], dtype.numpy)


def assert_reversed(outputs):
    for dtype in lm.DType:
        assert outputs(dtype.value).dtype == dtype.numpy
        assert outputs(dtype.value).tobytes() == extremes(dtype)[::-1].tobytes(), dtype


def tensor(name, array, binary=True):
    given = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return given.set_data_from_numpy(array, binary_data=binary)


def test_tritonclient_reads_health_and_metadata(server):
    assert server.is_server_live() and server.is_server_ready()
    assert server.is_model_ready("affine") and server.is_model_ready("affine", "1")
    assert not server.is_model_ready("affine", "2") and not server.is_model_ready("absent")
    assert "binary_tensor_data" in server.get_server_metadata()["extensions"]
    assert server.get_model_metadata("affine") == {
        "name": "affine",
        "versions": ["1"],
        "platform": "luminal",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}],
        "outputs": [
            {"name": "y", "datatype": "FP32", "shape": [-1, 3]},
            {"name": "total", "datatype": "FP32", "shape": [-1]},
        ],
    }
    config = server.get_model_config("affine")
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 4]}]
    listed = {"name": "affine", "version": "1", "state": "READY"}
    assert listed in server.get_model_repository_index()


@pytest.mark.parametrize("binary_input", [True, False])
@pytest.mark.parametrize("binary_output", [True, False])
def test_tritonclient_gets_only_the_outputs_it_asks_for(server, binary_input, binary_output):
    wanted = [triton.InferRequestedOutput("total", binary_data=binary_output)]
    inputs = [tensor("x", X, binary_input)]
    result = server.infer("affine", inputs, "1", outputs=wanted, request_id="mine")
    np.testing.assert_array_equal(result.as_numpy("total"), Y.sum(1))
    assert result.as_numpy("y") is None
    assert result.get_response()["id"] == "mine"


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_tritonclient_compresses_both_ways(server, coding):
    result = server.infer(
        "affine",
        [tensor("x", X)],
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    np.testing.assert_array_equal(result.as_numpy("y"), Y)


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_the_best_classes_of_each_row(server, binary):
    wanted = [triton.InferRequestedOutput("y", binary_data=binary, class_count=2)]
    found = server.infer("affine", [tensor("x", X)], outputs=wanted).as_numpy("y")
    assert found.astype(str).tolist() == [
        ["17.000000:1", "3.000000:2"],
        ["3.500000:2", "0.000000:1"],
    ]


def test_tritonclient_counts_its_requests_and_reads_errors(server):
    server.async_infer("affine", [tensor("x", X)]).get_result()
    with pytest.raises(InferenceServerException, match=r"\[400\].*'x' has the shape \[2, 3\]"):
        server.infer("affine", [tensor("x", X[:, :3])])
    (entry,) = server.get_inference_statistics("affine")["model_stats"]
    assert [entry["inference_stats"][kind]["count"] for kind in ("success", "fail")] == [1, 1]


def test_tritonclient_sends_and_reads_values_that_are_not_finite_as_json(server):
    x = np.float32([[np.inf, 0, 0, 0], [np.nan, 0, 0, 0]])
    wanted = [triton.InferRequestedOutput("y", binary_data=False)]
    y = server.infer("affine", [tensor("x", x, binary=False)], outputs=wanted).as_numpy("y")
    np.testing.assert_array_equal(y, [[np.inf, -np.inf, np.inf], [np.nan] * 3])


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("affine/infer", {"Authorization": "Bearer lm_wrong"}, 401),
        ("absent/infer", {}, 404),
        ("affine/versions/2/infer", {}, 404),
        ("affine/absent", {}, 404),
        ("affine/config", {}, 405),
        ("affine/infer", {}, 400),
    ],
)
def test_every_error_is_a_plain_string_in_json(http, path, headers, status):
    response = http.post(f"/v2/models/{path}", json={}, headers=headers)
    assert (response.status_code, response.headers["Content-Type"]) == (status, "application/json")
    assert {field: type(value) for field, value in response.json().items()} == {"error": str}


def test_health_has_the_keys_that_kserve_reads_and_stats_is_no_model(http):
    assert http.get("/v2/health/live").json() == {"live": True}
    assert http.get("/v2/health/ready").json() == {"ready": True}
    assert "affine" in [
        entry["name"] for entry in http.get("/v2/models/stats").json()["model_stats"]
    ]


def test_every_dtype_survives_tritonclient(server, echo):
    inputs = [tensor(f"in_{dtype}", extremes(dtype)) for dtype in lm.DType]
    assert_reversed(server.infer("echo", inputs).as_numpy)


def test_every_dtype_survives_the_sdk(echo):
    assert_reversed(echo.infer({f"in_{dtype}": extremes(dtype) for dtype in lm.DType}).get)


def test_plain_json_may_nest_its_data(http):
    given = {"name": "x", "datatype": "FP32", "shape": [2, 4], "data": X.tolist()}
    response = http.post("/v2/models/affine/infer", json={"inputs": [given]})
    assert response.json() == {
        "id": response.headers["X-Request-Id"],
        "model_name": "affine",
        "model_version": "1",
        "outputs": [
            {"name": "y", "datatype": "FP32", "shape": [2, 3], "data": Y.ravel().tolist()},
            {"name": "total", "datatype": "FP32", "shape": [2], "data": Y.sum(1).tolist()},
        ],
    }


def test_kserves_request_may_name_its_model_and_hold_no_rows(http):
    given = {"name": "x", "datatype": "FP32", "shape": [0, 4], "data": []}
    reply = http.post("/v2/models/affine/infer", json={"model_name": "affine", "inputs": [given]})
    assert reply.json()["outputs"][0]["shape"] == [0, 3]


def test_an_empty_binary_tensor_gets_an_empty_answer(affine):
    assert affine.infer({"x": X[:0]})["y"].shape == (0, 3)


def test_lists_take_the_dtype_of_the_input(client, affine, lookup):
    np.testing.assert_array_equal(client.infer("affine", {"x": X.tolist()})["y"], Y)
    with pytest.raises(lm.InputError, match="'x' cannot be made an array"):
        client.infer("affine", {"x": [[1, 2], [3]]})
    np.testing.assert_array_equal(affine.infer({"x": X.tolist()})["y"], Y)
    with pytest.raises(lm.InputError, match="int64 cannot hold"):
        lookup.infer({"ids": [1.5]})


def test_megabytes_travel_intact(affine):
    x = np.random.default_rng(0).integers(-99, 99, (400_000, 4)).astype(np.float32)
    np.testing.assert_array_equal(affine.infer({"x": x})["y"], x @ graphs.WEIGHTS + 1)


def test_the_async_client_deploys_and_each_call_gets_its_own_rows(platform, stranger):
    async def work():
        async with platform.client(stranger.login.api_key, lm.AsyncClient) as client:
            endpoint = await client.deploy(graphs.lookup(), "mine", budget=0)
            return await asyncio.gather(*(endpoint.infer({"ids": [i] * i}) for i in range(1, 10)))

    for i, outputs in enumerate(asyncio.run(work()), 1):
        np.testing.assert_array_equal(outputs["rows"], graphs.TABLE[[i] * i])
