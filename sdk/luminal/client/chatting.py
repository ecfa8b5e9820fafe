"""A plain chat, streamed. For tools, logprobs and the rest, use an OpenAI client."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from luminal.client.records import Record
from luminal.client.steps import ApiError, Call, Steps, UnreachableError, send


class ChatReply(Record):
    content: str
    reasoning: str
    finish_reason: str
    request_id: str
    """The id of its receipt."""


def chat(
    model: str,
    messages: str | Sequence[Mapping[str, Any]],
    *,
    on_content: Callable[[str], None] | None = None,
    on_reasoning: Callable[[str], None] | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    seed: int | None = None,
) -> Steps[ChatReply]:
    """The reply to a user's text, or to messages. The callbacks get its pieces as they come."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    listeners = {"reasoning_content": on_reasoning, "content": on_content}
    said = dict.fromkeys(listeners, "")
    last: dict[str, Any] = {}

    def take(line: str) -> None:
        if not line.startswith("data: {"):
            return
        event = json.loads(line.removeprefix("data: "))
        if error := event.get("error"):
            raise ApiError(error["message"], 200, error["code"])
        last.update(event["choices"][0])
        for field, listener in listeners.items():
            if text := last["delta"].get(field):
                said[field] += text
                if listener:
                    listener(text)

    sampling = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
    body = json.dumps({"model": model, "messages": list(messages), "stream": True, **sampling})
    headers = {"Content-Type": "application/json"}
    response = yield from send(
        Call("POST", "/v1/chat/completions", {}, headers, body.encode(), take)
    )
    if not last.get("finish_reason"):
        raise UnreachableError(f"The reply from {response.url} broke off. Try again.")
    return ChatReply(
        content=said["content"],
        reasoning=said["reasoning_content"],
        finish_reason=last["finish_reason"],
        request_id=response.headers["X-Request-Id"],
    )
