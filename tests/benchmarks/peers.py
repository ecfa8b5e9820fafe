"""Other runtimes, each set up for its lowest latency on the same threads."""

import importlib.util
import os

import numpy as np


def onnx_runtime(path, threads, inputs):
    session = onnx_session(path, threads)
    return lambda: session.run(None, inputs)[0]


def onnx_session(path, threads):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def openvino(path, threads, inputs, precision="f32"):
    """Compiled for exactly these shapes, which is faster than leaving them dynamic."""
    ov = _openvino()
    core = ov.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: np.asarray(request.infer(inputs, share_inputs=True, share_outputs=True)[0])


def _openvino():
    if importlib.util.find_spec("openvino_telemetry"):
        raise SystemExit("OpenVINO would send telemetry. Run: pip uninstall openvino-telemetry")
    import openvino

    return openvino
