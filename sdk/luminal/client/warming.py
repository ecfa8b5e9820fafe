"""Loading a model before it is called."""

from pydantic import Field

from luminal.client.records import Order, Record
from luminal.client.steps import Steps, fetch, order, segment


class Warming(Order):
    minimum: int | None = Field(
        None, ge=0, le=10**6, description="Copies to keep loaded. If left out, it stays as it is."
    )


class Warmth(Record):
    name: str
    version: int
    device: str
    copies: int = Field(description="Executors that hold it now.")
    minimum: int = Field(description="Copies that are kept. A pool grows to hold them.")


def warm(name: str, *, minimum: int | None = None) -> Steps[Warmth]:
    """Load NAME[:DEVICE][@VERSION] now, for free. `minimum` keeps so many copies; 0 ends that."""
    path = f"/api/deployments/{segment(name)}/warm"
    return fetch(Warmth, "POST", path, order(Warming, minimum=minimum))
