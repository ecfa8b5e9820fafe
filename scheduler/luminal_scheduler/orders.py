"""What a gateway tells an executor about its streams, and the news that comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from pydantic import ConfigDict, TypeAdapter

from luminal_billing.shares import Spent
from luminal_executors.generation import Delta, Request
from luminal_scheduler.frames import LENGTH

T = TypeVar("T")


@dataclass(frozen=True)
class ChatModel:
    """Requests for equal ones share an engine, and so its steps and its prefix cache."""

    org_id: int
    artifact: str
    graph_id: str
    context: int


@dataclass(frozen=True)
class Start:
    model: ChatModel
    stream: int
    requests: Sequence[Request]
    live: bool
    """Whether someone reads the deltas as they come."""
    prompt_tokens: int
    """How many the model should read in one step."""


@dataclass(frozen=True)
class Cancel:
    model: ChatModel
    stream: int


Order: TypeAlias = Start | Cancel


@dataclass(frozen=True)
class Fault:
    of: Literal["request", "grammar", "model", "memory", "platform"]
    message: str


@dataclass(frozen=True)
class News:
    stream: int
    deltas: list[Delta] = field(default_factory=list)
    spent: Spent | None = None
    fault: Fault | None = None
    """The last news of a stream has this, or what it spent, or both if its own model failed."""


class Codec(Generic[T]):
    def __init__(self, kind: Any) -> None:
        exact = ConfigDict(
            ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
        )
        self._adapter: TypeAdapter[T] = TypeAdapter(kind, config=exact)

    def encode(self, message: T) -> bytes:
        """A frame with its length before it."""
        frame = self._adapter.dump_json(message)
        return LENGTH.pack(len(frame)) + frame

    def decode(self, frame: bytes) -> T:
        return self._adapter.validate_json(frame)


ORDERS = Codec[Order](Order)
NEWS = Codec[list[News]](list[News])
