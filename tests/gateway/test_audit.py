"""Who changed what."""

import pytest
from pydantic import SecretStr
from sqlalchemy import delete, select, update
from sqlalchemy.exc import DBAPIError

from luminal.client.records import Order
from luminal_infra.database import DatabaseUnavailableError
from luminal_infra.schema.accounts import audit_attempts, audit_outcomes
from tests.gateway.gateways import Gateway


@pytest.fixture
def admin(gateway):
    return gateway.http(gateway.key("acme", "admin", name="Ann").key)


def log(http, *fields, **query):
    """Oldest first."""
    entries = http.get("/api/audit", params=query).json()[::-1]
    return [tuple(entry[field] for field in fields) for entry in entries]


def unavailable(*_, **__):
    raise DatabaseUnavailableError


def test_an_entry_says_who_did_what_to_which_thing_and_how_it_ended(gateway, admin):
    made = admin.post("/api/keys", json={"name": "ci", "role": "inference"})
    key = made.json()
    gateway.http(key["key"]).post("/api/keys", json={"role": "admin"})
    admin.delete(f"/api/keys/{key['id']}")
    admin.get("/api/keys")
    assert log(admin, "action", "path", "details", "status", "org", "subject") == [
        ("create_key", "/api/keys", {"name": "ci", "role": "inference"}, 200, "acme", key["id"]),
        ("create_key", "/api/keys", {"role": "admin"}, 403, None, None),
        ("revoke_key", f"/api/keys/{key['id']}", {}, 200, "acme", key["id"]),
    ]
    assert [actor["key_name"] for (actor,) in log(admin, "actor")] == ["Ann", "ci", "Ann"]
    assert log(admin, "id")[0] == (made.headers["X-Request-Id"],)
    assert log(admin, "status", key_id=key["id"]) == [(403,)]
    assert log(admin, "method", action="revoke_key") == [("DELETE",)]


def test_what_the_operator_does_to_an_organisation_is_in_its_log_and_in_no_other(gateway, admin):
    operator = gateway.http(gateway.key("acme", "operator").key)
    operator.post("/api/orgs", json={"name": "zeta"})
    operator.post("/api/orgs", json={"name": "zeta"})
    first, second = (
        operator.post("/api/keys", json={"org": "zeta", "role": "admin"}).json() for _ in range(2)
    )
    operator.post("/api/quota?org=zeta", json={"warm_copies": 1})
    operator.post("/api/caps?org=zeta", json={"limit_nanousd": 7})
    operator.delete(f"/api/keys/{first['id']}")
    admin.post("/api/keys", json={"org": "zeta"})

    done = ["create_org", "create_key", "create_key", "set_quota", "set_cap", "revoke_key"]
    theirs = log(gateway.http(second["key"]), "action", "org")
    assert theirs == [(action, "zeta") for action in done]
    assert log(operator, "action", "org", org="zeta") == theirs
    assert log(admin, "action", "status") == [("create_key", 404)]
    assert log(operator, "status") == [(200,), (409,), *[(200,)] * 5, (404,)]


def test_pages_follow_each_other_across_the_entries_of_operators_and_admins(gateway, admin):
    operator = gateway.http(gateway.key("default", "operator").key)
    made = [
        http.post("/api/keys", json={"org": "acme"}).headers["X-Request-Id"]
        for http in (admin, admin, operator, admin, operator, operator, operator)
    ]
    read, query = [], {"limit": 2}
    while page := admin.get("/api/audit", params=query).json():
        read.append([entry["id"] for entry in page])
        query["before"] = page[-1]["id"]
    assert read == [made[:4:-1], made[4:2:-1], made[2:0:-1], made[:1]]


class NewHook(Order):
    url: str
    password: SecretStr
    events: list[int]


def test_a_new_route_is_audited_without_its_help_and_no_secret_is_kept(database, tmp_path):
    gateway = Gateway(database, tmp_path, operator_key=(chosen := "correct.horse+" * 3))

    @gateway.app.patch("/v1/hooks")
    def change_hook(wanted: NewHook) -> None:
        pass

    admin = gateway.http((key := gateway.key("acme", "admin")).key)
    hook = {"url": "https://hook.test", "password": "hunter2", "events": list(range(1000))}
    admin.patch("/v1/hooks?token=hunter2", json=hook)
    admin.patch("/v1/hooks", json=hook | {"misspelt": "hunter2"})
    kept = {"url": "https://hook.test", "password": "**********", "events": "1000 items"}
    assert log(admin, "action", "details") == [("change_hook", kept), ("change_hook", {})]

    issued = admin.post("/api/keys", json={}).json()["key"]
    token = admin.post("/api/sessions/links").json()["token"]
    for pasted in (issued, token, chosen):
        admin.delete(f"/api/keys/{pasted}")
        admin.post("/api/keys", json={"model": f"a {pasted}"})
    assert log(admin, "path", action="revoke_key") == [("/api/keys/[secret]",)] * 3
    with database.read() as connection:
        tables = (audit_attempts, audit_outcomes)
        stored = repr([connection.execute(select(table)).all() for table in tables])
    assert not any(secret in stored for secret in (key.key, issued, token, chosen, "hunter2"))


def test_bad_input_is_refused_as_before_and_its_entry_stays_small(admin):
    for body in (b"{", b"\xff", b"[" * 100, b'{"name": "\\ud800"}', b"null"):
        headers = {"Content-Type": "application/json"}
        assert admin.post("/api/keys", content=body, headers=headers).status_code == 400
    assert admin.post("/api/keys", json={"org": "a\0"}).status_code == 404
    assert admin.delete("/api/keys/%01" + "x" * 5000).status_code == 404
    assert log(admin, "status") == [(400,)] * 5 + [(404,)] * 2
    assert len(admin.get("/api/audit").content) < 3000


def test_no_call_to_a_model_has_an_entry(gateway, admin):
    paths = gateway.app.openapi()["paths"]
    calls = [path for path in paths if path.startswith("/v1/") and "post" in paths[path]]
    assert "/v1/audio/transcriptions" in calls
    assert {admin.post(path).status_code for path in calls} == {400}
    assert log(admin, "path") == []


def test_nothing_changes_without_an_entry(gateway, admin, monkeypatch):
    monkeypatch.setattr(gateway.services.audit_log, "finish", unavailable)
    assert admin.post("/api/keys", json={"name": "made"}).status_code == 200
    monkeypatch.setattr(gateway.services.audit_log, "begin", unavailable)
    assert admin.post("/api/keys", json={"name": "not made"}).status_code == 503
    assert [key["name"] for key in admin.get("/api/keys").json()] == ["Ann", "made"]
    assert log(admin, "details", "status") == [({"name": "made"}, None)]


def test_the_database_refuses_to_alter_the_log(database, admin):
    admin.post("/api/keys", json={})
    for table in (audit_outcomes, audit_attempts):
        for statement in (update(table).values(org_id=None), delete(table)):
            with pytest.raises(DBAPIError, match="append-only"), database.write() as connection:
                connection.execute(statement)
