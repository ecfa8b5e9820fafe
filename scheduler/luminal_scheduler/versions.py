"""A version of a deployment, and what a deploy does to the versions that exist."""

import re
from dataclasses import dataclass
from datetime import datetime

from luminal.client.records import (
    NAME_PATTERN,
    Allotment,
    NewDeployment,
    Precision,
    Progress,
    State,
    StoredGraph,
    TensorSpec,
)
from luminal_infra.errors import BadRequestError, ConflictError
from luminal_scheduler.timing import Timing
from luminal_scheduler.token_timing import TokenTiming

UNFINISHED = ("queued", "running")


@dataclass(frozen=True)
class JobStatus:
    budget: float
    state: str
    progress: Progress | None = None
    error: str | None = None


@dataclass(frozen=True)
class Version:
    """What it is compiled from never changes. Its artifact improves as searches finish."""

    id: int
    org_id: int
    name: str
    number: int
    live: bool
    graph: StoredGraph
    device: str
    precision: Precision
    samples: str | None
    allotment: Allotment | None
    artifact: str | None
    timing: Timing | TokenTiming | None
    jobs: tuple[JobStatus, ...]
    created_at: datetime

    @property
    def recipe(self) -> object:
        return self.graph.id, self.device, self.precision, self.samples, self.allotment

    @property
    def context(self) -> int | None:
        return self.allotment.context if self.allotment else None

    @property
    def state(self) -> State:
        if any(job.state in UNFINISHED for job in self.jobs):
            return "optimizing" if self.artifact else "compiling"
        return "ready" if self.artifact else "failed"

    @property
    def budget(self) -> float:
        return max((job.budget for job in self.jobs if job.state == "succeeded"), default=0)

    @property
    def progress(self) -> Progress | None:
        return next((job.progress for job in self.jobs if job.state == "running"), None)

    @property
    def route(self) -> str:
        """Where it is meant to be called. Any but a chat model also takes raw tensors."""
        if self.graph.task == "chat":
            return "/v1/chat/completions"
        if self.graph.task == "embedding":
            return "/v1/embeddings"
        if self.graph.task == "classification":
            scores = next(spec for spec in self.graph.signature.outputs if spec.name == "scores")
            return "/v1/rerank" if scores.shape[1] == 1 else "/v1/classify"
        return f"/v2/models/{self.name}/infer"

    @property
    def error(self) -> str | None:
        return self.jobs[-1].error


@dataclass(frozen=True)
class Plan:
    new_version: bool
    budgets: tuple[float, ...]
    """The compile jobs to add, in order."""


def plan_deploy(
    current: Version | None,
    wanted: NewDeployment,
    graph: StoredGraph,
    device: str,
    allotment: Allotment | None,
) -> Plan:
    """`current` is the name's newest version that has not failed."""
    search = (wanted.budget,) if wanted.budget else ()
    if current is None:
        return Plan(True, (0, *search))
    recipe = (graph.id, device, wanted.precision, wanted.samples, allotment)
    if current.recipe == recipe:
        promised = max(job.budget for job in current.jobs if job.state != "failed")
        return Plan(False, search if wanted.budget > promised else ())
    if not wanted.replace and _contract(current.graph) != _contract(graph):
        raise ConflictError(
            f"{current.name!r} is {_wording(current.graph)}, and this graph is {_wording(graph)}. "
            "Its callers would break. Use another name, or pass --replace.",
            code="signature_changed",
        )
    return Plan(True, (0, *search))


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadRequestError(
            f"{name!r} cannot be a name. Use up to 100 letters, digits, '.', '_' and '-', "
            "starting with a letter or a digit."
        )
    if name == "stats":
        raise BadRequestError("'stats' is taken by the route /v2/models/stats; use another name.")


def _contract(graph: StoredGraph) -> object:
    """What callers rely on. What a dynamic size is called is no part of it."""

    def tensors(specs: list[TensorSpec]) -> dict[str, object]:
        return {spec.name: (spec.dtype, spec.fixed_shape) for spec in specs}

    return graph.task, tensors(graph.signature.inputs), tensors(graph.signature.outputs)


def _wording(graph: StoredGraph) -> str:
    return f"for {graph.task} tasks, {graph.signature}"
