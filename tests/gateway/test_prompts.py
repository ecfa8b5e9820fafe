"""From messages to ids. What to expect comes from transformers."""

import asyncio
import re

import psutil
import pytest

from luminal_gateway.prompts.pool import Prompters
from luminal_infra.errors import BadRequestError
from tests.gateway import chats
from tests.gateway.chats import TEMPLATES, prompt, tool
from tests.platforms import eventually

HI = [{"role": "user", "content": "Hi"}]
HERMES = TEMPLATES["hermes"]
PLAIN = "{% for m in messages %}{{ bos_token }}{{ m.content }}{{ eos_token }}{% endfor %}"


def called(arguments, id="abcDEF123"):
    call = {"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}}
    return [
        *HI,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "2", "tool_call_id": id},
    ]


def text_of(found):
    return chats.byte_level().decode(found.ids, skip_special_tokens=False)


@pytest.mark.parametrize(
    "source",
    [
        *TEMPLATES.values(),
        "  {% if tools %}\n{{ tools | tojson(indent=2) }}\n  {% endif %}\n" + HERMES + "\n",
        "{% for m in messages %}{% if loop.index > 2 %}{% break %}{% endif %}{{ m }}{% endfor %}"
        "{{ documents is none }}{{ add_generation_prompt }}{{ strftime_now('%Y') }}" + HERMES,
        "{% set n = namespace(a=1) %}{% generation %}{% set n.a = 2 %}{% set b = 3 %}x"
        "{% endgeneration %}{{ n.a }}{{ b }}{{ dict(t=1) }}{{ dict.fromkeys('ab') }}" + HERMES,
    ],
    ids=[*TEMPLATES, "whitespace", "variables", "scopes"],
)
def test_a_template_renders_as_in_transformers(source):
    tools = [tool("f", a={"description": "<é> & '"})]
    expected = chats.reference(source, chats.byte_level()).apply_chat_template(
        called({"z": "<é>", "a": 1}), tools, add_generation_prompt=True, return_dict=False
    )
    assert prompt(source, messages=called('{"z":"<é>","a":1}'), tools=tools).ids == expected


def test_a_carriage_return_in_a_template_is_dropped():
    assert text_of(prompt("a\r\nb")) == "a\nb"


@pytest.mark.parametrize(
    "tokenizer", [chats.byte_level(), chats.sentencepiece(), chats.sentencepiece(normalized=True)]
)
@pytest.mark.parametrize("text", ["a </s> a<s>", "</s></s>", "<</s>s>"])
def test_a_special_token_in_a_message_is_plain_text(tokenizer, text):
    plain = chats.reference(PLAIN, tokenizer)(text, split_special_tokens=True).input_ids
    found = prompt(PLAIN, tokenizer, messages=[{"role": "user", "content": text}])
    assert found.ids == [1, *plain, 2] and min(plain) > 2


def test_a_special_token_is_plain_text_wherever_a_caller_can_put_it():
    fields = {"messages": called('{"</s>": "</s>"}', "</s>"), "tools": [tool("f", **{"</s>": {}})]}
    found = prompt(HERMES + "{{ extra }}", chat_template_kwargs={"extra": ["</s>"]}, **fields)
    assert (found.ids.count(chats.END), text_of(found).count("</s>")) == (3, 3 + 6)


def test_only_a_sentencepiece_reply_starts_with_a_space_of_the_tokenizers():
    assert prompt(PLAIN, chats.sentencepiece()).layout.padded
    assert not prompt(PLAIN, chats.byte_level()).layout.padded


def test_mistral_gets_call_ids_of_nine_characters_that_still_match():
    text = text_of(prompt(TEMPLATES["mistral"], messages=called("{}", "call_from_elsewhere")))
    assert re.search(r'"id": "(\w{9})".*tool:2\1</s>', text)


def test_a_past_call_reaches_a_model_whose_template_knows_none():
    text = text_of(prompt(PLAIN, messages=called('{"a": 1}')))
    assert '<s>{"name":"f","arguments":{"a":1}}</s>' in text


@pytest.mark.parametrize(
    ("source", "fields", "cause"),
    [
        (None, {}, "no chat template.*/v1/completions"),
        ("{% if %}", {}, "not valid Jinja, at line 1: Expected an expression"),
        ("{{ raise_exception('Roles must alternate') }}", {}, "refuses.*Roles must alternate"),
        ("{{ messages.append(1) }}", {}, "unsafe"),
        ("{{ ''.__class__.__mro__ }}", {}, "unsafe"),
        ("{{ namespace(__html__=1) }}", {}, "may not hold"),
        ("{% include 'other' %}", {}, "no loader"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", {}, "recursion"),
        ("{{ 'x' * 200000 }}", {}, "200,000 characters"),
        (PLAIN, {"tools": [tool("f")]}, "ignores tools"),
        (chats.template("<function={{ f.name }}>"), {"tools": [tool("f")]}, "cannot read"),
        (PLAIN, {"chat_template_kwargs": {"messages": []}}, "cannot set 'messages'"),
    ],
)
def test_what_a_template_cannot_do_is_refused_with_its_cause(source, fields, cause):
    with pytest.raises(BadRequestError, match=cause):
        prompt(source, **fields)


def prepared(prompters, org, source, **variables):
    job = chats.asked(chat_template_kwargs=variables).job()
    return prompters.prepare(org, source, lambda: chats.language(source), job, 4096)


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        ("{{ 'x' * 10 ** (9 + n) }}", "too much memory"),
        ("{{ 'x'.ljust(10 ** (9 + n)) }}", "too much memory"),
        ("{% for _ in range(99999) %}" * 2 + "{% endfor %}" * 2, "over 1 s"),
        ("{{ 9 ** (9 ** (8 + n)) > 0 }}", "over 1 s"),
    ],
)
def test_a_greedy_template_is_stopped_and_its_model_still_answers(work, cause):
    async def scenario():
        prompters, source = Prompters(60), f"{{% if n %}}{work}{{% endif %}}ok"
        with pytest.raises(BadRequestError, match=cause):
            await prepared(prompters, 1, source, n=1)
        (found,) = await prepared(prompters, 1, source)
        prompters.close()
        return text_of(found)

    assert asyncio.run(scenario()) == "ok"


def test_only_the_prompters_that_were_used_last_stay(monkeypatch):
    async def scenario():
        prompters, seen, started = Prompters(60), set(psutil.Process().children()), []
        for source in "abac":
            await prepared(prompters, 1, source)
            started += set(psutil.Process().children()) - seen - set(started)
        a, b, c = started
        await asyncio.to_thread(eventually, lambda: not b.is_running(), 30)
        assert a.is_running() and c.is_running()
        prompters.close()

    monkeypatch.setattr("luminal_gateway.prompts.pool._MOST_IDLE", 2)
    asyncio.run(scenario())


def test_a_stuck_prompter_holds_up_no_other_organisation_and_none_outlives_the_pool():
    async def scenario():
        prompters, before = Prompters(60), set(psutil.Process().children())
        await prepared(prompters, 1, "one")
        (first,) = set(psutil.Process().children()) - before
        first.suspend()
        stuck = asyncio.create_task(prepared(prompters, 1, "one"))
        assert text_of((await prepared(prompters, 2, "two"))[0]) == "two"
        assert not stuck.done()
        first.resume()
        assert text_of((await stuck)[0]) == "one"
        prompters.close()
        return before

    before = asyncio.run(scenario())
    assert set(psutil.Process().children()) <= before
