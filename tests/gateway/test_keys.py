"""Making keys, and how they end."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
import typer

from luminal.cli.accounts import expiry
from luminal_gateway.errors import explain
from luminal_gateway.jobs.book import Submission
from luminal_gateway.jobs.claims import Claims
from luminal_infra.errors import AbandonedError, AuthenticationError
from luminal_infra.schema import now
from tests.gateway.gateways import fault

DAY = timedelta(days=1)


def test_a_key_works_until_it_expires_and_then_says_when_that_was(gateway):
    key = gateway.key("acme", "admin", expires_at=now() + DAY)
    assert gateway.http(key.key).get("/api/keys").status_code == 200
    gateway.skip(DAY)
    status, message = fault(gateway.http(key.key).get("/api/keys"))
    assert status == 401 and f"expired at {key.expires_at:%Y-%m-%d %H:%M:%S} UTC" in message


@pytest.mark.parametrize("role", ["admin", "operator"])
def test_no_key_makes_one_that_outlives_it(gateway, role):
    end = datetime(2300, 1, 1, tzinfo=UTC)
    http = gateway.http(gateway.key("acme", role, expires_at=end).key)

    def make(**fields):
        return http.post("/api/keys", json=fields)

    assert make().json()["expires_at"] == "2300-01-01T00:00:00Z"
    assert make(expires_at="2300-01-01T01:00+02:00").json()["expires_at"] == "2299-12-31T23:00:00Z"
    assert make(expires_at="2299-06-01T12:00").json()["expires_at"] == "2299-06-01T12:00:00Z"
    assert make(expires_at="2300-01-01T00:00:01Z").status_code == 403
    for impossible in ("2001-01-01T00:00Z", "9999-12-31T23:00-05:00", "0001-01-01T00:00+05:00"):
        assert make(expires_at=impossible).status_code == 400


def test_a_key_is_made_with_its_cap_and_cannot_make_one_without(gateway):
    admin = gateway.http(gateway.key("acme", "admin").key)
    monthly = admin.post("/api/keys", json={"role": "admin", "cap_nanousd": 5}).json()
    daily = admin.post("/api/keys", json={"cap_nanousd": 0, "cap_period": "day"}).json()
    caps = {c["key_id"]: (c["limit_nanousd"], c["period"]) for c in admin.get("/api/caps").json()}
    assert caps == {monthly["id"]: (5, "month"), daily["id"]: (0, "day")}
    assert admin.post("/api/keys", json={"cap_period": "day"}).status_code == 400
    assert gateway.http(monthly["key"]).post("/api/keys", json={}).status_code == 403
    assert len(admin.get("/api/keys").json()) == 3


def test_an_admin_cannot_revoke_the_operator_of_its_own_organisation(gateway):
    operator, admin = gateway.key("acme", "operator"), gateway.key("acme", "admin")
    assert gateway.http(admin.key).delete(f"/api/keys/{operator.id}").status_code == 403
    assert gateway.http(operator.key).get("/api/orgs").status_code == 200


@pytest.mark.parametrize("path", ["/api/caps", "/api/fit", "/api/samples", "/v1/embeddings"])
def test_a_body_that_is_held_back_until_after_a_revocation_is_refused(gateway, path):
    key, other = gateway.key("acme", "admin"), gateway.key("acme", "admin")

    def body():
        accounts = gateway.services.accounts
        accounts.revoke_key(accounts.caller(other.id), key.id)
        gateway.services.forget_callers()
        yield b'{"limit_nanousd": 0}'

    headers = {"Content-Type": "application/json"}
    status, why = fault(gateway.http(key.key).post(path, content=body(), headers=headers))
    assert status == 401 and "is revoked" in why


def test_a_revoked_key_makes_no_successor_on_a_gateway_that_still_remembers_it(gateway):
    accounts = gateway.services.accounts
    remembered = accounts.caller(gateway.key("acme", "admin").id)
    accounts.revoke_key(remembered, remembered.key_id)
    with pytest.raises(AuthenticationError):
        accounts.create_key(remembered.org_id, "admin", maker=remembered)
    assert len(accounts.keys(remembered.org_id)) == 1


def test_requests_in_progress_are_interrupted_once_when_their_own_key_ends(gateway):
    revoked, good, done = (gateway.key("acme", "admin") for _ in range(3))
    expiring = gateway.key("acme", "admin", expires_at=now() + DAY)
    vigil, told = gateway.services.vigil, {}

    def over(key):
        return vigil.over(key.id, told.setdefault(key.id, []).append)

    def counts():
        asyncio.run(vigil.look())
        return [len(told[key.id]) for key in (revoked, expiring, good, done)]

    with over(done):
        pass
    with over(revoked), over(expiring), over(good):
        assert counts() == [0, 0, 0, 0]
        for key in (revoked, done):
            gateway.http(good.key).delete(f"/api/keys/{key.id}")
        assert counts() == [1, 0, 0, 0]
        gateway.skip(DAY)
        assert counts() == [1, 1, 0, 0]
    (error,) = told[revoked.id]
    assert explain(error)[0] == 401 and isinstance(error, AbandonedError)


def test_the_queued_job_of_a_key_that_expires_is_cancelled_and_never_runs(gateway):
    services, key = gateway.services, gateway.key("acme", "deploy", expires_at=now() + DAY / 2)
    book, caller = services.jobs, services.accounts.caller(key.id)
    job = book.submit(caller, Submission("/v1/embeddings", "model", {}, b"{}"))
    claims = Claims(book, services.membership.id)
    claims.review([])
    assert book.get(caller, job.id).state == "queued"
    book.clock = lambda: now() + DAY / 2
    assert claims.take([]) == []
    claims.review([])
    assert book.get(caller, job.id).state == "cancelled"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("30d", "2030-01-31T00:00Z"),
        ("90m", "2030-01-01T01:30Z"),
        ("2030-06-01", "2030-06-01T00:00Z"),
        ("2030-06-01T12:00+02:00", "2030-06-01T10:00Z"),
    ],
)
def test_an_expiry_is_a_span_or_a_date(text, expected):
    assert expiry(text, datetime(2030, 1, 1, tzinfo=UTC)) == datetime.fromisoformat(expected)


@pytest.mark.parametrize("text", ["", "30", "-1d", "soon", "2030-02-30", "999999999w"])
def test_any_other_expiry_is_refused_with_examples(text):
    with pytest.raises(typer.BadParameter, match="write 30d"):
        expiry(text, now())
