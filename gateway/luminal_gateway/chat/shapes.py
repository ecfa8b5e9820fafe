"""What a route supplies: how its request is read, and how its reply is written."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import orjson
from pydantic import BeforeValidator, Field

from luminal_billing.shares import Spent
from luminal_executors.generation import Delta, Request, Sampling, Score
from luminal_gateway.chat.fields import Fields, only
from luminal_gateway.errors import described
from luminal_gateway.prompts.jobs import Job, Prompt

Json: TypeAlias = dict[str, Any]

MOST_CHOICES = 128

_Stop = Annotated[str, Field(min_length=1, max_length=1000)]
_TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]


class StreamOptions(Fields):
    include_usage: bool = False
    include_obfuscation: Annotated[bool, only(False)] = False


class GenerationRequest(Fields):
    model: str
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None
    stop: Annotated[
        list[_Stop],
        Field(max_length=16),
        BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop, str | list[str]),
    ] = []
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    top_k: int = Field(0, ge=-1, lt=2**31, description="0 and -1 keep all tokens.")
    min_p: float = Field(0, ge=0, le=1)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    presence_penalty: float = Field(0, ge=-2, le=2)
    repetition_penalty: float = Field(1, ge=0.01, le=100)
    logit_bias: dict[_TokenId, Annotated[float, Field(ge=-100, le=100)]] = {}
    seed: int | None = None
    ignore_eos: bool = False

    @abstractmethod
    def job(self) -> Job:
        """What to make the prompts from."""

    @abstractmethod
    def sized(self, request: Request, context: int) -> Request:
        """With the fields that each route spells in its own way, such as the limit of tokens."""

    @abstractmethod
    def writer(self, reply: "Reply") -> "Writer": ...

    def request(self, prompt: Prompt, end_tokens: Sequence[int], seed: int | None) -> Request:
        """`seed` stands in if the caller gave none."""
        sampling = Sampling(
            logit_bias={int(token): bias for token, bias in self.logit_bias.items()},
            repetition_penalty=self.repetition_penalty,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            temperature=self.temperature,
            top_k=max(self.top_k, 0),
            top_p=self.top_p,
            min_p=self.min_p,
            seed=seed if self.seed is None else self.seed % 2**64,
        )
        return Request(
            prompt.ids,
            sampling=sampling,
            end_ids=end_tokens,
            ignore_eos=self.ignore_eos,
            stop=self.stop,
            shown_ids=list(prompt.layout.tags.values()),
            grammar=prompt.grammar,
        )


@dataclass(frozen=True)
class Reply:
    """What is known of it before the first token."""

    id: str
    """The id of its receipt, without the prefix."""
    created: int
    prompts: Sequence[Prompt]
    requests: Sequence[Request]
    artifact: str

    def scores(self, delta: Delta) -> Sequence[Score]:
        """The token that ends a reply is no part of its text."""
        request = self.requests[delta.request]
        if delta.finish and delta.scores and not request.ignore_eos:
            return delta.scores[: -1 if delta.scores[-1].id in request.end_ids else None]
        return delta.scores


class Writer(ABC):
    """A stream is `events` for each delta, then `last_events`. Any other reply is `whole`."""

    @abstractmethod
    def whole(self, deltas: Sequence[Delta], spent: Spent) -> Json:
        """There is one delta for each choice, in order."""

    @abstractmethod
    def events(self, delta: Delta) -> bytes: ...

    @abstractmethod
    def last_events(self, spent: Spent) -> bytes: ...

    @abstractmethod
    def failure(self, error: Exception) -> bytes: ...


class ChunkWriter(Writer):
    """Both kinds of completion are streamed as chunks that look like the whole."""

    def __init__(self, wanted: GenerationRequest, reply: Reply, prefix: str, kind: str) -> None:
        self._with_usage = wanted.stream and wanted.stream_options.include_usage
        self._head: Json = {
            "id": f"{prefix}-{reply.id}",
            "object": kind,
            "created": reply.created,
            "model": wanted.model,
            "system_fingerprint": f"fp_{reply.artifact[:16]}",
        } | ({"usage": None} if self._with_usage else {})

    def chunk(self, choice: Json) -> bytes:
        return data_line({**self._head, "choices": [choice]})

    def completion(self, choices: list[Json], spent: Spent) -> Json:
        return {**self._head, "choices": choices, "usage": self.usage(spent)}

    def usage(self, spent: Spent) -> Json:
        return {
            "prompt_tokens": spent.prompt_tokens,
            "completion_tokens": spent.completion_tokens,
            "total_tokens": spent.prompt_tokens + spent.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": spent.cached_tokens},
        }

    def last_events(self, spent: Spent) -> bytes:
        totals = data_line(self.completion([], spent)) if self._with_usage else b""
        return totals + b"data: [DONE]\n\n"

    def failure(self, error: Exception) -> bytes:
        return data_line({"error": described(error)})


def spelling(score: Score) -> str:
    """Tokens that are no whole characters must still differ, since they may be keys."""
    try:
        return score.piece.decode()
    except UnicodeDecodeError:
        return "".join(f"\\x{byte:02x}" for byte in score.piece)


def scored(scores: Sequence[Score]) -> list[Json]:
    """Logprobs as chat completions and responses list them."""

    def entry(score: Score) -> Json:
        return {"token": spelling(score), "logprob": score.logprob, "bytes": list(score.piece)}

    return [entry(score) | {"top_logprobs": list(map(entry, score.top))} for score in scores]


def data_line(value: Json) -> bytes:
    """JSON lets three of Unicode's line breaks stand, and some clients split lines at those."""
    data = orjson.dumps(value)
    if not data.isascii():
        for character in "\x85\u2028\u2029":
            data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return b"data: %b\n\n" % data
