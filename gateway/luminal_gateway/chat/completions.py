"""The shape of /v1/completions."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from luminal_billing.shares import Spent
from luminal_executors.generation import Delta, Request, Score
from luminal_gateway.chat.fields import TopLogprobs, only
from luminal_gateway.chat.shapes import (
    MOST_CHOICES,
    ChunkWriter,
    GenerationRequest,
    Json,
    Reply,
    spelling,
)
from luminal_gateway.errors import BadFieldError
from luminal_gateway.prompts.jobs import Job, Texts
from luminal_gateway.texts import listed

_DEFAULT_TOKENS = 16


class CompletionRequest(GenerationRequest):
    prompt: Any = Field(description="A text, a list of token ids, or a list of either.")
    max_tokens: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    n: int = Field(1, ge=1, le=MOST_CHOICES)
    best_of: int | None = None
    echo: bool = False
    logprobs: Annotated[
        TopLogprobs | None, BeforeValidator(lambda given: None if given is False else given)
    ] = None
    suffix: Annotated[str, only("")] = ""

    def job(self) -> Job:
        prompts = listed("prompt", self.prompt)
        if len(prompts) * self.n > MOST_CHOICES:
            raise BadFieldError("prompt", f"prompts times n may be {MOST_CHOICES} at most")
        if self.best_of not in (None, 1, self.n):
            raise BadFieldError("best_of", "not supported; ask for n choices with their logprobs")
        return Texts(prompts, self.echo)

    def sized(self, request: Request, context: int) -> Request:
        fitting = max(1, min(_DEFAULT_TOKENS, context - len(request.prompt)))
        return replace(
            request,
            max_tokens=fitting if self.max_tokens is None else self.max_tokens,
            n=self.n,
            logprobs=self.logprobs,
            prompt_logprobs=self.echo and self.logprobs is not None,
        )

    def writer(self, reply: Reply) -> "CompletionWriter":
        return CompletionWriter(self, reply)


class _Offsets:
    """Where tokens start in the text, in characters."""

    def __init__(self, start: int = 0) -> None:
        self.end = start
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def of(self, scores: Sequence[Score]) -> list[int]:
        starts = []
        for score in scores:
            starts.append(self.end)
            self.end += len(self._decoder.decode(score.piece))
        return starts


class CompletionWriter(ChunkWriter):
    def __init__(self, wanted: CompletionRequest, reply: Reply) -> None:
        super().__init__(wanted, reply, "cmpl", "text_completion")
        self._wanted, self._reply = wanted, reply
        self._offsets: dict[int, _Offsets] = {}

    def whole(self, deltas: Sequence[Delta], spent: Spent) -> Json:
        return self.completion(list(map(self._choice, deltas)), spent)

    def events(self, delta: Delta) -> bytes:
        choice = self._choice(delta)
        return self.chunk(choice) if choice["text"] or choice["logprobs"] or delta.finish else b""

    def _choice(self, delta: Delta) -> Json:
        index, text = delta.request * self._wanted.n + delta.choice, delta.text
        echo = self._reply.prompts[delta.request].echo
        if index not in self._offsets:
            self._offsets[index], text = _Offsets(len(echo)), echo + text
        logprobs = None
        if self._wanted.logprobs is not None:
            made = self._reply.scores(delta)
            starts = _echo_offsets(delta.prompt_scores, echo) + self._offsets[index].of(made)
            scores = [*delta.prompt_scores, *made]
            logprobs = {
                "tokens": list(map(spelling, scores)),
                "token_logprobs": [score.logprob for score in scores],
                "top_logprobs": list(map(_alternatives, scores)),
                "text_offset": starts,
            }
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": delta.finish}


def _echo_offsets(scores: Sequence[Score], echo: str) -> list[int]:
    """What the tokenizer put before the text, a first token or a space, takes no room in it."""
    offsets = _Offsets()
    starts = offsets.of(scores)
    return [max(0, start - max(0, offsets.end - len(echo))) for start in starts]


def _alternatives(score: Score) -> dict[str, float | None] | None:
    """The chosen token is always among them."""
    if score.logprob is None:
        return None
    found: dict[str, float | None] = {}
    for other in (*score.top, score):
        found.setdefault(spelling(other), other.logprob)
    return found
