"""Small models in ONNX's text syntax, and ONNX Runtime as the judge of what they give."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import luminal as lm
from luminal.ir import interpreter

onnxruntime.disable_telemetry_events()


def parse(text, opset=21, **weights):
    """`text` is a graph without its name, perhaps followed by functions."""
    imports = f'"": {opset}, "local": 1, "com.microsoft": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> main {text}")
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def one_node(operator, *inputs, opset=21, outputs=1, free=(), **attributes):
    """A model and its one input, `x`, which is dynamic along `free`. The others are weights."""
    x, *weights = inputs
    names = ["x", *("" if w is None else f"w{i}" for i, w in enumerate(weights))]
    results = [f"y{i}" for i in range(outputs)]
    shape = [f"n{axis}" if axis in free else size for axis, size in enumerate(x.shape)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, **attributes)],
        "main",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), shape)],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [
            numpy_helper.from_array(np.asarray(w), n)
            for n, w in zip(names, inputs, strict=True)
            if n not in ("x", "")
        ],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), {"x": x}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def run(model, inputs, *, compiled=False):
    graph = model if isinstance(model, lm.Graph) else lm.from_onnx(model)
    if compiled:
        return list(lm.compile(graph, budget=0)(inputs).values())
    return list(interpreter.run(graph.program(), inputs).values())


def runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return session.run(None, inputs)


def assert_as_runtime(model, *calls, compiled=False, tolerance=2e-5):
    """One import, and one compilation, serves all of `calls`."""
    graph = lm.from_onnx(model)
    call = lm.compile(graph, budget=0) if compiled else None
    for inputs in calls:
        outputs = call(inputs).values() if call else run(graph, inputs)
        for actual, expected in zip(outputs, runtime(model, inputs), strict=True):
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    return graph
