"""A tiny model for each task. They are built in milliseconds, and need no PyTorch."""

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import luminal as lm
from luminal.bundle import TEMPLATE, TOKENIZER, Bundle, ChatTask, ClassificationTask, EmbeddingTask
from tests.decoders import decoder

_TAGS = ["<s>", "</s>", "<tool_call>", "</tool_call>"]
WORDS = [*_TAGS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
CHAT_TEMPLATE = """\
{% if tools %}{{ tools | tojson | length }}<tool_call>{% endif %}\
{% for m in messages %}<s>{{ m.role }} {{ m.content }}\
{% for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}</s>{% endfor %}<s>assistant """


def tokenizer():
    """Each byte is a token."""
    made = Tokenizer(models.BPE({word: number for number, word in enumerate(WORDS)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(WORDS[:2])
    made.add_tokens(WORDS[2:4])
    return made.to_str().encode()


def chat():
    sizes = {"width": 8, "inner": 8, "heads": 2, "kv_heads": 1, "head_width": 4, "context": 256}
    program = decoder(vocabulary=len(WORDS), **sizes)
    assets = {TOKENIZER: tokenizer(), TEMPLATE: CHAT_TEMPLATE.encode()}
    return Bundle({"main": program}, ChatTask(len(WORDS), 256, (1,)), "chat", assets)


def embedding():
    graph, vectors = _pooled("input_ids")
    vectors.retrieve("embeddings")
    return _for_text(graph, EmbeddingTask(len(WORDS)))


def classifier():
    graph, vectors = _pooled("input_ids", "token_type_ids")
    logit = vectors.sum(1, keepdim=True)
    logit.sigmoid().retrieve("scores")
    logit.retrieve("logits")
    return _for_text(graph, ClassificationTask(len(WORDS), ("relevant",)))


def _pooled(*inputs):
    graph = lm.Graph()
    batch = graph.pack("tokens", "rows", 128)
    table = graph.constant(np.random.default_rng(0).standard_normal((len(WORDS), 2), np.float32))
    rows = sum(table[graph.input(name, ("tokens",), "int32")] for name in inputs)
    return graph, lm.where(batch.members[:, :, None], rows[None], 0).sum(1)


def _for_text(graph, task):
    return Bundle({"main": graph.program()}, task, task.kind, {TOKENIZER: tokenizer()})
