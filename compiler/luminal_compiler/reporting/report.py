"""The record of one compilation, which its artifact keeps as `report.json`."""

from pydantic import BaseModel

FILE = "report.json"


class KernelReport(BaseModel):
    title: str
    source: str
    """Its C, as a path within the artifact."""
    launches: int
    """The figures below are for all its launches in one call."""
    ns: float
    flops: int
    nbytes: int
    rules: list[str]
    schedule: dict[str, str]


class PlanReport(BaseModel):
    sizes: dict[str, int]
    partition: str
    kernels: list[KernelReport]
    history: list[tuple[float, float]]
    """Seconds into the search, and the best time then as a share of the default's."""

    @property
    def ns(self) -> float:
        return sum(kernel.ns for kernel in self.kernels)


class Roofline(BaseModel):
    """What the device was measured to do at most, on all the threads."""

    flops_per_ns: float
    bytes_per_ns: float


class FastReport(BaseModel):
    """What `precision="fast"` did."""

    formats: dict[str, int]
    """The number of contractions in each, or of caches."""
    measure: str
    error: float
    limit: float
    note: str
    """Which inputs the error was measured on, or else why nothing changed."""


class Report(BaseModel):
    cpu: str
    target: str
    threads: int
    fast: FastReport | None
    budget: float
    compile_seconds: float
    search_seconds: float
    trials: int
    failed_trials: int
    error: float | None
    """Against the reference interpreter, as a share of an output's largest magnitude."""
    tolerance: float
    roofline: Roofline | None
    plans: list[PlanReport]
