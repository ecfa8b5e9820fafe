"""How far the timed artifacts and llama.cpp stray from the original weights in float32."""

import difflib
import heapq
import inspect
import itertools
import statistics
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

from luminal_executors import shared_cpu
from tests import decoders
from tests.benchmarks import ggufs, llama, table

LENGTH, DECODED = 512, 64
PAGES = list(range(LENGTH // decoders.PAGE))


def passages(size):
    """Law, an essay, manuals and code. Python's version changes most of them a little."""
    texts = (
        (Path(__file__).parents[2] / "LICENSE").read_text(),
        heapq.__about__,
        topics["objects"],
        topics["formatstrings"],
        difflib.SequenceMatcher.__doc__,
        inspect.getsource(textwrap.TextWrapper._wrap_chunks),
    )
    tokenizer = Tokenizer.from_file(str(ggufs.original(size) / "tokenizer.json"))
    return np.array([tokenizer.encode(text).ids[:LENGTH] for text in texts])


def print_table(artifacts, threads):
    print("\nMean KL divergence from transformers in float32, in nats:\n")
    table.heading("SmolLM2", "Luminal", "llama.cpp", "ratio", "decoding ÷ reading a prompt")
    for size, cases in itertools.groupby(artifacts, lambda case: case.size):
        texts = passages(size)
        truths = reference(size, texts, threads)
        for case in cases:
            model = shared_cpu(threads).load(artifacts[case])
            read, decoded = map(np.array, zip(*ours(model, texts, truths), strict=True))
            theirs = peers(case.file, texts, truths, threads)
            ratios = read.mean() / theirs, decoded.mean() / read[:, -DECODED:].mean()
            table.row(str(case), f"{read.mean():.5f}", f"{theirs:.5f}", *map(table.times, ratios))
    table.row("target", "", "", f"at most {table.times(1.1)}", "")
    print(f"\nOver {texts.size} tokens; the last column over {len(texts) * DECODED} of them.")


def reference(size, texts, threads):
    """The log-probabilities after each token."""
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    model = AutoModelForCausalLM.from_pretrained(ggufs.original(size), dtype=torch.float32)
    with torch.inference_mode():
        return [model(torch.tensor(ids[None])).logits[0].log_softmax(-1) for ids in texts]


def ours(model, texts, truths):
    """Each text's divergences as one prompt, and those of its end again, a token at a time."""
    for ids, truth in zip(texts, truths, strict=True):
        whole = decoders.step((ids, LENGTH, PAGES)) | {"wanted": np.arange(LENGTH, dtype=np.int32)}
        ends = range(LENGTH - DECODED + 1, LENGTH + 1)
        steps = [whole, *(decoders.step((ids[:end], 1, PAGES)) for end in ends)]
        read, *decoded = (model.run(step).outputs["logits"] for step in steps)
        yield divergences(truth, read), divergences(truth[-DECODED:], np.concatenate(decoded))


def peers(file, texts, truths, threads):
    with llama.Llama(file, threads) as peer:
        pairs = zip(texts, truths, strict=True)
        return statistics.fmean(divergences(truth, peer.logits(ids)).mean() for ids, truth in pairs)


def divergences(truth, logits):
    import torch

    return (truth.exp() * (truth - torch.from_numpy(logits).log_softmax(-1))).sum(-1).numpy()
