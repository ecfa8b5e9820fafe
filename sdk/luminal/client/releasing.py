"""What a name reaches: promoting, rolling back, deleting, and the record of it all."""

from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import Field

from luminal.client.records import Deployment, Order, Record
from luminal.client.steps import Steps, fetch, order, segment

Cause: TypeAlias = Literal["deploy", "search", "rebuild", "promote", "rollback", "delete"]


class Release(Record):
    """One change in what a name reaches."""

    number: int
    cause: Cause
    version: int
    canary_percent: int | None = Field(description="Null if the version is the live one.")
    artifacts: dict[str, str] = Field(description="By device.")
    created_at: datetime


class History(Record):
    """Both lists have the oldest first."""

    versions: list[Deployment]
    releases: list[Release]


class Event(Record):
    id: int
    created_at: datetime
    version: int | None
    message: str


class Deleted(Record):
    name: str
    versions: list[int]


class Promotion(Order):
    percent: int = Field(100, ge=0, le=100, description="Under 100, a canary. 0 ends one.")


class Rollback(Order):
    release: int | None = Field(None, ge=1, description="A number from the history.")


def promote(model: str, *, percent: int = 100) -> Steps[Deployment]:
    """Load NAME@VERSION, and then give it this share of the name's requests."""
    return fetch(Deployment, "POST", _path(model, "/promote"), order(Promotion, percent=percent))


def rollback(model: str, *, release: int | None = None) -> Steps[Deployment]:
    """End NAME's canary, or else return to the version before, with the artifacts that it had.

    NAME@VERSION returns to that version as it last served, and `release` to any in the history.
    """
    return fetch(Deployment, "POST", _path(model, "/rollback"), order(Rollback, release=release))


def history(name: str) -> Steps[History]:
    return fetch(History, "GET", _path(name, "/history"))


def logs(model: str, *, after: int | None = None, limit: int = 100) -> Steps[list[Event]]:
    """The last events of NAME or NAME@VERSION, or the first ones `after` an id. Oldest first."""
    return fetch(list[Event], "GET", _path(model, "/logs"), after=after, limit=limit)


def delete(model: str) -> Steps[Deleted]:
    """Remove NAME with all its versions, or NAME@VERSION alone. Receipts stay."""
    return fetch(Deleted, "DELETE", _path(model))


def _path(model: str, rest: str = "") -> str:
    return f"/api/deployments/{segment(model)}{rest}"
