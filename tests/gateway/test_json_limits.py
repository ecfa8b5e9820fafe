"""JSON that would cost far more to handle than it costs to send."""

import json
import random

import pytest

from luminal_gateway import json_limits
from luminal_gateway.bodies import parse_json
from luminal_gateway.chat.chat_completions import ChatRequest
from luminal_gateway.chat.responses import ResponseRequest
from luminal_gateway.tensor_requests import InferRequest
from luminal_infra.errors import BadRequestError
from tests.e2e.routes import ROUTES
from tests.gateway.gateways import fault

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
TOO_DEEP = "The JSON is nested over 100 deep; flatten it."


def nested(depth):
    return {"items": nested(depth - 1)} if depth > 1 else {}


def parsed(kind, body):
    return parse_json(kind, json.dumps(body).encode())


def test_only_brackets_outside_strings_count_wherever_the_blocks_end(monkeypatch):
    monkeypatch.setattr(json_limits, "_BLOCK", 7)
    rng = random.Random(0)
    for _ in range(20):
        value = []
        for _ in range(99):
            text = "".join(rng.choices('[]{}:"\\', k=rng.randrange(6)))
            value = rng.choice(([text, value], {text: value}))
        json_limits.check_structure(json.dumps(value).encode())
        with pytest.raises(BadRequestError, match=TOO_DEEP):
            json_limits.check_structure(json.dumps([value]).encode())


def test_every_route_that_takes_json_refuses_deep_json(gateway):
    http = gateway.http(gateway.key("acme", "operator").key)
    described = gateway.app.openapi()["paths"]
    refused = []
    for route in (route for route in ROUTES if route.method == "POST"):
        body = described[route.name.split()[1]]["post"].get("requestBody", {})
        if "application/json" in body.get("content", ()) and "/v2/" not in route.path:
            response = http.post(route.path, content=b"[" * 50_000)
            assert fault(response) == (400, TOO_DEEP), route.name
            refused.append(route)
    assert len(refused) > 15
    assert fault(http.post("/api/jobs/v1/embeddings", content=b"[" * 101)) == (400, TOO_DEEP)


def test_a_schema_counts_from_the_top_of_the_body_and_arguments_from_their_own():
    def asking(depth):
        reply = {"type": "json_schema", "json_schema": {"schema": nested(depth - 3)}}
        tool = {"type": "function", "function": {"name": "f", "parameters": nested(depth - 4)}}
        call = {"id": "1", "function": {"name": "f", "arguments": json.dumps(nested(depth))}}
        called = {"messages": [{"role": "assistant", "tool_calls": [call]}]}
        return CHAT | {"response_format": reply}, CHAT | {"tools": [tool]}, CHAT | called

    for deepest, deeper in zip(asking(100), asking(101), strict=True):
        parsed(ChatRequest, deepest).job()
        with pytest.raises(BadRequestError, match=TOO_DEEP):
            parsed(ChatRequest, deeper)


def test_a_flood_of_keys_is_refused_before_it_is_parsed():
    with pytest.raises(BadRequestError, match="over 250,000 keys"):
        parse_json(ChatRequest, b"{" + b'"a":0,' * 250_001)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (InferRequest, {"inputs": [0, 0]}),
        (InferRequest, {"inputs": [], "outputs": [0, 0]}),
        (ChatRequest, CHAT | {"tools": [0, 0]}),
        (ChatRequest, CHAT | {"modalities": [0, 0]}),
        (ChatRequest, CHAT | {"messages": [{"role": "assistant", "tool_calls": [0, 0]}]}),
        (ResponseRequest, {"model": "m", "input": "Hi", "tools": [0, 0]}),
        (ResponseRequest, {"model": "m", "input": "Hi", "include": [0, 0]}),
    ],
)
def test_a_list_of_any_length_is_checked_only_up_to_its_first_fault(kind, body):
    """Each of the millions of items that fit in a body would become an error object."""
    with pytest.raises(BadRequestError, match=r"\.0: ") as refusal:
        parsed(kind, body)
    assert ".1: " not in str(refusal.value)


def test_the_control_plane_takes_only_small_bodies(gateway):
    http = gateway.http(gateway.key("acme", "admin").key)
    status, message = fault(http.post("/api/fit", json={"device": [0] * 40_000}))
    assert status == 413 and "65,536 bytes" in message


def test_a_body_from_a_file_with_a_byte_order_mark_is_read():
    assert parse_json(ChatRequest, json.dumps(CHAT).encode("utf-8-sig")).model == "m"


def test_the_control_plane_sees_the_depth_of_utf16(gateway):
    http = gateway.http(gateway.key("acme", "admin").key)
    body = json.dumps({"•": nested(200)}, ensure_ascii=False).encode("utf-16")
    assert fault(http.post("/api/fit", content=body)) == (400, TOO_DEEP)
