"""A version of a deployment, and what a deploy does to the versions that exist."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeAlias

from luminal.client.records import (
    NAME_PATTERN,
    Allotment,
    Canary,
    NewDeployment,
    Precision,
    Progress,
    State,
    StoredGraph,
    TensorSpec,
)
from luminal_infra.errors import BadRequestError, ConflictError, NotFoundError, UnavailableError
from luminal_scheduler.speech_timing import SpeechTiming
from luminal_scheduler.timing import Timing
from luminal_scheduler.token_timing import TokenTiming

AnyTiming: TypeAlias = Timing | TokenTiming | SpeechTiming

UNFINISHED = ("queued", "running")
_WORST_FIRST: tuple[State, ...] = ("failed", "compiling", "optimizing", "ready")


@dataclass(frozen=True)
class JobStatus:
    budget: float
    state: str
    progress: Progress | None = None
    error: str | None = None
    artifact: str | None = None
    timing: AnyTiming | None = None


@dataclass(frozen=True)
class Build:
    """A version on one device. Its artifact improves as searches finish."""

    id: int
    device: str
    allotment: Allotment | None
    artifact: str | None
    timing: AnyTiming | None
    jobs: tuple[JobStatus, ...]

    @property
    def state(self) -> State:
        if any(job.state in UNFINISHED for job in self.jobs):
            return "optimizing" if self.artifact else "compiling"
        return "ready" if self.artifact else "failed"

    @property
    def budget(self) -> float:
        makers = (job for job in self.jobs if job.artifact and job.artifact == self.artifact)
        return max((job.budget for job in makers), default=0)

    @property
    def promised_budget(self) -> float:
        return max([self.budget, *(job.budget for job in self.jobs if job.state in UNFINISHED)])

    def with_artifact(self, artifact: str) -> "Build":
        """As it was when one of its earlier artifacts served."""
        maker = next(job for job in reversed(self.jobs) if job.artifact == artifact)
        return replace(self, artifact=artifact, timing=maker.timing)


@dataclass(frozen=True)
class Version:
    """What it is compiled from never changes. It answers once all its builds have an artifact."""

    id: int
    deployment_id: int
    org_id: int
    name: str
    number: int
    live: bool
    awaited: bool
    """Whether it takes the name once it is compiled."""
    canary: Canary | None
    """Its name's, which may be this version or another."""
    graph: StoredGraph
    precision: Precision
    samples: str | None
    builds: tuple[Build, ...]
    """In order of preference."""
    created_at: datetime
    pinned: bool = False

    def pinned_to(self, device: str) -> "Version":
        for build in self.builds:
            if build.device == device:
                return replace(self, builds=(build,), pinned=True)
        devices = ", ".join(build.device for build in self.builds)
        raise NotFoundError(
            f"{self.name}@{self.number} was not deployed on {device!r}; use one of: {devices}.",
            code="model_not_found",
        )

    def stranded(self, offered: Collection[str]) -> str | None:
        """Why it cannot answer, if that is for want of a device."""
        lacking = [build for build in self.builds if build.device not in offered]
        awaited = [build for build in lacking if build.state == "compiling"]
        if not awaited and len(lacking) < len(self.builds):
            return None
        return (
            f"{self.name} needs the device {(awaited or lacking)[0].device}, which this platform "
            f"no longer has. Deploy it again on one of: {', '.join(offered)}."
        )

    def check_compiled(self) -> None:
        if self.state == "failed":
            raise ConflictError(f"{self.name} did not compile: {self.error}", code="model_failed")
        if self.state == "compiling":
            raise UnavailableError(
                f"{self.name} is still compiling. Retry.", code="model_not_ready"
            )

    def check_live(self) -> None:
        """One that is not compiled has a better reason to give."""
        if not self.live and self.state not in ("compiling", "failed"):
            reference = f"{self.name}@{self.number}"
            raise ConflictError(
                f"{self.name} has no live version. Call {reference}, "
                f"or run `luminal promote {reference}`.",
                code="model_not_promoted",
            )

    @property
    def percent(self) -> int:
        """Its share of the requests to its bare name."""
        if self.canary and self.canary.version == self.number:
            return self.canary.percent
        return 100 - (self.canary.percent if self.canary else 0) if self.live else 0

    @property
    def recipe(self) -> object:
        devices = [(build.device, build.allotment) for build in self.builds]
        return self.graph.id, self.precision, self.samples, devices

    @property
    def context(self) -> int | None:
        allotment = self.builds[0].allotment
        return allotment.context if allotment else None

    @property
    def state(self) -> State:
        return min((build.state for build in self.builds), key=_WORST_FIRST.index)

    @property
    def progress(self) -> Progress | None:
        jobs = (job for build in self.builds for job in build.jobs)
        return next((job.progress for job in jobs if job.progress), None)

    @property
    def route(self) -> str:
        """Where it is meant to be called. One with no context also takes raw tensors."""
        if self.graph.task == "chat":
            return "/v1/chat/completions"
        if self.graph.task == "transcription":
            return "/v1/audio/transcriptions"
        if self.graph.task == "embedding":
            return "/v1/embeddings"
        if self.graph.task == "classification":
            scores = next(spec for spec in self.graph.signature.outputs if spec.name == "scores")
            return "/v1/rerank" if scores.shape[1] == 1 else "/v1/classify"
        if self.live or (self.awaited and self.state == "compiling"):
            return f"/v2/models/{self.name}/infer"
        return f"/v2/models/{self.name}/versions/{self.number}/infer"

    @property
    def error(self) -> str | None:
        for build in sorted(self.builds, key=lambda build: build.state != "failed"):
            if build.jobs and (error := build.jobs[-1].error):
                return f"On {build.device}: {error}" if len(self.builds) > 1 else error
        return None


@dataclass(frozen=True)
class Plan:
    version: Version | None
    """The one that the deploy repeats. Without it, a new one is made."""
    budgets: Mapping[str, tuple[float, ...]]
    """For each device, the compile jobs to add, in order."""


def plan_deploy(
    history: Sequence[Version],
    wanted: NewDeployment,
    graph: StoredGraph,
    allotments: Mapping[str, Allotment | None],
) -> Plan:
    """A deploy may repeat the live version, the canary, or the newest that has not failed."""
    newest = [version for version in history if version.state != "failed"][-1:]
    serving = [version for version in history if version.percent]
    search = (wanted.budget,) if wanted.budget else ()
    recipe = (graph.id, wanted.precision, wanted.samples, list(allotments.items()))
    if not wanted.replace:
        for version in serving or newest:
            check_interchangeable(version, graph, "Use another name, or pass --replace.")
    for version in (*serving, *newest):
        if version.recipe == recipe:
            behind = [build for build in version.builds if build.promised_budget < wanted.budget]
            return Plan(version, {build.device: search for build in behind})
    return Plan(None, dict.fromkeys(allotments, (0, *search)))


def check_interchangeable(version: Version, graph: StoredGraph, fix: str) -> None:
    if _contract(version.graph) != _contract(graph):
        raise ConflictError(
            f"{version.name!r} is {_wording(version.graph)}, and this graph is {_wording(graph)}. "
            f"Its callers would break. {fix}",
            code="signature_changed",
        )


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
