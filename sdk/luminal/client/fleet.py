"""The machines behind the platform, for its operator."""

from datetime import datetime

from pydantic import Field

from luminal.client.records import Record
from luminal.client.steps import Steps, fetch


class Gateway(Record):
    id: str
    host: str
    version: str
    started_at: datetime
    leads: bool = Field(description="Whether it sizes the pools and collects garbage.")
    answering: bool = Field(description="Whether it is the one that gave this answer.")
    queued_requests: int
    streams: int


class HeldModel(Record):
    org: str
    artifact: str
    models: list[str] = Field(description="Each NAME@VERSION that it serves. None once replaced.")


class Executor(Record):
    name: str
    busy: float = Field(description="The share of the last seconds in which it had work, 0 to 1.")
    free_bytes: int
    draining: bool
    held: list[HeldModel]


class FleetPool(Record):
    device: str
    devices: int = Field(description="How many the cluster has now.")
    memory_bytes: int = Field(description="What one executor has for models and their caches.")
    queued_requests: int = Field(description="On all gateways, as are the streams.")
    streams: int
    executors: list[Executor]


class Fleet(Record):
    gateways: list[Gateway] = Field(description="The oldest first.")
    pools: list[FleetPool]
    warnings: list[str] = Field(description="Why GPUs are not in use.")


def fleet() -> Steps[Fleet]:
    """The gateways, the pools, and what each executor holds. For the operator."""
    return fetch(Fleet, "GET", "/api/fleet")
