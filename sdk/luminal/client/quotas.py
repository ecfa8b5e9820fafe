"""An organisation's limits on what is free: warm copies, storage and search time."""

from pydantic import Field

from luminal.client.records import Order, Record
from luminal.client.steps import Steps, fetch, order


class Allowance(Record):
    warm_copies: int
    stored_bytes: int
    search_seconds: float = Field(description="In a calendar month, by UTC.")


class Quota(Record):
    org: str
    limits: Allowance
    used: Allowance


class NewQuota(Order):
    """A limit that is left out stays as it is."""

    warm_copies: int | None = Field(None, ge=0, le=10**9)
    stored_bytes: int | None = Field(None, ge=0, le=2**60)
    search_seconds: float | None = Field(None, ge=0, le=10**12)


def quota(*, org: str | None = None) -> Steps[Quota]:
    """The limits, and how much of each is used."""
    return fetch(Quota, "GET", "/api/quota", org=org)


def set_quota(
    org: str | None = None,
    *,
    warm_copies: int | None = None,
    stored_bytes: int | None = None,
    search_seconds: float | None = None,
) -> Steps[Quota]:
    """Change the limits that are given. For the operator."""
    limits = order(
        NewQuota, warm_copies=warm_copies, stored_bytes=stored_bytes, search_seconds=search_seconds
    )
    return fetch(Quota, "POST", "/api/quota", limits, org=org)
