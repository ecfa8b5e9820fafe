"""Small tokenizers, and templates that write tools and thoughts as each family's do."""

import json
from contextlib import nullcontext

import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from luminal.language import Language
from luminal_gateway.bodies import parse_json
from luminal_gateway.chat.chat_completions import ChatRequest
from luminal_gateway.prompts.prompter import Prompter

SPECIAL = ["<unk>", "<s>", "</s>"]
END = 2
TAGS = {
    "<tool_call>": False,
    "</tool_call>": False,
    "<think>": False,
    "</think>": False,
    "[TOOL_CALLS]": True,
    "[ARGS]": True,
    "<|python_tag|>": True,
}
"""Whether the family that has the tag calls it special."""


def template(calls, generation=""):
    return (
        "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ m.tool_call_id }}"
        f"{{% for c in m.tool_calls %}}{{% set f = c.function %}}{calls}{{% endfor %}}"
        f"{{{{ eos_token }}}}{{% endfor %}}assistant:{generation}"
    )


CALL = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}'
HERMES_CALL = "<tool_call>\n" + CALL + "}\n</tool_call>"
TEMPLATES = {
    "hermes": template(HERMES_CALL),
    "llama": template(CALL.replace('"arguments"', '"parameters"') + "}"),
    "mistral": template("[TOOL_CALLS] [" + CALL + ', "id": "{{ c.id }}"}]'),
    "nemo": template("[TOOL_CALLS][" + CALL + ', "id": "{{ c.id }}"}]'),
    "devstral": template("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
    "qwen3": template(
        HERMES_CALL, "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    ),
    "r1": template(HERMES_CALL, "{# </think> #}<think>\n\n"),
}


def byte_level(tags=TAGS):
    """Each byte is a token."""
    words = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({word: id for id, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(t, special=s, normalized=False) for t, s in tags.items()])
    return tokenizer


def sentencepiece(normalized=False):
    """As Llama 2's: a space is put before the text, and what is unknown falls back to bytes."""
    words = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a"]
    vocabulary = {word: id for id, word in enumerate(words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    tokenizer.add_tokens([AddedToken(w, special=True, normalized=normalized) for w in SPECIAL])
    return tokenizer


def language(source, tokenizer=None):
    described = (tokenizer or byte_level()).to_str().encode()
    return Language(described, source, {"bos_token": "<s>", "eos_token": "</s>"}, [END])


def reference(source, tokenizer):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=source, bos_token="<s>", eos_token="</s>"
    )


def asked(kind=ChatRequest, **fields):
    default = {"messages": [{"role": "user", "content": "Hi"}]} if kind is ChatRequest else {}
    return parse_json(kind, json.dumps({"model": "m", **default, **fields}).encode())


def prompt(source, tokenizer=None, **fields):
    prompter = Prompter(language(source, tokenizer), nullcontext)
    return prompter.prepare(asked(**fields).job(), 4096)[0]


def tool(name, strict=None, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "parameters": schema | {"additionalProperties": False}}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
