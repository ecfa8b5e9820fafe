"""What a grammar lets a model write, and what is read from that."""

import json
import random

import numpy as np
import pytest
from llguidance import LLMatcher, LLTokenizer

from luminal_executors.generation import Delta
from luminal_gateway.chat.reader import Reader
from luminal_gateway.prompts.jobs import Layout
from luminal_infra.errors import BadRequestError
from tests.gateway import chats
from tests.gateway.chats import TEMPLATES, prompt, schema_format, tool

TOOLS = [tool("f", strict=True, a={"type": "integer"}), tool("g", b={"enum": ["}", '\\"{']})]
F, G = ("f", '{"a": 1}'), ("g", '{"b": "\\\\\\"{"}')
WRITTEN = {
    "hermes": '<tool_call>\n{"name": "f", "arguments": %s}\n</tool_call>\n'
    '<tool_call>\n{"name": "g", "arguments": %s}\n</tool_call>',
    "mistral": '[TOOL_CALLS] [{"name": "f", "arguments": %s}, {"name": "g", "arguments": %s}]',
    "nemo": '[TOOL_CALLS][{"name": "f", "arguments": %s, "id": "abcDEF123"}, '
    '{"name": "g", "arguments": %s}]',
    "devstral": "[TOOL_CALLS]f[ARGS]%s[TOOL_CALLS]g[ARGS]%s",
}
WRITTEN = {family: text % (F[1], G[1]) for family, text in WRITTEN.items()}
WRITTEN["llama"] = '{"name": "f", "parameters": {"a": 1}}'
PERSON = schema_format({"properties": {"name": {"enum": ["f", "Al"]}}, "type": "object"})
TOKENIZERS = {"tags": chats.byte_level(), "letters": chats.byte_level({})}
INDEXED = {name: LLTokenizer(t.to_str(), eos_token=chats.END) for name, t in TOKENIZERS.items()}


def allows(family, text, spelling="tags", **fields):
    tokenizer = TOKENIZERS[spelling]
    matcher = LLMatcher(
        INDEXED[spelling], prompt(TEMPLATES[family], tokenizer, **fields).grammar, log_level=0
    )
    assert not matcher.is_error(), matcher.get_error()
    for token in [*tokenizer.encode(text).ids, chats.END]:
        if not matcher.compute_logit_bias()[token]:
            return False
        matcher.consume_token(token)
    return True


def read(layout, text, size):
    """The reasoning, the content and the calls, when `size` characters come at a time."""
    reader, said, calls = Reader(layout), {"reasoning": "", "content": ""}, []
    deltas = [Delta(0, 0, text=text[at : at + size]) for at in range(0, len(text), size)]
    for piece in (p for d in [*deltas, Delta(0, 0, finish="stop")] for p in reader.read(d)):
        if piece.kind == "call":
            calls.append((piece.text, ""))
        elif piece.kind == "arguments":
            calls[piece.call] = (calls[piece.call][0], calls[piece.call][1] + piece.text)
        else:
            said[piece.kind] += piece.text
    assert reader.called == bool(calls)
    return said["reasoning"], said["content"], calls


@pytest.mark.parametrize("spelling", TOKENIZERS)
@pytest.mark.parametrize("family", WRITTEN)
def test_calls_as_a_family_writes_them_are_allowed_and_read(family, spelling):
    text, calls = (
        f"Let me <see> [that] {{now}}.\n{WRITTEN[family]}",
        [F] if family == "llama" else [F, G],
    )
    assert allows(family, text, spelling, tools=TOOLS)
    assert allows(family, WRITTEN[family], spelling, tools=TOOLS, tool_choice="required")
    layout = prompt(TEMPLATES[family], TOKENIZERS[spelling], tools=TOOLS).layout
    for size in (1, 2, 7, 1000):
        assert read(layout, text, size) == ("", "Let me <see> [that] {now}.", calls)


@pytest.mark.parametrize("family", WRITTEN)
def test_a_grammar_holds_a_model_to_the_choice_and_to_strict_parameters(family):
    text, only_g = WRITTEN[family], {"type": "function", "function": {"name": "g"}}
    assert allows(family, 'Just {"name": "Al"}.', tools=TOOLS)
    assert not allows(family, "Just words.", tools=TOOLS, tool_choice="required")
    assert not allows(family, text, tools=TOOLS, tool_choice=only_g)
    assert not allows(family, text.replace('"a": 1', '"a": "1"'), tools=TOOLS)
    assert allows(family, text.replace('"b"', '"c"'), tools=TOOLS)
    assert allows(family, text, tools=TOOLS, parallel_tool_calls=False) == (family == "llama")


@pytest.mark.parametrize("family", WRITTEN)
def test_with_a_schema_and_tools_a_reply_is_either(family):
    fields = {"tools": TOOLS, "response_format": PERSON}
    for text in (WRITTEN[family], '{"name": "Al"}', '{"name": "f"}', '{"name":"f"}'):
        assert allows(family, text, **fields), text
    assert not allows(family, "Words.", **fields)


