"""The shape of /v1/chat/completions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, model_validator

from luminal_billing.shares import Spent
from luminal_executors.generation import Delta, Request
from luminal_gateway.chat.conversing import Conversing, Function, ReplyFormat, past_call
from luminal_gateway.chat.fields import (
    MOST_MESSAGES,
    Arguments,
    Fields,
    Text,
    TokenCount,
    TopLogprobs,
    only,
)
from luminal_gateway.chat.reader import Piece, Reader
from luminal_gateway.chat.shapes import MOST_CHOICES, ChunkWriter, Json, Reply, scored
from luminal_gateway.errors import BadFieldError
from luminal_gateway.prompts.jobs import Job


class Called(Fields):
    name: str
    arguments: Arguments
    parsed_arguments: Any = Field(None, description="The client's own copy.")


class ToolCall(Fields):
    id: str
    type: Literal["function"] = "function"
    function: Called
    index: int | None = None


class Message(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text | None = None
    name: str | None = None
    reasoning_content: str | None = Field(
        None, validation_alias=AliasChoices("reasoning_content", "reasoning")
    )
    refusal: str | None = None
    tool_calls: list[ToolCall] = Field([], fail_fast=True)
    tool_call_id: str | None = None
    # Clients send a reply back with all that they added to it.
    annotations: list[Any] = []
    parsed: Any = None
    provider_specific_fields: Any = None

    @model_validator(mode="after")
    def _fits_its_role(self) -> "Message":
        if self.role != "assistant" and (self.content is None or self.tool_calls):
            raise ValueError(f"a {self.role} message needs content, and takes no tool_calls")
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise ValueError("a tool message needs a tool_call_id, and no other takes one")
        return self

    def for_template(self) -> Json:
        optional = {
            "name": self.name,
            "reasoning_content": self.reasoning_content,
            "tool_call_id": self.tool_call_id,
            "tool_calls": [
                past_call(call.id, call.function.name, call.function.arguments)
                for call in self.tool_calls
            ]
            or None,
        }
        given = {name: value for name, value in optional.items() if value is not None}
        return {"role": self.role, "content": self.content or self.refusal or "", **given}


class Tool(Fields):
    type: Literal["function"]
    function: Function


class ChatRequest(Conversing):
    messages: list[Message] = Field(min_length=1, max_length=MOST_MESSAGES)
    max_completion_tokens: TokenCount | None = None
    max_tokens: TokenCount | None = None
    n: int = Field(1, ge=1, le=MOST_CHOICES)
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    tools: list[Tool] = Field([], fail_fast=True)
    response_format: ReplyFormat = ReplyFormat()
    reasoning_effort: Annotated[str | None, only("none")] = None
    modalities: Annotated[list[str], Field(fail_fast=True), only(["text"])] = ["text"]
    verbosity: Annotated[str, only("medium")] = "medium"

    def job(self) -> Job:
        if self.top_logprobs and not self.logprobs:
            raise BadFieldError("top_logprobs", "it needs logprobs to be true")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise BadFieldError("max_tokens", "it contradicts max_completion_tokens; leave it out")
        messages = [message.for_template() for message in self.messages]
        functions = [tool.function for tool in self.tools]
        return self.conversation(messages, functions, self.response_format, self.reasoning_effort)

    def sized(self, request: Request, context: int) -> Request:
        return replace(
            request,
            max_tokens=self.max_completion_tokens or self.max_tokens,
            n=self.n,
            logprobs=self.top_logprobs if self.logprobs else None,
        )

    def writer(self, reply: Reply) -> "ChatWriter":
        return ChatWriter(self, reply)


class ChatWriter(ChunkWriter):
    def __init__(self, wanted: ChatRequest, reply: Reply) -> None:
        kind = "chat.completion.chunk" if wanted.stream else "chat.completion"
        super().__init__(wanted, reply, "chatcmpl", kind)
        self._reply, self._with_logprobs = reply, wanted.logprobs
        self._readers: dict[int, Reader] = {}

    def whole(self, deltas: Sequence[Delta], spent: Spent) -> Json:
        choices = []
        for delta in deltas:
            said = self._read(delta)
            for call in said.get("tool_calls", ()):
                del call["index"]
            content = None if "tool_calls" in said else ""
            message = {"role": "assistant", "content": content, "refusal": None, **said}
            choices.append(self._choice(delta, "message", message))
        return self.completion(choices, spent)

    def events(self, delta: Delta) -> bytes:
        events = b""
        if delta.choice not in self._readers:
            # In a chunk of its own, or the client's stream() counts that chunk's logprobs twice.
            role = {"role": "assistant", "content": ""}
            events = self.chunk(self._choice(Delta(delta.request, delta.choice), "delta", role))
        said = self._read(delta)
        if said or delta.scores:
            events += self.chunk(self._choice(delta, "delta", said) | {"finish_reason": None})
        if delta.finish:
            end = Delta(delta.request, delta.choice, finish=delta.finish)
            events += self.chunk(self._choice(end, "delta", {}))
        return events

    def usage(self, spent: Spent) -> Json:
        thought = sum(reader.reasoning_tokens for reader in self._readers.values())
        return super().usage(spent) | {"completion_tokens_details": {"reasoning_tokens": thought}}

    def _read(self, delta: Delta) -> Json:
        if (reader := self._readers.get(delta.choice)) is None:
            reader = self._readers[delta.choice] = Reader(self._reply.prompts[0].layout)
        return _said(reader.read(delta))

    def _choice(self, delta: Delta, field: str, said: Json) -> Json:
        listed = self._with_logprobs and (delta.scores or field == "message")
        logprobs = (
            {"content": scored(self._reply.scores(delta)), "refusal": None} if listed else None
        )
        called = delta.finish == "stop" and self._readers[delta.choice].called
        finish = "tool_calls" if called else delta.finish
        return {"index": delta.choice, field: said, "logprobs": logprobs, "finish_reason": finish}


def _said(pieces: Sequence[Piece]) -> Json:
    """One read gives at most one piece of reasoning, of content, and of each call's arguments."""
    said: Json = {}
    for piece in pieces:
        if piece.kind == "content":
            said["content"] = piece.text
        elif piece.kind == "reasoning":
            said["reasoning_content"] = piece.text
        elif piece.kind == "call":
            function = {"name": piece.text, "arguments": ""}
            call = {"index": piece.call, "id": piece.id, "type": "function", "function": function}
            said.setdefault("tool_calls", []).append(call)
        else:
            calls = said.setdefault("tool_calls", [{"index": piece.call, "function": {}}])
            calls[-1]["function"]["arguments"] = piece.text
    return said
