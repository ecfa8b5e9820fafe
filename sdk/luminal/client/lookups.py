"""What a platform offers, and what is deployed on it."""

from luminal.client.records import Deployment, Explanation, Status
from luminal.client.steps import Steps, fetch, segment


def status() -> Steps[Status]:
    return fetch(Status, "GET", "/api/status")


def models() -> Steps[list[Deployment]]:
    """Each name's live version, or its newest if none is live."""
    return fetch(list[Deployment], "GET", "/api/deployments")


def deployment(name: str) -> Steps[Deployment]:
    """A deployment by NAME or NAME@VERSION."""
    return fetch(Deployment, "GET", f"/api/deployments/{segment(name)}")


def explain(name: str) -> Steps[Explanation]:
    """What the compiler chose for NAME or NAME@VERSION, and why."""
    return fetch(Explanation, "GET", f"/api/deployments/{segment(name)}/explanation")
