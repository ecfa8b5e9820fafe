"""What a gateway tells an executor, batches apart, and what comes back."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from pydantic import ConfigDict, TypeAdapter

from luminal_billing.shares import Spent
from luminal_executors.generation import Delta, Request
from luminal_infra.errors import (
    BadRequestError,
    DeviceFullError,
    GenerationFailedError,
    ServiceError,
    UnavailableError,
)
from luminal_scheduler.frames import LENGTH
from luminal_scheduler.residency import Holdings, Key

T = TypeVar("T")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChatModel:
    """Requests for equal ones share an engine, and so its steps and its prefix cache."""

    org_id: int
    artifact: str
    graph_id: str
    context: int

    @property
    def key(self) -> Key:
        return self.org_id, self.artifact


@dataclass(frozen=True)
class Start:
    model: ChatModel
    stream: int
    requests: Sequence[Request]
    live: bool
    """Whether someone reads the deltas as they come."""
    prompt_tokens: int
    """How many the model should read in one step."""
    patience: float | None = None
    """How long it may wait for its first step, if not for as long as the settings say."""
    watched: bool = False
    """Whether someone follows the time that it has taken, even while it has no new text."""


@dataclass(frozen=True)
class Cancel:
    model: ChatModel
    stream: int


Order: TypeAlias = Start | Cancel


@dataclass(frozen=True)
class Fault:
    of: Literal["request", "grammar", "model", "memory", "platform"]
    message: str
    code: str | None = None

    @classmethod
    def of_platform(cls, error: BaseException) -> "Fault":
        if isinstance(error, UnavailableError):
            return cls("platform", str(error), error.code)
        _log.error("The executor has failed at its work", exc_info=error)
        kind = type(error).__name__
        return cls("platform", f"An internal error ({kind}); the platform's log has more.")

    def error(self) -> ServiceError:
        match self.of:
            case "request":
                return BadRequestError(self.message)
            case "grammar":
                return BadRequestError(self.message, code="invalid_json_schema")
            case "model":
                return GenerationFailedError(self.message)
            case "memory":
                return DeviceFullError(self.message)
            case "platform":
                return UnavailableError(self.message, code=self.code)


@dataclass(frozen=True)
class News:
    stream: int
    deltas: list[Delta] = field(default_factory=list)
    spent: Spent | None = None
    fault: Fault | None = None
    """The last news of a stream has this, or what it spent, or both if its own model failed."""
    execution_ns: int = 0
    """So far."""


@dataclass(frozen=True)
class Errand:
    """Asks for a pulse, after loading a model if it names one."""

    seen: int = -1
    """The version of the holdings that the gateway knows."""
    load: Key | ChatModel | None = None
    keep: float = 0
    """For so many seconds, the model is evicted last."""


@dataclass(frozen=True)
class Pulse:
    holdings: Holdings | None
    """If they have changed."""
    leaving: bool = False
    stuck: Key | None = None
    """A model that has been in one call for longer than any may."""
    load_ns: int = 0
    fault: Fault | None = None


class Codec(Generic[T]):
    def __init__(self, kind: Any) -> None:
        exact = ConfigDict(
            ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
        )
        plain = is_dataclass(kind)  # Pydantic takes no configuration for one of those.
        self._adapter: TypeAdapter[T] = TypeAdapter(kind, config=None if plain else exact)

    def encode(self, message: T) -> bytes:
        """A frame with its length before it."""
        frame = self._adapter.dump_json(message)
        return LENGTH.pack(len(frame)) + frame

    def decode(self, frame: bytes) -> T:
        return self._adapter.validate_json(frame)


ORDERS = Codec[Order](Order)
NEWS = Codec[list[News]](list[News])
ERRANDS = Codec[Errand](Errand)
PULSES = Codec[Pulse](Pulse)
