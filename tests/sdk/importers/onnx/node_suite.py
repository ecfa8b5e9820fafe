"""ONNX's own node suite: each case must give its expected outputs, or be refused by name.

Run every case through compiled code with `python -m tests.sdk.importers.onnx.node_suite`.
"""

import argparse
import copy
import re
import sys
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import luminal as lm
from luminal.ir import interpreter

# The inputs, by position, that give a shape or an axis. No other is ever bound as a constant.
SHAPE_INPUTS = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "MaxUnpool": [2],
    "MelWeightMatrix": [0, 1],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reduce": [1],
    "Reshape": [1],
    "Resize": [2, 3],
    "STFT": [1, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unpack": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}
NOT_PLAIN = {
    "control flow": "If Loop Scan",
    "random": "Bernoulli RandomUniformLike",
    "optional values": "OptionalGetElement OptionalHasElement",
    "shapes that depend on data": "Compress ImageDecoder NonMaxSuppression NonZero Unique",
    "training": "Adagrad Adam Gradient Momentum",
}

# The expected outputs of these hold the rounding errors of the NumPy code that made them.
LOOSER = {
    "test_attention_4d_causal_fp16": {"rtol": 2**-9},  # Its softmax is summed in float16.
    "test_dft_inverse": {"atol": 1e-6},  # It has 1.9e-7 where the exact result is 0.
    "test_dft_inverse_opset19": {"atol": 1e-6},
}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict
    outputs: list
    rtol: float
    atol: float
    written_out: str
    """The case that this one spells out as a function body, or else its own name."""

    @property
    def operator(self):
        return cases()[self.written_out].model.graph.node[-1]

    @property
    def plain(self):
        """Whether it is about tensors of our dtypes alone, with no control flow or randomness."""
        values = [*self.inputs.values(), *self.outputs]
        unusual = {name for names in NOT_PLAIN.values() for name in names.split()}
        return (
            all(isinstance(x, np.ndarray) and x.dtype.name in list(lm.DType) for x in values)
            and not unusual & {node.op_type for node in self.model.graph.node}
            and not self.name.startswith("test_training")
        )

    @property
    def shape_inputs(self):
        kind = re.sub("^Reduce.*", "Reduce", self.operator.op_type)
        names = dict(enumerate(self.operator.input))
        return {names.get(position) for position in SHAPE_INPUTS.get(kind, ())} & self.inputs.keys()


@cache
def cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        loaded = load_model_tests(kind="node")
    found = {}
    for case in loaded:
        inputs, outputs = ([_array(x) for x in side] for side in case.data_sets[0])
        named = dict(zip((x.name for x in case.model.graph.input), inputs, strict=False))
        original = re.sub(r"_expanded(_ver\d+)?$", "", case.name)
        found[case.name] = Case(
            case.name, case.model, named, outputs, case.rtol, case.atol, original
        )
    return found


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _with_dynamic_sizes(model):
    """Every size above 1 gets a name, and equal sizes get the same one."""
    model = copy.deepcopy(model)
    for x in model.graph.input:
        for size in x.type.tensor_type.shape.dim:
            if size.dim_value > 1:
                size.dim_param = f"n{size.dim_value}"
    return model


def refusal(case, *, compiled, dynamic=False):
    """Why the case is refused, or None if it passes. A wrong result is an AssertionError."""
    constants = {name: case.inputs[name] for name in case.shape_inputs}
    model = _with_dynamic_sizes(case.model) if dynamic else case.model
    try:
        graph = lm.from_onnx(model, constants=constants)
    except lm.UnsupportedError as error:
        return str(error)
    inputs = {name: value for name, value in case.inputs.items() if name not in constants}
    if compiled:
        outputs = lm.compile(graph, budget=0)(inputs)
    else:
        outputs = interpreter.run(graph.program(), inputs)
    for (name, actual), expected in zip(outputs.items(), case.outputs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        if lm.DType.of(expected.dtype).is_float:
            # ONNX's own runner allows bfloat16 this much.
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            wide = (x.astype(np.float64) for x in (actual, expected))
            tolerances = {"rtol": rtol, "atol": case.atol} | LOOSER.get(case.written_out, {})
            np.testing.assert_allclose(*wide, **tolerances, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases whose names match")
    parser.add_argument("--interpreted", action="store_true", help="do not compile")
    parser.add_argument("--verbose", action="store_true", help="say why cases are refused")
    options = parser.parse_args()
    counts = Counter()
    for case in (case for case in cases().values() if re.search(options.pattern, case.name)):
        try:
            detail = refusal(case, compiled=not options.interpreted)
            outcome = "passed" if detail is None else "refused"
        except Exception as error:
            outcome = "wrong" if isinstance(error, AssertionError) else "crashed"
            detail = traceback.format_exc(limit=-2)
        counts["plain" if case.plain else "other", outcome] += 1
        if outcome in ("wrong", "crashed") or (detail and options.verbose):
            print(f"{case.name} {outcome}: {detail}", flush=True)
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{count:5} {kind} cases {outcome}")
    return any(outcome in ("wrong", "crashed") for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
