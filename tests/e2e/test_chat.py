"""SmolLM2 through the `openai` client. The values to expect come from transformers."""

import asyncio
import json
import shutil

import openai
import pydantic
import pytest
from huggingface_hub import snapshot_download

import luminal as lm
from tests.gateway.chats import schema_format, tool
from tests.platforms import SMOL, eventually

G = [{"role": "user", "content": "What is gravity?"}]
F = [{"role": "user", "content": "What is the capital of France?"}]
GRAVITY = "Gravity is a fundamental force of nature that attracts objects with"
PARIS = "The capital of France is Paris."

pytestmark = [
    pytest.mark.usefixtures("smol"),
    pytest.mark.filterwarnings("ignore:deprecated$"),  # As the client calls /v1/completions.
]


class A(pydantic.BaseModel):
    n: int


class B(pydantic.BaseModel):
    a: A | None


@pytest.fixture
def chat(api):
    def chat(messages, **fields):
        given = {"model": "chat", "temperature": 0, "messages": messages} | fields
        return api.chat.completions.create(**given)

    return chat


def outcome(reply):
    (choice,), usage = reply.choices, reply.usage
    return (
        choice.message.content,
        choice.finish_reason,
        usage.prompt_tokens,
        usage.completion_tokens,
    )


def pieces(chunks):
    return [c.choices[0].delta.content for c in chunks if c.choices and c.choices[0].delta.content]


@pytest.mark.parametrize("limit", ["max_completion_tokens", "max_tokens"])
def test_a_reply_ends_at_its_limit(chat, limit):
    assert outcome(chat(G, **{limit: 12})) == (GRAVITY, "length", 34, 12)


def test_a_reply_ends_by_itself_and_has_a_receipt(api, client):
    raw = api.chat.completions.with_raw_response.create(model="chat", messages=F, temperature=0)
    assert outcome(raw.parse()) == (PARIS, "stop", 37, 8)
    openai.types.chat.ChatCompletion.model_validate(raw.http_response.json())
    receipt = client.receipt(raw.headers["X-Request-Id"])
    assert (receipt.status, receipt.input_tokens, receipt.output_tokens) == ("ok", 37, 8)
    assert f"exec;dur={receipt.execution_ns / 1e6:.6f}" in raw.headers["Server-Timing"]


def test_content_in_parts_and_null_fields_change_nothing(chat):
    parts = [{"role": "user", "content": [{"type": "text", "text": F[0]["content"]}]}]
    nulls = dict.fromkeys(["stop", "temperature", "max_tokens", "n", "seed", "tools"])
    assert outcome(chat(parts, **nulls, extra_body={"top_k": 1})) == (PARIS, "stop", 37, 8)


def test_a_developer_is_the_system(chat):
    messages = [{"role": "developer", "content": "Be brief."}, *F]
    assert chat(messages, max_tokens=1).usage.prompt_tokens == 24


