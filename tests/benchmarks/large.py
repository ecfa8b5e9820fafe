"""Real size: Llama 3 8B with random Q8_0 weights is exported, deployed and generates."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.benchmarks import ggufs, memory, table
from tests.benchmarks.streams import Callers, Load
from tests.benchmarks.turns import take_long_turns
from tests.platforms import Platform

LLAMA_3_8B = {
    "vocab_size": 128_256,
    "max_position_embeddings": 8192,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500_000,
    "tie_word_embeddings": False,
}
NAME = "large"
LOADS = {
    "128-token prompt": Load(1, 128, 1),
    "generation": Load(1, 1, 32),
    "16 streams": Load(16, 1, 16),
}


def run(budget, threads, layers):
    with tempfile.TemporaryDirectory() as folder:
        source, graph, home = (Path(folder, name) for name in ("large.gguf", "large.lmg", "home"))
        ggufs.write_random(source, NAME, LLAMA_3_8B | {"num_hidden_layers": layers})
        weights, machine = source.stat().st_size / 1e9, psutil.virtual_memory().total / 1e9
        print(f"{layers} of 32 layers, {weights:.2f} GB of weights, {machine:.1f} GB of memory\n")
        with Platform(home, executor_threads=threads).running() as platform:
            table.heading("", "seconds", "peak anonymous memory, GB")
            with phase(platform, "the idle platform"):
                time.sleep(1)
            with phase(platform, "`luminal export`"):
                platform.json("export", source, "-o", graph)
            source.unlink()
            with phase(platform, "`luminal deploy --precision fast`"):
                platform.json("deploy", graph, "--precision", "fast", "--budget", budget)
            graph.unlink()
            with phase(platform, "`luminal chat`, 16 tokens"):
                reply = platform.json("chat", NAME, "Hello!", "--max-tokens", 16)
                assert reply["receipt"]["output_tokens"] > 0, reply
            with phase(platform, "the requests below"):
                rates = {title: rate(platform, load) for title, load in LOADS.items()}
    print()
    table.heading("through HTTPS", "tokens/s")
    for title, tokens in rates.items():
        table.row(title, f"{tokens:.1f}")


@contextmanager
def phase(platform, title):
    """The memory is that of the platform and the command together."""
    start = time.perf_counter()
    with memory.watched(platform.processes, memory.anonymous, every=0.2) as peak:
        yield
    table.row(title, f"{time.perf_counter() - start:.0f}", f"{peak.nbytes / 1e9:.2f}")


def rate(platform, load):
    with Callers(platform.login, NAME) as callers:
        runner = callers.runner(load)
        return load.tokens / take_long_turns({load: [runner]}, rounds=2)[load]
