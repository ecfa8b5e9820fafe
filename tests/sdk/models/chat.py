"""Tiny decoders saved by transformers, and their logits from either side."""

from functools import partial

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import luminal as lm
from luminal.bundle import Bundle
from luminal.ir import caches, interpreter
from luminal.sources import load_bundle
from tests.decoders import step

TEMPLATE = (
    "{% for m in messages %}{{ bos_token }}{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant\n{% endif %}"
)
WORDS = ["<unk>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
IDS = np.random.default_rng(0).integers(3, len(WORDS), 42).tolist()
ENDS = (30, 41, 42)
"""Of the chunks in which `IDS` are fed: the second crosses into a new page."""


def save_decoder(folder, family="Llama", dtype=torch.float32, max_shard_size="1GB", **options):
    """A model with large random weights, so that any mistake shows. Each byte is a token."""
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
    sizes |= {"vocab_size": len(WORDS), "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    config = getattr(transformers, f"{family}Config")(**sizes | options)
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}ForCausalLM")(config).eval()
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, float("norm" in name), 1.5 * config.hidden_size**-0.5)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(folder, max_shard_size=max_shard_size)
    for weight in model.parameters():
        weight.data = weight.data.float()

    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(WORDS)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    specials = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=TEMPLATE, **specials
    ).save_pretrained(folder)
    return model


def logits(source, weights=None, *, compiled=False):
    """After each chunk of `IDS`, with the pages out of order."""
    program = caches.resized(load_bundle(source, weights).main, 3)
    run = partial(interpreter.run, program, state={})
    if compiled:
        run = lm.compile(lm.Graph.from_bundle(Bundle({"main": program})), budget=0)
    chunks = zip((0, *ENDS), ENDS, strict=False)
    steps = (step((IDS[:end], end - start, [2, 0])) for start, end in chunks)
    return np.concatenate([run(inputs)["logits"] for inputs in steps])


def reference(model):
    with torch.no_grad():
        return model(torch.tensor([IDS])).logits[0, [end - 1 for end in ENDS]].numpy()


def assert_same_logits(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-4)


def stored(bundle):
    """The named constants."""
    constants = (node.arg for node in bundle.main.nodes if node.op == "constant")
    return {weight.name: weight.data for weight in constants if weight.name}
