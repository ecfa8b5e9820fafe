"""A tiny random model with a template like Qwen's, through the `openai` client."""

import json

import openai
import pytest
from tokenizers import processors

from luminal.client import ApiError
from tests.gateway import chats
from tests.platforms import eventually
from tests.sdk.models.chat import save_decoder

HI = [{"role": "user", "content": "Hi"}]
TOOLS = [chats.tool("f", strict=True, a={"const": 1})]
FORCED = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
NO_THOUGHT = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}
TOKENIZER = chats.byte_level()
TOKENIZER.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
SECOND_END = TOKENIZER.token_to_id("~")


@pytest.fixture(scope="module", autouse=True)
def tiny(operator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    sizes = {"vocab_size": TOKENIZER.get_vocab_size(), "max_position_embeddings": 8192}
    save_decoder(folder, num_hidden_layers=1, eos_token_id=[chats.END, SECOND_END], **sizes)
    chats.reference(chats.TEMPLATES["qwen3"], TOKENIZER).save_pretrained(folder)
    operator.deploy(folder, "tools", budget=0)


def test_a_streamed_call_can_be_sent_back_with_its_result(api):
    with api.chat.completions.stream(model="tools", messages=HI, **FORCED, **NO_THOUGHT) as stream:
        (choice,) = stream.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert (choice.message.role, choice.finish_reason) == ("assistant", "tool_calls")
    assert (call.function.name, call.function.parsed_arguments) == ("f", {"a": 1})
    assert call.id.count("call_") == 1

    result = {"role": "tool", "tool_call_id": call.id, "content": "2"}
    parsed = {"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
    expected = chats.reference(chats.TEMPLATES["qwen3"], TOKENIZER).apply_chat_template(
        [*HI, {"role": "assistant", "tool_calls": [parsed]}, result], TOOLS, return_dict=False
    )
    for sent in (choice.message, choice.message.model_dump() | {"content": None}):
        reply = api.chat.completions.create(
            model="tools", messages=[*HI, sent, result], tools=TOOLS, max_tokens=1
        )
        assert reply.usage.prompt_tokens == len(expected)


def test_a_call_that_a_model_begins_by_itself_is_well_formed(api):
    eager = {str(TOKENIZER.token_to_id("<tool_call>")): 100}
    (choice,) = api.chat.completions.create(
        model="tools", messages=HI, tools=TOOLS, logit_bias=eager, parallel_tool_calls=False
    ).choices
    (call,) = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")
    assert (call.function.name, json.loads(call.function.arguments)) == ("f", {"a": 1})


def test_a_response_calls_a_function_and_takes_its_output(api):
    fields = {"model": "tools", "tools": [{"type": "function", **TOOLS[0]["function"]}]}
    named = {"tool_choice": {"type": "function", "name": "f"}, "reasoning": {"effort": "none"}}
    with api.responses.stream(input=HI, **fields, **named) as stream:
        (call,) = stream.get_final_response().output
    assert (call.type, call.name, call.parsed_arguments) == ("function_call", "f", {"a": 1})
    output = {"type": "function_call_output", "call_id": call.call_id, "output": "2"}
    before, after = (
        api.responses.create(input=items, max_output_tokens=1, **fields).usage.input_tokens
        for items in (HI, [*HI, call, output])
    )
    assert after > before + len('{"name": "f", "arguments": {"a": 1}}')


@pytest.mark.filterwarnings("ignore:deprecated$")
def test_a_prompt_has_one_first_token_whoever_adds_it(api):
    chat = api.chat.completions.create(model="tools", messages=HI, max_tokens=1)
    assert chat.usage.prompt_tokens == 1 + len("user:Hi") + 1 + len("assistant:")
    (plain,) = api.completions.create(
        model="tools", prompt="Hi", max_tokens=0, echo=True, logprobs=0
    ).choices
    assert (plain.text, plain.logprobs.tokens) == ("Hi", ["<s>", "H", "i"])
    assert plain.logprobs.text_offset == [0, 0, 1]


def test_the_second_end_token_ends_a_reply_unless_that_is_turned_off(api):
    fields = {
        "model": "tools",
        "messages": HI,
        "logit_bias": {str(SECOND_END): 100},
        "max_tokens": 3,
    }
    ended = api.chat.completions.create(**fields)
    assert (ended.choices[0].finish_reason, ended.usage.completion_tokens) == ("stop", 1)
    endless = api.chat.completions.create(**fields, extra_body={"ignore_eos": True})
    assert endless.choices[0].message.content == "~~~"


def test_a_schema_that_nothing_fits_is_refused(api, client):
    circular = chats.schema_format({"$ref": "#"})
    with pytest.raises(openai.BadRequestError, match="no token fits") as refusal:
        api.chat.completions.create(
            model="tools", messages=HI, response_format=circular, **NO_THOUGHT
        )
    assert (refusal.value.code, client.usage().charge_nanousd) == ("invalid_json_schema", 0)


def test_each_attempt_that_its_own_schema_ends_is_charged_and_found_by_its_header(api, client):
    dead_end = {
        "type": "object",
        "properties": {"a": {"$ref": "#/properties/a"}},
        "required": ["a"],
    }
    fields = {"model": "tools", "messages": HI, "response_format": chats.schema_format(dead_end)}
    fields |= NO_THOUGHT | {"extra_headers": {"Idempotency-Key": "k"}}
    found = []
    for _ in range(2):
        chunks = api.chat.completions.create(**fields, stream=True)
        with pytest.raises(openai.APIError, match="cannot be kept within its format"):
            list(chunks)
        found.append(client.receipt(chunks.response.headers["X-Request-Id"]))
    with pytest.raises(openai.BadRequestError) as failure:
        api.chat.completions.create(**fields)
    found.append(client.receipt(failure.value.request_id))
    assert failure.value.code == "generation_failed" and found == client.requests()[::-1]
    assert all(r.status == "failed" and r.output_tokens and r.charge_nanousd for r in found)


def test_a_template_that_is_not_jinja_fails_the_deploy(stranger, tmp_path):
    save_decoder(tmp_path, num_hidden_layers=1)
    (tmp_path / "chat_template.jinja").write_text("Hi\n{% if %}")
    with pytest.raises(ApiError, match="not valid Jinja, at line 2"):
        stranger.deploy(tmp_path, "broken", budget=0)
    assert not stranger.models()


def test_a_failure_in_mid_stream_is_raised_by_the_client_and_is_free(api, client, platform):
    (executor,) = (p for p in platform.processes() if "ServeReplica" in " ".join(p.cmdline()))
    chunks = api.chat.completions.create(
        model="tools", messages=HI, n=16, stream=True, extra_body={"ignore_eos": True}
    )
    next(chunks)
    executor.kill()
    with pytest.raises(openai.APIError, match="executor") as failure:
        list(chunks)
    assert failure.value.body["type"] == "server_error"
    receipt = client.receipt(chunks.response.headers["X-Request-Id"])
    assert (receipt.status, receipt.charge_nanousd) == ("failed", 0)
    eventually(lambda: client.status().ready)
