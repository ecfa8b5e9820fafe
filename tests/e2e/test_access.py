"""Keys, sessions, the audit log and the fleet, as their users meet them."""

from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.routes import ONE_ROW
from tests.platforms import eventually

MEDDLING = 'x"} 1\r\nSet-Cookie: forged=1\x1b[2J\u202e'


def test_a_key_is_made_with_an_expiry_and_a_cap_and_the_log_says_by_whom(platform, stranger):
    as_admin = {"LUMINAL_API_KEY": stranger.login.api_key}
    options = ["--expires", "30d", "--cap", "0.07", "--cap-period", "day"]
    key = platform.json("keys", "create", *options, **as_admin)
    assert round((stranger.keys()[1].expires_at - datetime.now(UTC)) / timedelta(hours=1)) == 720
    (cap,) = stranger.caps()
    assert (cap.key_id, cap.limit_nanousd, cap.period) == (key["id"], 70_000_000, "day")
    log = platform.json("audit", **as_admin)
    assert [(entry["actor"]["role"], entry["action"]) for entry in log] == [
        ("admin", "create_key"),
        ("operator", "create_key"),
        ("operator", "create_org"),
    ]


def test_the_link_that_is_opened_gives_a_cookie_that_calls_models_and_reaches_no_log(
    platform, key, client, affine, tmp_path
):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened')
    browser.chmod(0o700)
    assert platform.luminal("dashboard", BROWSER=str(browser), LUMINAL_API_KEY=key).stdout == ""
    page, _, token = (tmp_path / "opened").read_text().strip().partition("#login=")
    assert page == f"{platform.login.url}/dashboard"
    with platform.http(token) as http:
        csrf = http.post("/api/sessions").json()["csrf_token"]
        del http.headers["Authorization"]
        answer = http.post("/v2/models/affine/infer", json=ONE_ROW, headers={"X-CSRF-Token": csrf})
        (cookie,) = http.cookies.values()
    assert client.receipt(answer.headers["X-Request-Id"]).key_id == client.whoami().key.id
    files = [*platform.home.glob("luminal.db*"), *platform.home.glob("logs/*.log")]
    assert not any(s.encode() in file.read_bytes() for file in files for s in (token, cookie))


def test_without_a_browser_the_link_is_printed(platform):
    done = platform.luminal("dashboard", BROWSER="false", DISPLAY="", WAYLAND_DISPLAY="", TERM="")
    assert done.stdout.startswith(f"{platform.login.url}/dashboard#login=lm_link_")


def test_revoking_a_key_ends_its_stream_which_pays_for_what_it_got(smol, api, client, operator):
    key_id = client.whoami().key.id
    endless = {"max_tokens": 8000, "extra_body": {"ignore_eos": True}}
    with api.completions.create(model="chat", prompt="Once", stream=True, **endless) as chunks:
        next(chunks)
        operator.revoke_key(key_id)
        with pytest.raises(openai.APIError, match="revoked or expired"):
            list(chunks)
    (receipt,) = (r for r in operator.requests() if r.key_id == key_id)
    assert receipt.status == "cancelled" and receipt.output_tokens < 8000
    assert receipt.charge_nanousd > 0


def test_the_fleet_shows_the_gateway_and_what_its_executor_holds(platform, operator, affine):
    operator.warm("affine")

    def held():
        (pool,) = operator.fleet().pools
        (executor,) = pool.executors
        return [(h.org, h.artifact) for h in executor.held if "affine@1" in h.models]

    assert eventually(held) == [("default", affine.artifact)]
    assert [(each.leads, each.answering) for each in operator.fleet().gateways] == [(True, True)]
    assert "default/affine@1" in platform.luminal("fleet").stdout


def test_what_users_type_stays_text_in_headers_metrics_and_terminals(platform, stranger, affine):
    typed, key = quote(MEDDLING, safe=""), stranger.login.api_key
    with platform.http(key) as http, platform.http() as operator:
        responses = [
            http.post(f"/v2/models/{typed}/infer", json=ONE_ROW),
            http.post("/v1/embeddings", json={"model": MEDDLING, "input": "Hi"}),
            http.get(f"/api/requests/{typed}/"),  # A redirect, which repeats the path.
            http.get(f"/api/invoices/{typed}?format=csv"),
            http.get(f"/{typed}"),
            http.delete(f"/api/keys/{typed}"),
            http.post("/api/keys", json={"name": MEDDLING}),
            http.post("/api/keys", json={"name": "[red]\u202eyek"}),
            operator.post("/api/orgs", json={"name": MEDDLING}),
            operator.post("/api/deployments", json={"name": MEDDLING, "graph": affine.graph.id}),
            operator.post("/v2/models/affine/infer", json=ONE_ROW | {"id": MEDDLING}),
        ]
        metrics = operator.get("/metrics").text
    statuses = [response.status_code for response in responses]
    assert statuses == [404, 404, 307, 400, 404, 404, 400, 200, 400, 400, 200]
    assert responses[-1].json()["id"] == MEDDLING
    for response in responses:
        assert "Set-Cookie" not in response.headers
        assert all(value.isprintable() for value in response.headers.values())
    assert list(text_string_to_metric_families(metrics)) and "forged" not in metrics

    listing = 'luminal keys; luminal audit; luminal keys revoke "$TYPED" 2>&1 || true'
    shown = platform.shell(listing, LUMINAL_API_KEY=key, TYPED=MEDDLING).stdout
    assert "[red]\\u202eyek" in shown and shown.count("forged") == 3
    lines = shown.split("\n")
    assert all(line.isprintable() and not line.startswith("Set-Cookie") for line in lines)
