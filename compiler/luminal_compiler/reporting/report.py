"""The record of one compilation, which its artifact keeps as `report.json`."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

FILE = "report.json"

_COSTS = (
    "pending_checks",
    "budget",
    "compile_seconds",
    "search_seconds",
    "trials",
    "failed_trials",
    "spilled_trials",
)


class Resources(BaseModel):
    """What a GPU kernel takes, as ptxas reports it and as it is launched."""

    threads: int
    shared_bytes: int
    """This and `threads` are for a block, and the rest for a thread."""
    registers: int
    stack_bytes: int
    spilled_bytes: int
    tensor_cores: str | None
    """The format that it multiplies in there, if it does."""


class KernelReport(BaseModel):
    title: str
    source: str
    """Its code, as a path within the artifact."""
    launches: int
    """The figures below are for all its launches in one call."""
    ns: float | None
    estimated_ns: float | None
    """It has one of these two: the estimate only where nothing could be measured."""
    flops: int
    nbytes: int
    rules: list[str]
    schedule: dict[str, str]
    resources: Resources | None

    @property
    def likely_ns(self) -> float:
        return self.ns or self.estimated_ns or 0


class PlanReport(BaseModel):
    sizes: dict[str, int]
    partition: str
    kernels: list[KernelReport]
    history: list[tuple[float, float]]
    """Seconds into the search, and the best time then as a share of the default's."""
    graph: str | None = None
    """Its name, if it is not the main one."""

    @property
    def ns(self) -> float:
        """Measured, or else estimated."""
        return sum(kernel.likely_ns for kernel in self.kernels)


class Roofline(BaseModel):
    """What the device can do at most. A CPU's rates are measured, on all the threads."""

    flops_per_ns: float
    bytes_per_ns: float
    measured: bool = True
    """If not, they are the maker's own."""
    tensor_flops_per_ns: dict[str, float] = {}
    """On tensor cores, by format."""


class FastReport(BaseModel):
    """What `precision="fast"` did."""

    formats: dict[str, int]
    """The number of contractions in each, or of caches."""
    measure: str
    error: float | None
    limit: float
    note: str
    """Which inputs the error was measured on, or else why nothing changed."""


class Report(BaseModel):
    device: str
    measured: bool
    """Whether the code has run on its device."""
    pending_checks: int
    """If it has not, those that it must pass there before it serves."""
    fast: FastReport | None
    encoder_fast: FastReport | None = None
    budget: float
    compile_seconds: float
    search_seconds: float
    trials: int
    failed_trials: int
    spilled_trials: int
    """Those that ran out of registers, and so were not timed."""
    error: float | None
    """Against the reference interpreter, as a share of an output's largest magnitude."""
    tolerance: float
    roofline: Roofline | None
    plans: list[PlanReport]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / FILE).read_bytes())

    def including(self, graph: str, inner: Self) -> Self:
        """With the report of the artifact in the subfolder `graph`."""
        whole, inner = self.model_copy(deep=True), inner.model_copy(deep=True)
        for name in _COSTS:
            setattr(whole, name, getattr(self, name) + getattr(inner, name))
        whole.error = max((x for x in (self.error, inner.error) if x is not None), default=None)
        whole.roofline = self.roofline or inner.roofline
        whole.encoder_fast = inner.fast
        for plan in inner.plans:
            plan.graph = graph
            for kernel in plan.kernels:
                kernel.source = f"{graph}/{kernel.source}"
        whole.plans[:0] = inner.plans
        return whole
