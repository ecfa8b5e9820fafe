"""Requests as clients send them, and streams as the `openai` package reads them."""

import json

import pytest
from openai import omit
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from luminal_billing.shares import Spent
from luminal_executors.generation import Delta, Request
from luminal_gateway.chat.completions import CompletionRequest
from luminal_gateway.chat.responses import ResponseRequest
from luminal_gateway.chat.shapes import Reply
from luminal_gateway.errors import BadFieldError
from luminal_infra.errors import UnavailableError
from tests.gateway.chats import TEMPLATES, asked, prompt, tool

CALL = '<tool_call>\n{"name": "f", "arguments": {"a": %d}}\n</tool_call>'
TEXT = f"<think>\nHm.\n</think>\n\nOne\u2028moment.\n{CALL % 1}\n{CALL % 2}"
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
BAD_CALL = {"id": "1", "function": {"name": "f", "arguments": "{"}}


def writer_of(wanted):
    found = prompt(TEMPLATES["qwen3"], tools=[tool("f")])
    return wanted.writer(Reply("1", 0, [found], [Request(found.ids)], "0123456789abcdef" * 4))


def streamed(writer, text, size, finish="stop"):
    deltas = [Delta(0, 0, text=text[at : at + size]) for at in range(0, len(text), size)]
    events = map(writer.events, [*deltas, Delta(0, 0, finish=finish)])
    return data_of(b"".join(events) + writer.last_events(Spent(3, 0, 4)))


def data_of(events):
    lines = events.decode().splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_a_streamed_chat_adds_up_to_the_whole_one(size):
    state = ChatCompletionStreamState()
    chunks = streamed(writer_of(asked(stream=True)), TEXT, size)
    for chunk in chunks:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    whole = writer_of(asked()).whole([Delta(0, 0, text=TEXT, finish="stop")], Spent())
    for completion in (state.get_final_completion(), ChatCompletion.model_validate(whole)):
        ((message, finish),) = ((c.message, c.finish_reason) for c in completion.choices)
        assert (message.role, message.reasoning_content) == ("assistant", "Hm.")
        assert (message.content, finish) == ("One\u2028moment.", "tool_calls")
        calls = [(c.function.name, c.function.arguments, len(c.id)) for c in message.tool_calls]
        assert calls == [("f", '{"a": 1}', 29), ("f", '{"a": 2}', 29)]
    pieces = [call for c in chunks for call in c["choices"][0]["delta"].get("tool_calls", ())]
    assert size > 1 or len(pieces) == 2 * (1 + len('{"a": 1}'))


def test_every_chunk_names_the_artifact_that_ran():
    chunks = streamed(writer_of(asked(stream=True)), "Hello", 2)
    assert {chunk["system_fingerprint"] for chunk in chunks} == {"fp_0123456789abcdef"}


def test_a_call_that_is_cut_short_does_not_finish_as_one():
    for finish in ("length", "stop"):
        chunks = streamed(writer_of(asked(stream=True)), (CALL % 1)[:-16], 4, finish)
        assert chunks[-1]["choices"][0]["finish_reason"] == finish


@pytest.mark.parametrize("size", [1, 1000])
def test_a_streamed_response_has_openais_events(size):
    state = ResponseStreamState(input_tools=omit, text_format=omit)
    events = streamed(writer_of(asked(ResponseRequest, input="Hi")), TEXT, size)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    adapter = TypeAdapter(ResponseStreamEvent)
    *_, last = (e for event in events for e in state.handle_event(adapter.validate_python(event)))
    thought, message, *calls = last.response.output
    assert (thought.content[0].text, message.content[0].text) == ("Hm.", "One\u2028moment.")
    assert [(call.name, call.arguments) for call in calls] == [("f", '{"a": 1}'), ("f", '{"a": 2}')]

    items = [{"role": "user", "content": "Hi"}, *(i.to_dict() for i in last.response.output)]
    items.append({"type": "function_call_output", "call_id": calls[0].call_id, "output": "2"})
    _, turn, result = asked(ResponseRequest, input=items).job().messages
    assert (turn["reasoning_content"], turn["content"]) == ("Hm.", "One\u2028moment.")
    assert [call["function"]["arguments"] for call in turn["tool_calls"]] == [{"a": 1}, {"a": 2}]
    assert result == {"role": "tool", "content": "2", "tool_call_id": turn["tool_calls"][0]["id"]}


def test_a_response_that_fails_midway_says_so():
    writer = writer_of(asked(ResponseRequest, input="Hi"))
    writer.events(Delta(0, 0, text="One"))
    events = data_of(writer.failure(UnavailableError("Gone.")))
    error, failed = map(TypeAdapter(ResponseStreamEvent).validate_python, events)
    assert (error.type, error.message, error.error["message"]) == ("error", "Gone.", "Gone.")
    assert (failed.type, failed.response.status) == ("response.failed", "failed")


def test_the_defaults_that_clients_fill_in_change_nothing():
    filled = {
        "messages": [{"role": "user", "content": "Hi", "name": None, "tool_calls": []}],
        "stop": [],
        "tools": [],
        "tool_choice": "auto",
        "store": False,
        "user": "u",
        "metadata": {"a": "b"},
        "modalities": ["text"],
        "response_format": {"type": "text"},
        "service_tier": "auto",
        "functions": None,
    }
    assert asked(**filled).job() == asked().job()
    legacy = asked(CompletionRequest, prompt=["a"], best_of=1, logit_bias={}, suffix="")
    assert legacy.job().prompts == ["a"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prediction": {"type": "content", "content": "a"}}, "prediction"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"store": True}, "store"),
        ({"temperature": 2.5}, "temperature"),
        ({"n": 129}, "n"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 3, "max_completion_tokens": 5}, "max_tokens"),
        ({"stop": ""}, "stop.0"),
        ({"logit_bias": {"1": 101}}, "logit_bias.1"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user"}]}, "messages.0"),
        ({"messages": [{"role": "tool", "content": "2"}]}, "messages.0"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages.0.content"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [BAD_CALL]}]},
            "messages.0.tool_calls.0.function.arguments",
        ),
        ({"tools": [tool("f"), tool("f")]}, "tools"),
        ({"tools": [tool('f"')]}, "tools.0.function.name"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "function": {"name": "f"}}}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"kind": CompletionRequest, "prompt": "a", "suffix": "b"}, "suffix"),
        ({"kind": CompletionRequest, "prompt": "a", "best_of": 2}, "best_of"),
        ({"kind": CompletionRequest, "prompt": ["a", "b"], "n": 65}, "prompt"),
        (
            {"kind": ResponseRequest, "input": "a", "previous_response_id": "r"},
            "previous_response_id",
        ),
        ({"kind": ResponseRequest, "input": "a", "truncation": "auto"}, "truncation"),
        ({"kind": ResponseRequest, "input": [{"type": "item_reference"}]}, "input.0"),
        (
            {"kind": ResponseRequest, "input": "a", "tools": [{"type": "web_search"}]},
            "tools.0",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(fields, param):
    with pytest.raises(BadFieldError, match=param) as refusal:
        asked(**fields).job()
    assert refusal.value.param == param


def test_allowed_tools_narrow_the_calls_and_not_the_prompt():
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "g"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    job = asked(tools=[tool("f"), tool("g")], tool_choice=choice).job()
    assert (len(job.tools), [t.name for t in job.format.tools]) == (2, ["g"])
    assert job.format.must_call
