"""A browser's cookie, and the link that gets it one."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.cookies import SimpleCookie

import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import select

from luminal_infra.schema import now
from luminal_infra.schema.accounts import sessions
from tests.gateway.gateways import Gateway, fault

CURRENT = "/api/sessions/current"
PARTNER = "https://partner.test"


@pytest.fixture
def key(gateway):
    return gateway.key("acme", "admin")


def try_login(browser, secret):
    return browser.post("/api/sessions", headers={"Authorization": f"Bearer {secret}"})


def log_in(gateway, secret):
    """A browser that holds the cookie, and the header that its page sends."""
    browser = gateway.http()
    return browser, {"X-CSRF-Token": try_login(browser, secret).json()["csrf_token"]}


def link(gateway, key):
    return gateway.http(key.key).post("/api/sessions/links").json()["token"]


@pytest.mark.parametrize(
    ("url", "tls", "name", "secure"),
    [
        ("https://luminal.test", True, "__Host-luminal", True),
        ("https://behind-a-proxy.test", False, "__Host-luminal", True),
        ("http://luminal.test", False, "luminal", False),
    ],
)
def test_the_cookie_is_hidden_from_scripts_and_other_sites_and_is_not_the_key(
    database, tmp_path, url, tls, name, secure
):
    gateway = Gateway(database, tmp_path, url, tls=tls)
    key = gateway.key("acme", "admin")
    response = try_login(gateway.http(), key.key)
    cookie = SimpleCookie(response.headers["Set-Cookie"])[name]
    assert (cookie["httponly"], cookie["samesite"], cookie["path"]) == (True, "strict", "/")
    assert (bool(cookie["secure"]), cookie["domain"]) == (secure, "")
    assert key.key not in cookie.value and cookie.value not in response.text


def test_a_session_has_its_keys_rights_on_any_gateway_until_it_logs_out(gateway, tmp_path):
    other = Gateway(gateway.services.database, tmp_path)
    browser, token = log_in(gateway, (key := gateway.key("acme", "deploy")).key)
    copy = other.http(cookies=dict(browser.cookies))
    me = copy.get(CURRENT)
    assert (me.json()["key"]["id"], me.json()["csrf_token"]) == (key.id, token["X-CSRF-Token"])
    assert me.headers["Cache-Control"] == "no-store"
    assert [copy.get(path).status_code for path in ("/v1/models", "/api/keys")] == [200, 403]

    assert browser.delete(CURRENT, headers=token).status_code == 204
    assert not browser.cookies
    assert gateway.http(cookies=dict(copy.cookies)).get(CURRENT).status_code == 401
    assert gateway.http(key.key).get(CURRENT).json()["csrf_token"] is None


def test_a_session_ends_with_its_key_or_after_twelve_hours(gateway, key):
    revoked = gateway.key("acme", "admin")
    brief = gateway.key("acme", "admin", expires_at=now() + timedelta(hours=1))
    browsers = [log_in(gateway, each.key)[0] for each in (revoked, brief, key)]

    def statuses():
        return [browser.get(CURRENT).status_code for browser in browsers]

    assert statuses() == [200, 200, 200]
    gateway.http(key.key).delete(f"/api/keys/{revoked.id}")
    assert statuses() == [401, 200, 200]
    gateway.skip(timedelta(hours=11))
    gateway.services.sessions.sweep()
    assert statuses() == [401, 401, 200]
    gateway.skip(timedelta(hours=12))
    assert statuses() == [401, 401, 401]
    gateway.services.sessions.sweep()
    with gateway.services.database.read() as connection:
        assert connection.execute(select(sessions)).all() == []


def test_a_link_logs_in_only_one_of_those_who_follow_it(gateway, key):
    token = link(gateway, key)
    with ThreadPoolExecutor(4) as pool:
        tries = list(pool.map(lambda _: try_login(gateway.http(), token), range(4)))
    first, *others = sorted(tries, key=lambda response: response.status_code)
    assert first.json()["key"]["id"] == key.id
    assert all(s == 401 and "luminal dashboard" in why for s, why in map(fault, others))


def test_a_link_ends_after_five_minutes_or_with_its_key(gateway, key):
    revoked = gateway.key("acme", "admin")
    late, orphan = link(gateway, key), link(gateway, revoked)
    gateway.http(key.key).delete(f"/api/keys/{revoked.id}")
    assert try_login(gateway.http(), orphan).status_code == 401
    gateway.skip(timedelta(minutes=5))
    assert try_login(gateway.http(), late).status_code == 401


def test_keys_links_and_cookies_do_not_stand_in_for_each_other(gateway, key):
    token, (browser, header) = link(gateway, key), log_in(gateway, key.key)
    ((name, cookie),) = browser.cookies.items()
    for secret in (token, cookie):
        assert gateway.http(secret).get(CURRENT).status_code == 401
    for secret in (token, key.key):
        assert gateway.http(cookies={name: secret}).get(CURRENT).status_code == 401
    for path in ("/api/sessions", "/api/sessions/links"):
        status, why = fault(browser.post(path, headers=header))
        assert status == 403 and "cannot start another" in why
    with gateway.services.database.read() as connection:
        stored = repr(connection.execute(select(sessions)).all())
    assert key.id in stored and token not in stored and cookie not in stored


def test_a_change_by_cookie_needs_the_token_of_that_very_session(gateway, key):
    (browser, own), (_, another) = log_in(gateway, key.key), log_in(gateway, key.key)
    for headers in ({}, another, {"X-CSRF-Token": ""}, {"X-CSRF-Token": b"\xff"}):
        assert browser.post("/api/keys", json={}, headers=headers).json()["error"]["code"] == "csrf"
    assert len(browser.get("/api/keys").json()) == 1
    assert browser.post("/api/keys", json={}, headers=own).status_code == 200


@pytest.mark.parametrize("allowed", [PARTNER, "*"])
def test_an_allowed_origin_may_use_a_key_and_never_the_cookie(database, tmp_path, allowed):
    gateway = Gateway(database, tmp_path, allow_origins=[allowed])
    browser, token = log_in(gateway, (key := gateway.key("acme", "admin")).key)
    page = {"Origin": PARTNER, "Sec-Fetch-Site": "same-site"}
    assert browser.get(CURRENT, headers=page).status_code == 403
    assert browser.post("/api/keys", json={}, headers=page | token).status_code == 403
    with_key = page | {"Authorization": f"Bearer {key.key}"}
    assert browser.get(CURRENT, headers=with_key).json()["csrf_token"] is None

    # Over plain HTTP a browser sends no Sec-Fetch-Site. It withholds these answers from the page.
    preflight = {"Origin": PARTNER, "Access-Control-Request-Method": "POST"}
    for answer in (
        browser.get(CURRENT, headers={"Origin": PARTNER}),
        browser.options("/api/keys", headers=preflight),
    ):
        assert "Access-Control-Allow-Origin" in answer.headers
        assert "Access-Control-Allow-Credentials" not in answer.headers


def test_no_route_hides_from_the_schema_by_which_they_are_all_walked(gateway):
    routes = iter_route_contexts(gateway.app.routes)
    hidden = {route.path for route in routes if not route.include_in_schema}
    assert {path for path in hidden if not path.startswith("/dashboard")} == {"/openapi.json"}