def test_llama_may_put_its_python_tag_before_a_call():
    for choice in ("auto", "required"):
        assert allows("llama", "<|python_tag|>" + WRITTEN["llama"], tools=TOOLS, tool_choice=choice)


@pytest.mark.parametrize("family", [*WRITTEN, "qwen3"])
def test_whatever_a_model_writes_under_a_required_call_is_a_valid_call(family):
    rng, indexed = random.Random(0), INDEXED["tags"]
    found = prompt(TEMPLATES[family], tools=TOOLS, tool_choice="required")
    for _ in range(10):
        matcher, ids = LLMatcher(indexed, found.grammar), []
        while chats.END not in ids:
            allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8))
            matcher.consume_token(token := int(rng.choice(allowed)))
            ids.append(token)
        text = indexed.decode_str(ids[:-1]).removeprefix("<|python_tag|>")  # It has no text.
        _, content, calls = read(found.layout, text, 3)
        assert calls and not content
        for name, arguments in calls:
            ((key, value),) = json.loads(arguments).items()
            assert (name, key, type(value)) in (("f", "a", int), ("g", "b", str))


@pytest.mark.parametrize("spelling", TOKENIZERS)
def test_a_model_may_think_before_it_keeps_to_a_schema(spelling):
    thought, answer = "<think>\nHm, {.\n</think>\n\n", '{"name": "Al"}'
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    assert allows("qwen3", thought + answer, spelling, response_format=PERSON)
    assert allows("qwen3", answer, spelling, response_format=PERSON)
    assert allows("qwen3", thought + WRITTEN["hermes"], spelling, tools=TOOLS)
    assert allows("qwen3", thought + "Words.", spelling, tools=TOOLS)
    assert allows("r1", thought[8:] + answer, spelling, response_format=PERSON)
    assert not allows("qwen3", thought + "Words.", spelling, response_format=PERSON)
    assert not allows("qwen3", thought + answer, spelling, response_format=PERSON, **off)
    assert not allows(
        "qwen3", thought + answer, spelling, response_format=PERSON, reasoning_effort="none"
    )


@pytest.mark.parametrize(
    ("layout", "text", "reasoning", "content"),
    [
        (Layout(), " <think>a</think> \n", "", " <think>a</think> \n"),
        (Layout(padded=True), "  a b", "", " a b"),
        (Layout(thinking="maybe"), "<think>\n a < b\n\nc\n</think>\n\nd e ", "a < b\n\nc", "d e "),
        (Layout(thinking="maybe"), "<think>\nCut </thi", "Cut </thi", ""),
        (Layout(thinking="maybe"), "<thin", "", "<thin"),
        (Layout(thinking="maybe"), "No <think>", "", "No <think>"),
        (Layout(thinking="begun"), "a</think>b</think>", "a", "b</think>"),
    ],
)
def test_thoughts_are_told_from_content_however_the_text_is_cut(layout, text, reasoning, content):
    for size in (1, 2, 3, 1000):
        assert read(layout, text, size) == (reasoning, content, [])


def test_the_tokens_of_a_thought_are_counted_with_its_tags():
    reader = Reader(prompt(TEMPLATES["qwen3"]).layout)
    text = "<think>abc</think>de"
    reader.read(Delta(0, 0, TOKENIZERS["tags"].encode(text).ids, text))
    assert reader.reasoning_tokens == 5


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, "Invalid type: text"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}, "uniqueItems"),
        ({"type": "integer", "minimum": 3, "maximum": 1}, "Unsatisfiable"),
        ({"$ref": "#/$defs/Missing"}, "Missing"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_with_its_cause(schema, cause):
    with pytest.raises(BadRequestError, match=cause):
        prompt(TEMPLATES["hermes"], response_format=schema_format(schema))


@pytest.mark.parametrize("text", ["a</s>", "[ARGS]"])
def test_a_schema_may_spell_a_special_token(text):
    fields = {"response_format": schema_format({"const": text})}
    matcher = LLMatcher(INDEXED["tags"], prompt(TEMPLATES["hermes"], **fields).grammar, log_level=0)
    for token in map(TOKENIZERS["tags"].token_to_id, json.dumps(text)):
        assert matcher.compute_logit_bias()[token]
        matcher.consume_token(token)
    assert matcher.is_accepting()


def test_an_integer_cannot_run_on_for_ever():
    fields = {"response_format": schema_format({"items": {"type": "integer"}, "type": "array"})}
    assert allows("hermes", f"[{9 * 10**18}, {-9 * 10**18}, 0, 1700000000123456789]", **fields)
    assert not allows("hermes", f"[{10**19}]", **fields)


def test_a_schema_may_have_thousands_of_integers():
    schema = {"properties": {f"p{i}": {"type": "integer"} for i in range(2000)}}
    assert prompt(TEMPLATES["hermes"], response_format=schema_format(schema)).grammar