def test_a_stop_string_that_spans_tokens_never_shows(chat):
    assert outcome(chat(F, stop="nce is P"))[:2] == ("The capital of Fra", "stop")
    chunks = list(chat(F, stop=["nce is P"], stream=True))
    assert "".join(pieces(chunks)) == "The capital of Fra"
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_a_character_that_spans_tokens_is_streamed_whole(api):
    chunks = api.completions.create(
        model="chat",
        prompt=[10813, 116, 243] * 4,
        max_tokens=3,
        temperature=0,
        logprobs=0,
        stream=True,
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert [choice.text for choice in choices if choice.text] == ["🦙"]
    assert [t for c in choices for t in c.logprobs.tokens] == [r"\xf0\x9f", r"\xa6", r"\x99"]


def test_a_stream_ends_with_its_usage_and_its_receipt_is_there(api, chat, client):
    chat(F, max_tokens=1)
    with api.chat.completions.with_streaming_response.create(
        model="chat", messages=F, temperature=0, stream=True, stream_options={"include_usage": True}
    ) as response:
        *lines, done = (line.removeprefix("data: ") for line in response.iter_lines() if line)
    *chunks, last = map(json.loads, lines)
    assert done == "[DONE]" and last["choices"] == [] and all(c["usage"] is None for c in chunks)
    assert "".join(c["choices"][0]["delta"].get("content", "") for c in chunks) == PARIS
    assert (last["usage"]["total_tokens"], last["usage"]["prompt_tokens_details"]) == (
        45,
        {"cached_tokens": 32},
    )
    assert client.receipt(response.headers["X-Request-Id"]).output_tokens == 8
    assert "Server-Timing" not in response.headers


def test_choices_share_a_prompt(chat):
    reply = chat(G, n=2, max_tokens=12)
    assert [(c.index, c.message.content) for c in reply.choices] == [(0, GRAVITY), (1, GRAVITY)]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (34, 24)


def test_a_seed_repeats_choices_that_differ_from_each_other(chat):
    story = [{"role": "user", "content": "Invent a story."}]
    first, second = (
        [c.message.content for c in chat(story, seed=0, temperature=1, n=2, max_tokens=12).choices]
        for _ in range(2)
    )
    assert first == second and first[0] != first[1]


def test_logprobs_are_the_models_own(api, chat):
    fields = {"logprobs": True, "top_logprobs": 2}
    with api.chat.completions.stream(model="chat", messages=F, temperature=0, **fields) as stream:
        streamed = stream.get_final_completion()
    for reply in (chat(F, **fields), streamed):
        tokens = reply.choices[0].logprobs.content
        assert "".join(token.token for token in tokens) == PARIS
        assert tokens[0].bytes == list(b"The")
        top = {other.token: other.logprob for other in tokens[0].top_logprobs}
        assert top == pytest.approx({"The": -0.185, "Paris": -3.183}, abs=1e-3)


def test_a_prompt_can_be_scored(api):
    prompt = "The capital of France is"
    reply = api.completions.create(model="chat", prompt=prompt, echo=True, logprobs=1, max_tokens=0)
    (choice,) = reply.choices
    first, *others = choice.logprobs.token_logprobs
    assert (choice.text, first, choice.logprobs.text_offset) == (prompt, None, [0, 3, 11, 14, 21])
    assert others == pytest.approx([-10.723, -1.052, -1.976, -1.267], abs=1e-3)


def test_prompts_may_be_texts_or_ids_and_several(api):
    def texts(prompt, **fields):
        reply = api.completions.create(
            model="chat", prompt=prompt, max_tokens=1, temperature=0, **fields
        )
        assert [choice.index for choice in reply.choices] == list(range(len(reply.choices)))
        return [choice.text for choice in reply.choices]

    ids = [504, 3575, 282, 4649, 314]
    assert (
        texts(["The capital of France is", "The capital of"], n=2) == [" Paris"] * 2 + [" the"] * 2
    )
    assert texts(ids, echo=True) == texts([ids], echo=True) == ["The capital of France is Paris"]


def test_a_parsed_reply_fits_its_schema(api):
    fields = {"model": "chat", "messages": F, "temperature": 0, "response_format": B}
    message = api.chat.completions.parse(**fields, max_tokens=40).choices[0].message
    assert message.parsed == B.model_validate_json(message.content, strict=True)
    with pytest.raises(openai.LengthFinishReasonError):
        api.chat.completions.parse(**fields, max_tokens=2)


def test_json_mode_gives_an_object(chat):
    closing = {"logit_bias": {"109": 100}, "max_tokens": 20}  # The token is "}".
    reply = chat(F, response_format={"type": "json_object"}, **closing)
    assert isinstance(json.loads(reply.choices[0].message.content), dict)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        (
            {"messages": [{"role": "user", "content": "a " * 8192}]},
            "context_length_exceeded",
            "8192",
        ),
        ({"max_tokens": 8192}, "context_length_exceeded", "8192"),
        ({"tools": [tool("f")]}, "invalid_request", "ignores tools"),
        ({"response_format": schema_format({"type": "x"})}, "invalid_json_schema", "Invalid type"),
        ({"logit_bias": {"49152": 1}}, "invalid_request", "49152"),
        ({"web_search_options": {}}, "invalid_request", "web_search_options"),
        ({"model": "lookup"}, "invalid_request", "/v2/models/lookup/infer"),
    ],
)
def test_a_refusal_comes_before_any_stream_and_is_free(
    chat, client, lookup, fields, code, cause, stream
):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(**{"messages": F} | fields, stream=stream)
    assert refusal.value.code == code and cause in refusal.value.message.replace(",", "")
    assert client.usage().charge_nanousd == 0


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_stops_generation_and_the_charge(api, client, platform, stream):
    endless = {
        "model": "chat",
        "messages": G,
        "max_tokens": 8000,
        "extra_body": {"ignore_eos": True},
    }
    if stream:
        with api.chat.completions.create(**endless, stream=True) as chunks:
            next(chunks)
    else:
        with pytest.raises(openai.APITimeoutError):
            api.chat.completions.create(**endless, timeout=1)
    (receipt,) = eventually(client.requests)
    assert receipt.status == "cancelled" and receipt.output_tokens < 8000
    with platform.http() as operator:
        assert 'luminal_streams{device="cpu"} 0.0' in operator.get("/metrics").text


