"""Functions, branches, loops and sequences."""

import numpy as np
import pytest

import luminal as lm
from tests.sdk.importers.onnx.models import assert_as_runtime, normal, parse, run

SCALARS = {"zero": np.int64(0), "one": np.int64(1), "yes": np.bool_(True), "two": np.float32(2)}


def test_functions_take_attributes_defaults_and_omitted_inputs_through_one_another():
    model = parse(
        """(float[3] x) => (y, z) { y = local.Outer <slope = 0.5> (x, top) z = local.Outer(x) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Outer <slope: float = 0.25> (a, limit) => (b) {
            x = local.Inner <gain: float = @slope> (a)
            b = Clip(x, , limit)
        }
        <domain: "local", opset_import: ["": 21]>
        Inner <gain> (a) => (b) { b = LeakyRelu <alpha: float = @gain> (a) }""",
        top=np.float32(3),
    )
    y, z = run(model, {"x": np.float32([-4, 1, 8])})
    assert (y.tolist(), z.tolist()) == ([-2, 1, 3], [-1, 1, 8])


def test_nodes_may_be_listed_in_any_order():
    model = parse("(float[1] x) => (y) { y = Neg(z) z = Add(x, x) }")
    assert run(model, {"x": np.float32([2])})[0].tolist() == [-4]


def test_a_branch_that_data_decides_gives_each_call_its_own_side():
    model = parse(
        """(float[n] x, bool flag) => (y) {
            y = If(flag) <
                then_branch = a () => (float[n] u) { u = Log(x) },
                else_branch = b () => (float[n] v) { v = Neg(x) }
            >
        }"""
    )
    calls = ({"x": np.float32([1, -2, 3]), "flag": np.array(flag)} for flag in (True, False))
    assert_as_runtime(model, *calls, compiled=True)


def test_a_branch_on_a_size_may_change_the_shape_only_if_the_size_is_fixed():
    model = parse(
        """(float[n] x) => (y) {
            s = Size(x) single = Equal(s, one)
            y = If(single) <
                then_branch = a () => (u) { u = Squeeze(x, first) },
                else_branch = b () => (v) { v = Identity(x) }
            >
        }""",
        first=np.int64([0]),
        **SCALARS,
    )
    with pytest.raises(lm.UnsupportedError, match="If: One side needs n to be 1"):
        lm.from_onnx(model)
    assert lm.from_onnx(model, sizes={"n": 1}).outputs["y"].shape == ()
    assert len(lm.from_onnx(model, sizes={"n": (2, 9)}).outputs["y"].shape) == 1


def test_a_loop_runs_as_many_steps_as_a_dynamic_size_says():
    model = parse(
        """(float[n] x) => (last, all) {
            count = Size(x)
            last, all = Loop(count, yes, two) <body = step (int64 i, bool go, float total)
                => (bool again, float next, float seen) {
                    again = Identity(go) item = Gather(x, i) next = Add(total, item)
                    seen = Identity(next)
                }>
        }""",
        **SCALARS,
    )
    assert_as_runtime(model, *({"x": normal(n)} for n in (0, 1, 40)), compiled=True)


DOUBLING = """(float x) => (y) {{
    y = Loop({count}, yes, x) <body = step (int64 i, bool go, float value)
        => (bool again, float next) {{ next = Mul(value, two) again = Less(next, limit) }}>
}}"""


@pytest.mark.parametrize("count", [3, 100])
def test_a_loop_stops_early_when_its_data_says_so(count):
    model = parse(DOUBLING.format(count="n"), n=np.int64(count), limit=np.float32(50), **SCALARS)
    assert_as_runtime(model, *({"x": np.array(x, np.float32)} for x in (0, 1, 20, 99)))


def test_a_loop_that_only_its_data_ends_is_refused():
    model = parse(DOUBLING.format(count='""'), limit=np.float32(50), **SCALARS)
    with pytest.raises(lm.UnsupportedError, match="give it a trip count"):
        lm.from_onnx(model)


def test_a_short_loop_may_build_a_sequence_of_tensors_of_different_shapes():
    model = parse(
        """(float[n] x) => (y) {
            none = SequenceEmpty()
            parts = Loop(count, yes, none) <body = step (int64 i, bool go, seq(float[?]) before)
                => (bool again, seq(float[?]) after) {
                    again = Identity(go) stop = Reshape(i, flat) part = Slice(x, front, stop)
                    after = SequenceInsert(before, part)
                }>
            fewer = SequenceErase(parts, one)
            y = ConcatFromSequence <axis = 0> (fewer)
        }""",
        count=np.int64(4),
        flat=np.int64([1]),
        front=np.int64([0]),
        **SCALARS,
    )
    assert_as_runtime(model, {"x": normal(2)}, {"x": normal(5)})


def test_a_scan_follows_its_axes_and_directions():
    model = parse(
        """(float[2,n] x, float[2] start) => (last, all) {
            last, all = Scan(start, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = step (float[2] state, float[2] item) => (float[2] next, float[2] seen) {
                    twice = Mul(state, two) next = Add(twice, item) seen = Identity(next)
                }>
        }""",
        **SCALARS,
    )
    assert_as_runtime(model, {"x": normal(2, 5), "start": normal(2)})


def test_a_split_into_a_sequence_can_be_indexed_and_mapped():
    model = parse(
        """(float[n,6] x) => (y, count) {
            parts = SplitToSequence <axis = 1> (x, four)
            mapped = SequenceMap(parts) <body = f (float[?,?] a) => (float[?,?] b) { b = Neg(a) }>
            y = SequenceAt(mapped, back)
            count = SequenceLength(parts)
        }""",
        four=np.int64(4),
        back=np.int64(-1),
    )
    assert_as_runtime(model, {"x": normal(3, 6)})
