"""The reply of /v1/responses: a list of items, and the events that build it."""

import time
from collections.abc import Sequence
from itertools import count
from typing import Any

from luminal_billing.shares import Spent
from luminal_executors.generation import Delta
from luminal_gateway.chat.reader import Piece, Reader
from luminal_gateway.chat.shapes import Json, Reply, Writer, data_line, scored
from luminal_gateway.errors import described

_EVENTS = {
    "message": "output_text",
    "reasoning": "reasoning_text",
    "function_call": "function_call_arguments",
}
"""By an item's type, the name of the events that fill it."""


class ResponseWriter(Writer):
    """A whole reply is built as a streamed one is, and its events are dropped."""

    def __init__(self, reply: Reply, echoed: Json) -> None:
        self._reply = reply
        self._reader = Reader(reply.prompts[0].layout)
        self._output: list[Json] = []
        self._response: Json = {
            "id": f"resp_{reply.id}",
            "object": "response",
            "created_at": reply.created,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._output,
            "usage": None,
            **echoed,
        }
        self._numbers = count()
        self._events: list[bytes] = []
        self._status = "completed"
        self._texts: list[str] = []
        self._logprobs: list[Json] = []
        self._unsent_logprobs: list[Json] = []
        self._emit("created", response=self._response)
        self._emit("in_progress", response=self._response)

    def whole(self, deltas: Sequence[Delta], spent: Spent) -> Json:
        self.events(deltas[0])
        self.last_events(spent)
        return self._response

    def events(self, delta: Delta) -> bytes:
        self._unsent_logprobs += scored(self._reply.scores(delta))
        for piece in self._reader.read(delta):
            self._add(piece)
        if delta.finish == "length":
            self._status = "incomplete"
        return self._flush()

    def last_events(self, spent: Spent) -> bytes:
        if not self._output:
            self._open(Piece("content", ""))
        self._close(self._status)
        self._response["status"] = self._status
        if self._status == "incomplete":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}
        else:
            self._response["completed_at"] = int(time.time())
        self._response["usage"] = {
            "input_tokens": spent.prompt_tokens,
            "input_tokens_details": {"cached_tokens": spent.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": spent.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": self._reader.reasoning_tokens},
            "total_tokens": spent.prompt_tokens + spent.completion_tokens,
        }
        self._emit(self._status, response=self._response)
        return self._flush()

    def failure(self, error: Exception) -> bytes:
        """The client raises on a field named `error`, while the event's type has flat fields."""
        fault = described(error)
        self._event("error", {**fault, "type": "error", "error": fault})
        self._response["status"] = "failed"
        code = "server_error" if fault["type"] == "server_error" else "invalid_prompt"
        self._response["error"] = {"code": code, "message": fault["message"]}
        self._emit("failed", response=self._response)
        return self._flush()

    def _add(self, piece: Piece) -> None:
        kind = {"content": "message", "reasoning": "reasoning"}.get(piece.kind, "function_call")
        if piece.kind == "call" or not self._output or self._output[-1]["type"] != kind:
            self._close("completed")
            self._open(piece)
        if piece.kind == "call":
            return
        self._texts.append(piece.text)
        fields: Json = {"delta": piece.text}
        if kind == "message":
            fields["logprobs"], self._unsent_logprobs = self._unsent_logprobs, []
            self._logprobs += fields["logprobs"]
        self._emit(f"{_EVENTS[kind]}.delta", **self._place(), **fields)

    def _open(self, piece: Piece) -> None:
        item: Json
        part: Json | None
        if piece.kind == "call":
            prefix, part = "fc", None
            item = {
                "type": "function_call",
                "call_id": piece.id,
                "name": piece.text,
                "arguments": "",
            }
        elif piece.kind == "reasoning":
            prefix, part = "rs", {"type": "reasoning_text", "text": ""}
            item = {"type": "reasoning", "summary": [], "content": []}
        else:
            prefix, part = (
                "msg",
                {"type": "output_text", "text": "", "annotations": [], "logprobs": []},
            )
            item = {"type": "message", "role": "assistant", "content": []}
        index = len(self._output)
        item |= {"id": f"{prefix}_{self._reply.id}{index:02}", "status": "in_progress"}
        self._output.append(item)
        self._emit("output_item.added", output_index=index, item=item)
        if part:
            item["content"].append(part)
            self._emit("content_part.added", **self._place(), part=part)

    def _close(self, status: str) -> None:
        if not self._output:
            return
        item, text = self._output[-1], "".join(self._texts)
        done = f"{_EVENTS[item['type']]}.done"
        if item["type"] == "function_call":
            item["arguments"] = text
            self._emit(done, **self._place(), name=item["name"], arguments=text)
        else:
            filled: Json = {"text": text}
            if item["type"] == "message":
                filled["logprobs"] = self._logprobs + self._unsent_logprobs
                self._unsent_logprobs = []
            item["content"][0] |= filled
            self._emit(done, **self._place(), **filled)
            self._emit("content_part.done", **self._place(), part=item["content"][0])
        item["status"], self._texts, self._logprobs = status, [], []
        self._emit("output_item.done", output_index=len(self._output) - 1, item=item)

    def _place(self) -> Json:
        item = self._output[-1]
        place = {"item_id": item["id"], "output_index": len(self._output) - 1}
        return place | {"content_index": 0} if "content" in item else place

    def _emit(self, name: str, /, **fields: Any) -> None:
        self._event(f"response.{name}", fields)

    def _event(self, kind: str, fields: Json) -> None:
        data = data_line({"type": kind, "sequence_number": next(self._numbers), **fields})
        self._events.append(b"event: %b\n%b" % (kind.encode(), data))

    def _flush(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)
