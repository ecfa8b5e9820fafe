"""Every route, with no key, a weaker key, another model's key and another organisation's."""

import pytest

from tests.e2e.routes import ROUTES
from tests.platforms import eventually

ROLES = ["inference", "deploy", "admin", "operator"]
GUARDED = [route for route in ROUTES if route.role]
NOTHING = {
    "model": "no-such-model",
    "job": "job_" + "0" * 32,
    "graph": "f" * 64,
    "key": "key_" + "0" * 16,
    "receipt": "req_" + "0" * 32,
    "org": "no-such-org",
}


def each(routes):
    return pytest.mark.parametrize("route", routes, ids=lambda route: route.name)


def up_to(role):
    return [route for route in GUARDED if ROLES.index(route.role) <= ROLES.index(role)]


@pytest.fixture(scope="module")
def things(platform, operator, affine):
    """What the organisation `default` has."""
    key = operator.create_key(role="inference")
    with platform.client(key.key) as client:
        job = client.submit_infer("affine", {"x": [[1, 2, 3, 4]]}).id
        receipt = eventually(lambda: client.job(job).request_id)
    ids = {"job": job, "graph": affine.graph.id, "key": key.id, "receipt": receipt}
    return {"model": "affine", "org": "default", **ids}


@pytest.fixture(scope="module")
def callers(platform, operator):
    """A key of each role in another organisation, and some that should get nowhere."""
    org = operator.create_org("walkers").name
    secrets = {role: operator.create_key(org=org, role=role).key for role in ROLES}
    secrets["other model"] = operator.create_key(model="another").key
    secrets["revoked"] = (revoked := operator.create_key(role="operator")).key
    operator.revoke_key(revoked.id)
    secrets |= dict.fromkeys(("unknown", "none", "cookie"), "lm_" + "0" * 48)
    clients = {name: platform.http(secret) for name, secret in secrets.items()}
    for name in ("none", "cookie"):
        del clients[name].headers["Authorization"]
    login = {"Authorization": f"Bearer {secrets['operator']}"}
    clients["cookie"].post("/api/sessions", headers=login).raise_for_status()
    yield clients
    for client in clients.values():
        client.close()


@pytest.fixture(scope="module")
def schema(callers):
    paths = callers["none"].get("/openapi.json").json()["paths"]
    return {f"{verb.upper()} {path}": paths[path][verb] for path in paths for verb in paths[path]}


def assert_as_if_absent(response, absent, things):
    words = response.text
    for kind, name in things.items():
        words = words.replace(f"'{name}", f"'{NOTHING[kind]}")
    assert (response.status_code, words) == (absent.status_code, absent.text)


def test_every_route_is_walked(schema):
    assert sorted(schema) == sorted(route.name for route in ROUTES)


@each(ROUTES)
def test_without_a_working_key_only_the_public_routes_answer(route, callers, things):
    statuses = {route.call(callers[c], things).status_code for c in ("none", "unknown", "revoked")}
    assert statuses == {401 if route.role else 200}


@each(GUARDED)
def test_a_route_takes_its_role_refuses_weaker_ones_and_is_audited_if_it_changes_things(
    route, callers
):
    for weaker in ROLES[: ROLES.index(route.role)]:
        refusal = route.call(callers[weaker], NOTHING)
        assert refusal.status_code == 403 and f"the role {route.role!r}" in refusal.text
    response = route.call(callers[route.role], NOTHING)
    assert response.status_code in (200, 400, 404, 409), response.text
    log = callers["operator"].get("/api/audit", params={"limit": 1}).json()
    last = [(entry["id"], entry["status"]) for entry in log]
    assert (last == [(response.headers["X-Request-Id"], response.status_code)]) == route.audited


@pytest.mark.parametrize(
    ("who", "route"),
    [
        pytest.param(who, route, id=f"{who}-{route.name}")
        for who, role in (("admin", "admin"), ("other model", "inference"))
        for route in up_to(role)
    ],
)
def test_what_belongs_to_others_is_in_no_list_and_is_as_if_it_did_not_exist(
    who, route, callers, things
):
    if route.names_things:
        response = route.call(callers[who], things)
        assert response.status_code == 404
        assert_as_if_absent(response, route.call(callers[who], NOTHING), things)
    elif route.name != "GET /api/audit":  # That repeats the names which this test has tried.
        shown = route.call(callers[who], things).text
        assert [kind for kind, name in things.items() if kind != "org" and name in shown] == []


def test_only_the_operator_can_name_another_organisation(callers, things, schema):
    def takes_org(route):
        return any(each["name"] == "org" for each in schema[route.name].get("parameters", ()))

    def call(route, who, org):
        if route.name == "POST /api/keys":
            return callers[who].post(route.path, json={"org": org})
        return route.call(callers[who], things, params={"org": org})

    routes = [r for r in up_to("admin") if takes_org(r) or r.name == "POST /api/keys"]
    assert {"GET /api/invoices/{month}", "GET /api/audit"} < {route.name for route in routes}
    for route in routes:
        response = call(route, "admin", "default")
        assert response.status_code == 404, route.name
        assert_as_if_absent(response, call(route, "admin", NOTHING["org"]), things)
        if route.method == "GET":
            assert call(route, "operator", "default").status_code == 200, route.name


@pytest.mark.parametrize("who", ["admin", "other model"])
def test_no_filter_reaches_the_receipts_of_others(who, callers, things):
    http = callers[who]
    for query in ({"key": things["key"]}, {"model": things["model"]}):
        assert http.get("/api/requests", params=query).json() == []
        assert http.get("/api/usage", params=query).json()["requests"] == 0
        assert http.get("/api/usage/series", params=query).json()["total"]["requests"] == 0
    pages = (http.get("/api/requests", params={"before": t["receipt"]}) for t in (things, NOTHING))
    assert_as_if_absent(*pages, things)


@each([route for route in GUARDED if route.method != "GET"])
def test_a_cookie_alone_changes_nothing_and_calls_no_model(route, callers):
    response = route.call(callers["cookie"], NOTHING)
    assert response.status_code == 403 and "X-CSRF-Token" in response.text
