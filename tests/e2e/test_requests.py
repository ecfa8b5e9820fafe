"""Jobs, rate limits and uploads, as their users meet them."""

import asyncio
import hashlib
import json

import httpx
import numpy as np
import pytest

import luminal as lm
from luminal.client import ApiError
from luminal.client.pieces import Upload, cut
from luminal.errors import InputError
from luminal_scheduler.lease import lease
from tests.e2e import graphs
from tests.platforms import eventually

X = np.float32([[1, 2, 3, 4]])
BODY = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": X.tolist()}]}


def test_a_job_is_answered_as_a_direct_call_would_be_and_charged_once(client, stranger, affine):
    job, again = (client.submit_infer("affine", {"x": X}, idempotency_key="k") for _ in range(2))
    outputs = client.job_result(job.id)
    np.testing.assert_array_equal(outputs["y"], X @ graphs.WEIGHTS + 1)
    (listed,), (receipt,) = client.jobs(), client.requests()
    assert (again.id, listed.id, listed.state) == (job.id, job.id, "succeeded")
    assert listed.request_id == outputs.request_id == receipt.id and receipt.charge_nanousd > 0
    assert client.cancel_job(job.id).state == "succeeded"
    for pry in (stranger.job, stranger.job_result, stranger.cancel_job):
        with pytest.raises(ApiError) as refusal:
            pry(job.id)
        assert refusal.value.status == 404


def test_texts_and_chats_can_be_jobs(platform, key, api, minilm, smol):
    chat = {"model": "chat", "messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
    chat["max_tokens"] = 4

    async def later(route, body):
        async with platform.client(key, lm.AsyncClient) as client:
            return await client.job_result((await client.submit(route, body)).id)

    embedded = asyncio.run(later("/v1/embeddings", {"model": "minilm", "input": "Hi"}))
    direct = api.embeddings.create(model="minilm", input="Hi").data[0].embedding
    np.testing.assert_allclose(embedded["data"][0]["embedding"], direct, atol=1e-6)
    said = asyncio.run(later("/v1/chat/completions", chat))["choices"][0]["message"]["content"]
    assert said == api.chat.completions.create(**chat).choices[0].message.content


def test_a_bad_job_is_refused_at_once_or_fails_for_free_with_the_routes_error(client, affine):
    for route, body, fault in (
        ("/api/keys", {}, "cannot call /api/keys"),
        ("/v1/embeddings?\t", {}, "cannot call /v1/embeddings"),
        ("/v2/models/absent/infer", BODY, "absent"),
        ("/v1/completions", {"model": "affine", "stream": True}, "stream"),
    ):
        with pytest.raises(ApiError, match=fault):
            client.submit(route, body)
    for route in ("../keys", "/v1//embeddings"):
        with pytest.raises(InputError, match="not a name"):
            client.submit(route, {})
    job = client.submit_infer("affine", {"wrong": X})
    with pytest.raises(ApiError, match="wrong") as refusal:
        client.job_result(job.id)
    assert (refusal.value.status, client.job(job.id).state) == (400, "failed")
    assert client.usage().charge_nanousd == 0


def test_more_jobs_than_the_queue_holds_wait_and_a_cancelled_one_is_free(platform, client, affine):
    with lease(platform.home / "run", "cpu"):
        first, *rest = (client.submit_infer("affine", {"x": X * n}) for n in range(70))
        eventually(lambda: client.job(first.id).state == "running")
        with pytest.raises(ApiError, match="no result yet"):
            client.job_result(first.id, timeout=0)
        assert client.cancel_job(first.id).state == "cancelled"
    for n, job in enumerate(rest, 1):
        np.testing.assert_array_equal(client.job_result(job.id)["y"], X * n @ graphs.WEIGHTS + 1)
    assert client.usage().requests == 69


def test_jobs_from_the_command_line(platform, key, affine, tmp_path):
    (file := tmp_path / "request.json").write_text(json.dumps(BODY))
    script = f'luminal jobs result "$(luminal jobs submit /v2/models/affine/infer {file})"'
    done = platform.shell(script, LUMINAL_API_KEY=key)
    assert json.loads(done.stdout)["outputs"][0]["data"] == (X @ graphs.WEIGHTS + 1)[0].tolist()


def test_a_key_over_its_rate_is_told_when_to_return_and_cannot_make_a_faster_one(platform, affine):
    key = platform.json("keys", "create", "--role", "admin", "--rate", "2/h")["key"]
    with platform.http(key) as http, platform.client(key) as client:
        assert [client.infer("affine", {"x": X})["total"].shape for _ in range(2)] == [(1,)] * 2
        refusal = http.post("/v1/embeddings", content="This is never read.")
        assert refusal.status_code == 429 and 1500 < int(refusal.headers["Retry-After"]) <= 1800
        assert refusal.json()["error"]["code"] == "rate_limit_exceeded"
        with pytest.raises(ApiError, match="may make 2/h requests"):
            client.submit_infer("affine", {"x": X})
        assert client.create_key().rate == "2/h"
        with pytest.raises(ApiError, match="only the operator"):
            client.create_key(rate="1/min")


def layers(file, *seeds):
    graph = lm.Graph()
    x = graph.input("x", ("batch", 256))
    for seed in seeds:
        x = x @ graph.constant(np.random.default_rng(seed).random((256, 256), np.float32))
    x.retrieve("y")
    graph.save(file)
    return file


@pytest.mark.long
def test_an_upload_resumes_and_sends_no_weights_twice(stranger, tmp_path, monkeypatch):
    sent, faults = [], iter([None, None, httpx.ReadError("Cut."), None, KeyboardInterrupt()])
    deliver = httpx.HTTPTransport.handle_request

    def unreliable(transport, request):
        if request.method == "PUT":
            if fault := next(faults, None):
                raise fault
            sent.append(len(request.content))
        return deliver(transport, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", unreliable)
    file = layers(tmp_path / "first.lmg", 1, 2, 3, 4)
    with pytest.raises(KeyboardInterrupt):
        stranger.deploy(file, budget=0, wait="none")
    graph = stranger.deploy(file, budget=0).graph
    assert (graph.id, sum(sent)) == (hashlib.sha256(file.read_bytes()).hexdigest(), graph.size)
    sent.clear()
    stranger.deploy(layers(tmp_path / "second.lmg", 5, 1, 2, 3), budget=0)
    assert sent == [256 * 256 * 4]


def test_a_whole_file_is_taken_too_and_a_wrong_piece_is_not(platform, stranger, tmp_path):
    file = layers(tmp_path / "whole.lmg", 1, 2)
    upload, unasked = Upload(pieces=cut(file)), hashlib.sha256(b"x").hexdigest()
    with platform.http(stranger.login.api_key) as http:
        first = http.post("/api/uploads", json=upload.model_dump()).json()["missing"][0]
        assert http.put(f"/api/uploads/pieces/{first}", content=b"x").status_code == 400
        assert http.put(f"/api/uploads/pieces/{unasked}", content=b"x").status_code == 409
        assert http.post("/api/uploads/finish", json=upload.model_dump()).status_code == 409
        assert http.post("/api/uploads/finish", json={"pieces": []}).status_code == 400
        assert http.post("/api/graphs", content=file.read_bytes()).is_success
        assert http.post("/api/uploads", json=upload.model_dump()).json() == {"missing": []}
