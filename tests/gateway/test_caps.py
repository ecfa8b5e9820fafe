"""Who may set which cap."""

import pytest

from tests.gateway.gateways import fault


@pytest.fixture
def admin(gateway):
    return gateway.http(gateway.key("acme", "admin").key)


@pytest.fixture
def operator(gateway, admin):
    return gateway.http(gateway.key("platform", "operator").key)


def cap(http, limit, org=None, **fields):
    params = {"org": org} if org else {}
    return http.post("/api/caps", params=params, json={"limit_nanousd": limit, **fields})


def limits(response):
    return {each["set_by"]: each["limit_nanousd"] for each in response.json()}


def test_an_admin_may_go_below_the_operators_cap_but_not_lift_it(admin, operator):
    assert limits(cap(operator, 100, "acme")) == {"operator": 100}
    for lifting in (cap(admin, 101), cap(admin, None), cap(admin, 1, set_by="operator")):
        assert lifting.status_code == 403
    assert limits(cap(admin, 60)) == {"operator": 100, "admin": 60}
    assert limits(cap(admin, None)) == {"operator": 100}
    cap(admin, 50)
    assert limits(cap(operator, None, "acme", set_by="admin")) == {"operator": 100}
    assert limits(cap(operator, None, "acme")) == {}
    assert cap(admin, None).status_code == 404


def test_a_capped_key_can_neither_make_keys_nor_change_caps(gateway, admin):
    key = admin.post("/api/keys", json={"role": "admin", "cap_nanousd": 5}).json()
    capped = gateway.http(key["key"])
    for escape in (
        capped.post("/api/keys", json={}),
        capped.post("/api/keys", json={"cap_nanousd": 5}),
        cap(capped, None, key_id=key["id"]),
        cap(capped, 9, key_id=key["id"]),
    ):
        status, message = fault(escape)
        assert status == 403 and "a cap of its own" in message
    assert len(admin.get("/api/keys").json()) == 2


def test_no_key_can_lock_out_itself_or_the_operator(gateway):
    own, operators = gateway.key("platform", "admin"), gateway.key("platform", "operator")
    for key in (own, operators):
        assert cap(gateway.http(own.key), 1, key_id=key.id).status_code == 403


def test_an_inference_key_sees_its_own_caps_and_a_revoked_keys_are_not_listed(gateway, admin):
    key = gateway.key("acme", "inference")
    cap(admin, 7, period="total", key_id=key.id)
    assert [each["key_id"] for each in cap(admin, 9).json()] == [None, key.id]
    (own,) = gateway.http(key.key).get("/api/caps").json()
    assert (own["limit_nanousd"], own["spent_nanousd"], own["resets_at"]) == (7, 0, None)
    admin.delete(f"/api/keys/{key.id}")
    assert [each["key_id"] for each in admin.get("/api/caps").json()] == [None]


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"limit_nanousd": -1},
        {"limit_nanousd": 0.5},
        {"limit_nanousd": 2**63},
        {"limit_nanousd": 1, "period": "week"},
        {"limit_nanousd": 1, "key_id": ""},
        {"limit_nanousd": 1, "key_id": "a\0"},
    ],
)
def test_a_malformed_cap_is_refused(admin, body):
    assert admin.post("/api/caps", json=body).status_code == 400
