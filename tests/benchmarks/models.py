"""Real models beside ONNX Runtime and OpenVINO."""

import statistics

import numpy as np

import luminal as lm
from luminal_compiler import explain
from luminal_executors import host
from tests.benchmarks import ours, peers, table
from tests.benchmarks.turns import take_turns
from tests.onnx_models import onnx_model

TEXT_SHAPES = ((1, 16), (1, 128), (16, 128))
SENTENCES = (
    "The cat sat on the mat.",
    "Interest rates rose by half a point, and the bond market sold off within the hour.",
    "def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)",
    "Où est la gare la plus proche ?",
    "Mitochondria turn the energy in food into a form that cells can use. " * 8,
    "ok",
)


def cases(name):
    rng = np.random.default_rng(0)
    if name != "minilm":
        label = {"resnet50": "ResNet-50", "vit": "ViT-base"}[name]
        return {label: {"pixel_values": rng.standard_normal((1, 3, 224, 224), np.float32)}}
    return {
        f"MiniLM {rows}×{length}": text_inputs(rng.integers(1000, 29000, (rows, length)))
        for rows, length in TEXT_SHAPES
    }


def text_inputs(ids):
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def served(budget, threads):
    """What `luminal deploy hf:…` serves. Unlike the ONNX file, it also pools and normalises."""
    graph = lm.load("hf:sentence-transformers/all-MiniLM-L6-v2")
    default, searched = (ours.compiled(graph, seconds, threads) for seconds in (0, budget / 2))
    table.heading("ms", "Luminal", "no search", "ONNX Runtime", "speed-up")
    for label, inputs in cases("minilm").items():
        rows, length = inputs["input_ids"].shape
        offsets = np.arange(rows + 1, dtype=np.int32) * length
        packed = {"input_ids": inputs["input_ids"].ravel().astype(np.int32), "offsets": offsets}
        runners = {
            "searched": ours.runner(searched, packed),
            "default": ours.runner(default, packed),
            "peer": peers.onnx_runtime(onnx_model("minilm"), threads, inputs),
        }
        np.testing.assert_allclose(runners["searched"](), pooled(runners["peer"]()), atol=1e-4)
        ms = take_turns(runners)
        table.row(label, *ms.values(), table.times(ms["peer"] / ms["searched"]))


def onnx(budget, threads):
    table.heading("ms", "Luminal", "no search", "ONNX Runtime", "OpenVINO", "speed-up")
    ratios = {}
    for name in ("minilm", "resnet50", "vit"):
        path = onnx_model(name)
        graph = lm.from_onnx(path)
        default, searched = (ours.compiled(graph, seconds, threads) for seconds in (0, budget))
        for label, inputs in cases(name).items():
            runners = {
                "searched": ours.runner(searched, inputs),
                "default": ours.runner(default, inputs),
                "ort": peers.onnx_runtime(path, threads, inputs),
                "openvino": peers.openvino(path, threads, inputs),
            }
            np.testing.assert_allclose(runners["searched"](), runners["ort"](), atol=1e-3)
            ms = take_turns(runners)
            ratios[label] = min(ms["ort"], ms["openvino"]) / ms["searched"]
            table.row(label, *ms.values(), table.times(ratios[label]))
    del ratios["ViT-base"]
    mean = table.times(statistics.geometric_mean(ratios.values()))
    print(f"\nGeometric mean over MiniLM and ResNet-50: {mean}")
    peak = explain(searched.folder).report.roofline
    print(f"Measured peak: {peak.flops_per_ns:.0f} GFLOP/s, {peak.bytes_per_ns:.0f} GB/s")


def fast(budget, threads):
    """Beside OpenVINO in bf16, or in f32 on a CPU without bf16."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    precision, path = "bf16" if "avx512_bf16" in host.features() else "f32", onnx_model("minilm")
    model = ours.compiled(lm.from_onnx(path), budget, threads, precision="fast")
    table.heading("ms", "Luminal, fast", f"OpenVINO, {precision}", "speed-up")
    for label, inputs in cases("minilm").items():
        peer = peers.openvino(path, threads, inputs, precision)
        ms = take_turns({"ours": ours.runner(model, inputs), "peer": peer})
        table.row(label, *ms.values(), table.times(ms["peer"] / ms["ours"]))
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    cosines = []
    for sentence in SENTENCES:
        inputs = text_inputs(np.array([tokenizer.encode(sentence).ids]))
        pair = ours.runner(model, inputs)(), peers.onnx_runtime(path, threads, inputs)()
        cosines.append(np.vdot(*map(pooled, pair)))
    formats = explain(model.folder).report.fast.formats
    print(f"\nContractions by format: {formats}. Lowest cosine to float32: {min(cosines):.5f}")


def pooled(hidden):
    mean = hidden.mean(1, dtype=np.float64)
    return mean / np.linalg.norm(mean, axis=1, keepdims=True)
