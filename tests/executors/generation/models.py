"""Stand-ins for a compiled decoder, and a way to run an engine dry."""

import json
import zlib

import numpy as np

from luminal_executors import Run
from luminal_executors.generation import Engine, Limits, Vocabulary

SIZE, PAGE = 40, 4


def scrambled(tokens):
    """Logits that change wholly with any token of the sequence."""
    seed = zlib.crc32(np.array(tokens, np.int32).tobytes())
    return np.random.default_rng(seed).standard_normal(SIZE, np.float32)


class Recaller:
    """Its cache holds the tokens themselves, so a wrong page shows in the logits."""

    def __init__(self, pages, logits_of=scrambled):
        self.steps = []
        self._cache = np.full((pages, PAGE), -1)
        self._logits_of = logits_of

    def run(self, inputs):
        pages, first, positions = inputs["pages"], inputs["first_pages"], inputs["positions"]
        places = pages[first + positions // PAGE], positions % PAGE
        assert len(set(zip(*places, strict=True))) == len(positions), "A slot was written twice."
        self._cache[places] = inputs["input_ids"]
        keys = self._cache[pages].ravel()
        rows = [keys[first[i] * PAGE :][: positions[i] + 1].tolist() for i in inputs["wanted"]]
        self.steps.append(inputs["positions"].tolist())
        logits = np.array(list(map(self._logits_of, rows)), np.float32)
        return Run({"logits": logits}, 1009 + 97 * len(positions))


def engine(pages=64, logits_of=scrambled, spellings=(), **limits):
    """An engine and its model. `spellings` are byte-level, and those like <this> are special."""
    added = [
        {"id": i, "content": text, "special": True, "normalized": False}
        | dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
        for i, text in enumerate(spellings)
        if text.startswith("<")
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    tokenizer = {
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(spellings)}, "merges": []},
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "added_tokens": added,
    }
    model = Recaller(pages, logits_of)
    sizes = Limits(
        **{"context": pages * PAGE} | limits, vocabulary=SIZE, pages=pages, page_tokens=PAGE
    )
    return Engine(model, sizes, Vocabulary(json.dumps(tokenizer).encode())), model


def greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(scrambled(tokens).argmax()))
    return tokens[len(prompt) :]


def finish(engine, *requests, prompt_tokens=512):
    """For each request, its whole choices and its ending."""
    ids, choices, endings = list(map(engine.add, requests)), {}, {}
    while engine.busy:
        step = engine.step(prompt_tokens)
        endings |= {ending.request: ending for ending in step.endings}
        for delta in step.deltas:
            delta.merge_into(choices)
    return [([d for (of, _), d in sorted(choices.items()) if of == i], endings[i]) for i in ids]
