"""What it takes to compile imported models with no search, and operations that loop or sort."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import luminal as lm
from tests.benchmarks import memory, ours, table
from tests.benchmarks.turns import take_turns
from tests.compiler.graphs import normal
from tests.onnx_models import IMAGE_MODELS, onnx_model


def run(budget, threads):
    table.heading("`luminal compile --budget 0`", "weights, MB", "seconds", "peak memory, MB")
    for label, graph in graphs():
        with tempfile.TemporaryDirectory() as folder:
            graph.save(path := Path(folder, "graph.lmg"))
            seconds, peak = compile_file(path)
            table.row(
                label, f"{path.stat().st_size / 1e6:.0f}", f"{seconds:.0f}", f"{peak / 1e6:.0f}"
            )
    print()
    table.heading("a million elements", "ms")
    operations = {
        "cumsum": lambda x: x.cumsum(0),
        "sort": lambda x: x.sort().values,
        "top 100": lambda x: x.topk(100).values,
    }
    for label, operation in operations.items():
        graph = lm.Graph()
        operation(graph.input("x", (10**6,))).retrieve("y")
        runner = ours.runner(ours.compiled(graph, 0, threads), {"x": normal(10**6)})
        table.row(label, *take_turns({label: runner}, rounds=3).values())


def graphs():
    import torch
    import transformers

    from tests.e2e.test_real_models import RERANKER, Logits

    for name in ("minilm", *IMAGE_MODELS):
        yield f"{name}, ONNX", lm.from_onnx(onnx_model(name))
    for name, repository in IMAGE_MODELS.items():
        module = Logits(transformers.AutoModelForImageClassification.from_pretrained(repository))
        yield (
            f"{name}, PyTorch",
            lm.from_torch(module.eval(), (torch.zeros(2, 3, 224, 224),), {"x": {0: "batch"}}),
        )
    axes = {0: "batch", 1: "length"}
    module = Logits(
        transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), use_cache=False
    )
    yield (
        "distilgpt2, PyTorch",
        lm.from_torch(module.eval(), (torch.ones(2, 9).long(),), {"x": axes}),
    )
    module = torch.nn.LSTM(128, 256, 2, batch_first=True)
    yield "LSTM, PyTorch", lm.from_torch(module.eval(), (torch.zeros(2, 9, 128),), {"input": axes})
    yield "cross-encoder", lm.load(f"hf:{RERANKER}")


def compile_file(path):
    """Seconds, and the most resident bytes of all its processes together, sampled every 50 ms."""
    command = [Path(sys.executable).with_name("luminal"), "compile", path, "--budget", "0"]
    start = time.perf_counter()
    process = psutil.Popen(
        [*command, "-o", path.with_name("built")], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )

    def family():
        return process, *process.children(recursive=True)

    with memory.watched(family, memory.resident, every=0.05) as peak:
        _, complaint = process.communicate()
    assert process.returncode == 0, complaint.decode()
    return time.perf_counter() - start, peak.nbytes
