"""The JSON of graphs, deployments and status. The gateway and the client share these definitions.

That of any other topic lies beside its operations, as in `billing` and `access`.
"""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

Role: TypeAlias = Literal["inference", "deploy", "admin", "operator"]
Precision: TypeAlias = Literal["exact", "fast"]
State: TypeAlias = Literal["compiling", "optimizing", "ready", "failed"]
CapPeriod: TypeAlias = Literal["day", "month", "total"]
MaxContext: TypeAlias = Annotated[
    int | None, Field(ge=2, le=2**40, description="A chat model's longest prompt and reply.")
]
Devices: TypeAlias = Annotated[
    str | list[str] | None,
    Field(description="One, or several in order of preference: a list, or with commas between."),
]

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
"""The names of models and organisations, which are safe in URLs, shells and file names."""


class Record(BaseModel):
    """An answer. Unknown fields are ignored, so that an old client can read a new platform."""

    model_config = ConfigDict(frozen=True)


class Order(BaseModel):
    """A request. Unknown fields are refused, so that none is silently without effect."""

    # With a limit, a string is also checked to be valid Unicode, as the database needs.
    model_config = ConfigDict(frozen=True, extra="forbid", str_max_length=1000)


class TensorSpec(Record):
    name: str
    dtype: str
    shape: list[int | str] = Field(description="A string is a dynamic size.")

    @property
    def fixed_shape(self) -> list[int]:
        """The shape with -1 for each dynamic size."""
        return [size if isinstance(size, int) else -1 for size in self.shape]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


class Range(Record):
    min: int
    max: int


class Signature(Record):
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    sizes: dict[str, Range]

    def __str__(self) -> str:
        return " -> ".join(f"({', '.join(map(str, side))})" for side in (self.inputs, self.outputs))


class StoredGraph(Record):
    id: str = Field(description="The SHA-256 of the .lmg file.")
    size: int
    name: str | None
    task: str
    signature: Signature
    not_batched_because: str | None


class StoredSamples(Record):
    id: str = Field(description="The SHA-256 of the file.")


class CacheFootprint(Order):
    context: int = Field(ge=2, le=2**40, description="The most tokens that the model was made for.")
    page_tokens: int = Field(ge=1, le=2**40)
    page_bytes: int = Field(ge=1, le=2**60)
    source_pages: int = Field(default=0, ge=0, le=2**40, description="For each stream's speech.")


class Footprint(Order):
    weight_bytes: int = Field(ge=0, le=2**60)
    cache: CacheFootprint | None = Field(default=None, description="For a chat model.")


class Fit(Order):
    """A deploy that is planned."""

    footprint: Footprint
    device: Devices = None
    max_context: MaxContext = None


class Allotment(Record):
    """What a chat model gets of its device."""

    context: int = Field(description="The longest prompt and reply together, in tokens.")
    cache_pages: int
    cache_tokens: int = Field(description="For all of its streams together.")


class NewDeployment(Order):
    name: str
    graph: str
    device: Devices = None
    budget: float = Field(60, ge=0, allow_inf_nan=False, description="Seconds of search.")
    precision: Precision = "exact"
    samples: str | None = Field(
        None, pattern=r"^[0-9a-f]{64}$", description="An id from POST /api/samples."
    )
    max_context: MaxContext = None
    replace: bool = False
    promote: bool = Field(True, description="Whether it takes the name once it is compiled.")


class Progress(Record):
    stage: str
    fraction: float
    detail: str = ""


class Rate(Record):
    """What one request costs in a batch of this size."""

    batch_size: int
    execution_ns: int
    charge_nanousd: int


class Quote(Record):
    sizes: dict[str, int] = Field(description="The dynamic sizes of the request that was timed.")
    alone: Rate
    batched: Rate | None


class TokenRate(Record):
    """What tokens cost when this many requests share each step."""

    batch_size: int
    execution_ns: int = Field(description="For one token.")
    nanousd_per_million_tokens: int


class TokenQuote(Record):
    """Measured at a short context. The bill is by time, so tokens of a long one cost more."""

    input: TokenRate
    alone: TokenRate = Field(description="Of output.")
    batched: TokenRate | None


class SpeechQuote(Record):
    """Each window of sound costs as much as a full one, and its tokens come on top."""

    window: Rate
    alone: TokenRate = Field(description="Of output.")


class Build(Record):
    """A version on one device."""

    device: str
    state: State
    artifact: str | None
    budget: float = Field(description="The seconds of search behind the artifact.")
    allotment: Allotment | None = None
    quote: Quote | TokenQuote | SpeechQuote | None


class Canary(Record):
    version: int
    percent: int


class Deployment(Build):
    """One version of a named model. Its state and its budget are the least of all its devices'.

    The other fields that a build has are those of the first.
    """

    name: str
    version: int
    url: str
    precision: Precision
    live: bool = Field(description="Whether the bare name reaches this version.")
    percent: int = Field(description="Its share of the requests to the bare name.")
    canary: Canary | None = Field(
        description="The version that gets a share of the name's requests."
    )
    builds: list[Build] = Field(description="One for each device, in order of preference.")
    pinned: bool = Field(
        description="Whether it was asked for as NAME:DEVICE, and so has no other."
    )
    progress: Progress | None
    error: str | None
    graph: StoredGraph
    created_at: datetime

    @property
    def reference(self) -> str:
        return f"{self.name}{f':{self.device}' * self.pinned}@{self.version}"


class Explanation(Record):
    """What the compiler chose for an artifact, in three forms."""

    text: str
    html: str
    report: dict[str, Any]


class Classified(Record):
    label: str
    probs: list[float]


class Ranked(Record):
    index: int
    document: str
    relevance_score: float


class Pool(Record):
    device: str
    executors: int
    memory_bytes: int = Field(description="What one executor has for models and their caches.")
    queued_requests: int = Field(description="Of the caller's organisation.")


class Quarantined(Record):
    model: str = Field(description="NAME@VERSION.")
    device: str
    reason: str
    until: datetime


class Status(Record):
    url: str
    version: str
    ready: bool
    org: str
    role: Role
    pools: list[Pool] = Field(description="One for each device that a deploy may name.")
    default_device: str
    warnings: list[str] = Field(description="Why GPUs are not in use.")
    quarantined: list[Quarantined] = Field([], description="Of the caller's models.")
