"""Tiny models saved by their own libraries, and embedding texts with a bundle as a server would."""

import json

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

import luminal as lm
from luminal.ir.batching import Batching
from luminal.ir.independence import prove
from tests.sdk.running import run

FAMILIES = ["Bert", "Roberta", "XLMRoberta", "Camembert", "DistilBert", "Electra", "MPNet"]
WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", "a", "b", "hello", "world", "Hello"]
TEXTS = ["Hello world", "", "b a [PAD] hello b", "a b " * 20]


def save_encoder(folder, family="Bert", head="Model", **options):
    """An encoder with large random weights, so that any mistake shows."""
    saving = {"max_shard_size": options.pop("max_shard_size", "1GB")}
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    sizes |= {"hidden_dim" if family == "DistilBert" else "intermediate_size": 24}
    sizes |= {"vocab_size": len(WORDS), "max_position_embeddings": 20, "pad_token_id": 1}
    config = getattr(transformers, f"{family}Config")(**sizes | options)
    torch.manual_seed(0)
    model = getattr(transformers, family + head)(config)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    model.save_pretrained(folder, **saving)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    kind = "BertTokenizer" if family in ("Bert", "Electra") else "DistilBertTokenizer"
    tokenizer = getattr(transformers, kind)(vocabulary, do_lower_case=False, model_max_length=12)
    tokenizer.save_pretrained(folder)
    return model


def edit(path, **changes):
    saved = json.loads(path.read_text()) if path.exists() else {}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(saved | changes))


def list_modules(folder, *kinds):
    """Write `modules.json` as the first releases of sentence-transformers did."""
    listed = [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" if i else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(("Transformer", *kinds))
    ]
    (folder / "modules.json").write_text(json.dumps(listed))


def tokenizer_of(graph):
    return Tokenizer.from_str(graph.bundle().assets["tokenizer.json"].decode())


def answer(graph, texts, *, compiled=False):
    """The outputs for texts, or for pairs of texts, in one packed batch."""
    assert isinstance(prove(graph.program()), Batching), prove(graph.program())
    tokenizer = tokenizer_of(graph)
    tokenizer.enable_truncation(graph.program().packing.longest)
    encoded = tokenizer.encode_batch(texts)
    inputs = {
        "input_ids": np.concatenate([text.ids for text in encoded], dtype=np.int32),
        "token_type_ids": np.concatenate([text.type_ids for text in encoded], dtype=np.int32),
        "offsets": np.cumsum([0, *map(len, encoded)], dtype=np.int32),
    }
    return run(graph, {name: inputs[name] for name in graph.inputs}, compiled=compiled)


def embed(source, texts=TEXTS, weights=None):
    return answer(lm.load(source, weights), texts)["embeddings"]


def reference(folder, texts=TEXTS):
    return SentenceTransformer(str(folder), device="cpu", local_files_only=True).encode(texts)


def assert_same_vectors(actual, expected):
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, atol=1e-5)
