"""The request of /v1/responses. Nothing is stored, so each one brings its whole conversation."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from luminal_executors.generation import Request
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
from luminal_gateway.chat.response_writer import ResponseWriter
from luminal_gateway.chat.shapes import Json, Reply
from luminal_gateway.prompts.jobs import Job

_LOGPROBS = "message.output_text.logprobs"
_ECHOED = (
    "model",
    "instructions",
    "max_output_tokens",
    "metadata",
    "parallel_tool_calls",
    "store",
    "temperature",
    "tool_choice",
    "top_p",
    "truncation",
)
_STATELESS = only(fix="responses are not stored; send the whole conversation as input")


class _Item(Fields):
    id: str | None = None
    status: str | None = None


class MessageItem(_Item):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: Text
    phase: str | None = None


class ReasoningItem(_Item):
    type: Literal["reasoning"]
    summary: list[Any] = []
    content: Text = ""


class CallItem(_Item):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: Arguments
    parsed_arguments: Any = Field(None, description="The client's own copy.")


class ResultItem(_Item):
    type: Literal["function_call_output"]
    call_id: str
    output: Text


def _typed(given: Any) -> Any:
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if not isinstance(items, list):
        return items
    return [i | {"type": i.get("type") or "message"} if isinstance(i, dict) else i for i in items]


Item = Annotated[MessageItem | ReasoningItem | CallItem | ResultItem, Field(discriminator="type")]


class Tool(Function):
    type: Literal["function"]

    @model_validator(mode="before")
    @classmethod
    def _not_built_in(cls, given: Any) -> Any:
        if isinstance(given, dict) and (kind := given.get("type", "function")) != "function":
            raise ValueError(f"tools of the type {kind!r:.50} are not supported; offer functions")
        return given


class TextOptions(Fields):
    format: ReplyFormat = ReplyFormat()
    verbosity: Annotated[str, only("medium")] = "medium"


class Reasoning(Fields):
    effort: Annotated[str | None, only("none")] = None


class ResponseRequest(Conversing):
    input: Annotated[
        list[Item],
        Field(min_length=1, max_length=MOST_MESSAGES),
        BeforeValidator(_typed, str | list[Json]),
    ]
    instructions: str | None = None
    max_output_tokens: TokenCount | None = None
    top_logprobs: TopLogprobs | None = None
    include: list[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] = Field(
        [], fail_fast=True, description="Reasoning always comes back, in the clear."
    )
    tools: list[Tool] = Field([], fail_fast=True)
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    truncation: Annotated[str, only("disabled")] = "disabled"
    background: Annotated[bool, only(False)] = False
    previous_response_id: Annotated[str | None, _STATELESS] = None

    def job(self) -> Job:
        messages = self._messages()
        return self.conversation(messages, self.tools, self.text.format, self.reasoning.effort)

    def sized(self, request: Request, context: int) -> Request:
        scored = _LOGPROBS in self.include or self.top_logprobs
        logprobs = (self.top_logprobs or 0) if scored else None
        return replace(request, max_tokens=self.max_output_tokens, logprobs=logprobs)

    def writer(self, reply: Reply) -> ResponseWriter:
        echoed = {name: getattr(self, name) for name in _ECHOED}
        echoed["tools"] = [dict(tool) for tool in self.tools]
        wanted = self.text.format
        shape = {"schema" if n == "definition" else n: v for n, v in wanted if v is not None}
        return ResponseWriter(reply, echoed | {"text": {"format": shape}})

    def _messages(self) -> list[Json]:
        """An assistant's turn is several items, and one message to a template."""
        messages: list[Json] = []
        if self.instructions:
            messages.append({"role": "system", "content": self.instructions})
        for item in self.input:
            if isinstance(item, ResultItem):
                messages.append(
                    {"role": "tool", "content": item.output, "tool_call_id": item.call_id}
                )
            elif isinstance(item, ReasoningItem):
                messages.append(
                    {"role": "assistant", "content": "", "reasoning_content": item.content}
                )
            elif isinstance(item, CallItem):
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                call = past_call(item.call_id, item.name, item.arguments)
                messages[-1].setdefault("tool_calls", []).append(call)
            elif item.role == "assistant" and messages and _only_thought(messages[-1]):
                messages[-1]["content"] = item.content
            else:
                messages.append({"role": item.role, "content": item.content})
        return messages


def _only_thought(message: Json) -> bool:
    return "reasoning_content" in message and not (message["content"] or "tool_calls" in message)
