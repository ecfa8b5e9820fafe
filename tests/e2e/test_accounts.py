"""Organisations, keys, and what each is charged."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from luminal.client import ApiError
from tests.e2e import graphs

X = {"x": np.ones((2, 4), np.float32)}
BODY = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}

pytestmark = pytest.mark.usefixtures("affine")


def status_of(call, *args, **options):
    with pytest.raises(ApiError) as caught:
        call(*args, **options)
    return caught.value.status


def test_a_receipt_agrees_with_the_headers_and_charges_for_execution_alone(http, client):
    response = http.post("/v2/models/affine/infer", json=BODY)
    receipt = client.receipt(response.headers["X-Request-Id"])
    assert (receipt.model, receipt.version, receipt.device) == ("affine", 1, "cpu")
    timing = re.findall(r"(\w+);dur=([\d.]+)", response.headers["Server-Timing"])
    assert {phase: Fraction(ms) * 10**6 for phase, ms in timing} == {
        "queue": receipt.queue_ns,
        "load": receipt.load_ns,
        "exec": receipt.execution_ns,
    }
    (price,) = client.prices()
    owed = Fraction(receipt.execution_ns, 10**9) * price.nanousd_per_second
    assert receipt.charge_nanousd == math.ceil(owed) > 0


def test_usage_is_the_sum_of_the_receipts(platform, key, client):
    receipts = [client.receipt(client.infer("affine", X).request_id) for _ in range(3)]
    usage = platform.json("usage", LUMINAL_API_KEY=key)
    assert (usage["requests"], usage["execution_ns"], usage["charge_nanousd"]) == (
        3,
        sum(receipt.execution_ns for receipt in receipts),
        sum(receipt.charge_nanousd for receipt in receipts),
    )
    assert re.search(r"\naffine +3 +0 ", platform.luminal("usage", LUMINAL_API_KEY=key).stdout)


def test_a_repeat_with_the_same_idempotency_key_is_charged_once(operator, client):
    first, again = (client.infer("affine", X, idempotency_key="order 7") for _ in range(2))
    assert (again.request_id, client.usage().requests) == (first.request_id, 1)
    client.infer("affine", {"x": X["x"] * 2}, idempotency_key="order 7")
    assert client.usage().requests == 2
    assert operator.infer("affine", X, idempotency_key="order 7").request_id != first.request_id


def test_a_new_price_leaves_past_charges_as_they_were(platform, operator, client):
    before = client.receipt(client.infer("affine", X).request_id)
    try:
        platform.json("prices", "set", "cpu", "$1")
        after = client.receipt(client.infer("affine", X).request_id)
    finally:
        operator.set_price("cpu", before.nanousd_per_second)
    assert after.charge_nanousd == after.execution_ns
    assert client.receipt(before.id) == before


def test_another_organisation_finds_nothing(platform, operator, stranger, affine):
    request_id = operator.infer("affine", X).request_id
    assert status_of(stranger.infer, "affine", X) == 404
    assert status_of(stranger.model, "affine@1") == 404
    assert status_of(stranger.receipt, request_id) == 404
    assert status_of(stranger.revoke_key, operator.keys()[0].id) == 404
    assert status_of(stranger.usage, org="default") == 404
    assert (stranger.models(), stranger.requests(), stranger.usage().requests) == ([], [], 0)
    with platform.http(stranger.login.api_key) as http:
        assert http.get(f"/api/graphs/{affine.graph.id}").status_code == 404
        wanted = {"name": "theirs", "graph": affine.graph.id}
        assert http.post("/api/deployments", json=wanted).status_code == 404


def test_a_key_can_do_no_more_than_its_role(client, http, stranger):
    assert status_of(client.deploy, graphs.lookup(), "mine") == 403
    assert status_of(client.create_key) == 403
    assert http.get("/metrics").status_code == 403
    assert status_of(stranger.create_key, role="operator") == 403
    assert status_of(stranger.create_org, "another") == 403
    assert status_of(stranger.set_price, "cpu", 0) == 403


def test_a_key_for_one_model_reaches_no_other_and_stops_when_revoked(platform, lookup):
    issued = platform.json("keys", "create", "--model", "affine")
    with platform.client(issued["key"]) as client:
        assert client.infer("affine@1", X)["y"].shape == (2, 3)
        assert status_of(client.infer, "lookup", {"ids": [1]}) == 404
        assert [model.name for model in client.models()] == ["affine"]
        platform.json("keys", "revoke", issued["id"])
        assert status_of(client.infer, "affine", X) == 401


def test_no_secret_is_stored_or_logged(platform, key, client):
    client.infer("affine", X)
    files = [*platform.home.glob("luminal.db*"), *platform.home.glob("logs/*.log")]
    assert len(files) >= 2
    assert not any(key.encode() in file.read_bytes() for file in files)


def test_metrics_count_requests(platform, client):
    def answered():
        with platform.http() as http:
            families = text_string_to_metric_families(http.get("/metrics").text)
        labels = {"org": "default", "model": "affine", "status": "ok"}
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if (s.name, s.labels) == ("luminal_requests_total", labels)
        )

    before = answered()
    client.infer("affine", X)
    assert answered() == before + 1