def test_a_repeat_is_the_same_reply_and_is_charged_once(chat, client):
    once = {"temperature": 2, "max_tokens": 6, "extra_headers": {"Idempotency-Key": "k"}}
    first, second = (chat(G, **once, stream=True) for _ in range(2))
    assert "".join(pieces(first)) == "".join(pieces(second))
    ids = {stream.response.headers["X-Request-Id"] for stream in (first, second)}
    assert [receipt.id for receipt in client.requests()] == list(ids)


def test_a_response_is_the_chats_reply(api):
    fields = {"model": "chat", "input": F[0]["content"], "temperature": 0}
    raw = api.responses.with_raw_response.create(**fields, top_logprobs=1)
    whole = openai.types.responses.Response.model_validate(raw.http_response.json())
    assert whole.output[0].content[0].logprobs[0].logprob == pytest.approx(-0.185, abs=1e-3)
    with api.responses.stream(**fields) as stream:
        kinds = [event.type.removeprefix("response.") for event in stream]
        streamed = stream.get_final_response()
    assert list(dict.fromkeys(kinds)) == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    for reply in (whole, streamed):
        assert (reply.output_text, reply.status) == (PARIS, "completed")
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (37, 8)


def test_a_response_takes_instructions_and_a_schema_and_may_be_cut_short(api):
    cut = api.responses.create(model="chat", instructions="Be brief.", input=F, max_output_tokens=1)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert cut.usage.input_tokens == 24
    parsed = api.responses.parse(
        model="chat", input=F, temperature=0, text_format=B, max_output_tokens=40
    )
    assert isinstance(parsed.output_parsed, B)


def test_the_terminal_chat_remembers_its_turns_and_shows_each_charge(platform):
    lines = f"{F[0]['content']}\n\nAnd of Italy?"
    done = platform.shell(
        'echo "$LINES" | luminal chat chat --temperature 0 --max-tokens 8', LINES=lines
    )
    first, second = done.stdout.splitlines()
    assert first == PARIS and "Rome" in second
    assert done.stderr.startswith("[37 tokens in") and done.stderr.count("; $0.0") == 2


def test_the_awaited_client_streams_a_chat(platform, key):
    async def chat(heard):
        async with platform.client(key, lm.AsyncClient) as client:
            return await client.chat("chat", F, temperature=0, on_content=heard.append)

    assert asyncio.run(chat(heard := [])).content == "".join(heard) == PARIS


@pytest.mark.long
def test_any_listed_end_token_ends_a_reply(operator, chat, tmp_path):
    files = snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"])
    folder = shutil.copytree(files, tmp_path / "smol")
    (folder / "generation_config.json").write_text('{"eos_token_id": [2, 314]}')
    operator.deploy(folder, "two-ends", budget=0)
    assert outcome(chat(F, model="two-ends")) == ("The capital of France", "stop", 37, 5)
