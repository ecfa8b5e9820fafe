"""The shape of YOLO v8n, with random weights, beside ONNX Runtime and OpenVINO."""

import tempfile
from pathlib import Path

import numpy as np

import luminal as lm
from tests.benchmarks import ours, peers, table
from tests.benchmarks.turns import take_turns, undisturbed


def run(budget, threads):
    from tests import yolo

    twin = yolo.random_twin()
    inputs = {"images": np.random.default_rng(0).random((1, 3, 640, 640), np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        exported = yolo.export(twin, Path(folder, "yolo.onnx"))
        files = {"safetensors": yolo.save(twin, Path(folder, "yolo.safetensors")), "ONNX": exported}
        runners = {
            "ONNX Runtime": peers.onnx_runtime(exported, threads, inputs),
            "OpenVINO": peers.openvino(exported, threads, inputs),
        }
        for kind, file in files.items():
            for seconds in sorted({0, budget}):
                model = ours.compiled(lm.load(file), seconds, threads)
                search = f"{seconds:g} s of search" if seconds else "no search"
                runners[f"Luminal from {kind}, {search}"] = ours.runner(model, inputs)
    expected = runners["ONNX Runtime"]()
    for runner in runners.values():
        np.testing.assert_allclose(runner(), expected, rtol=1e-3, atol=1e-3)
    with undisturbed():
        ms = take_turns(runners)
    table.heading("YOLO v8n, 640×640", "ms", "over ONNX Runtime", "over OpenVINO")
    for label, own in ms.items():
        table.row(label, own, *(table.times(ms[x] / own) for x in ("ONNX Runtime", "OpenVINO")))
