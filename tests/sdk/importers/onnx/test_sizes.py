"""Shape arithmetic becomes expressions over the dynamic sizes."""

import numpy as np
import pytest

import luminal as lm
from tests.sdk.importers.onnx.models import assert_as_runtime, normal, parse, run

NUMBERS = {name: np.int64([n]) for n, name in enumerate(["zero", "one", "two", "three"])}
NUMBERS |= {"minus": np.int64([-1]), "end": np.int64([2**63 - 1]), "start": np.int64([-(2**63)])}
NUMBERS |= {"half": np.float32([0.5]), "thrice": np.float32([3]), "five": np.int64([5])}


@pytest.mark.parametrize(
    "steps",
    [
        "k = Mul(n, m)",
        "d = Sub(two, n) q = Div(d, three) k = Add(q, n)",
        "d = Sub(five, n) k = Mod(d, three)",
        "d = Sub(five, n) r = Mod <fmod = 1> (d, three) k = Add(r, two)",
        "d = Sub(n, m) k = Abs(d)",
        "a = Min(n, five) k = Max(a, m)",
        "c = Less(n, m) k = Where(c, n, three)",
        "c = Equal(n, m) d = Not(c) e = Greater(n, two) f = Or(d, e) k = Cast <to = 7> (f)",
        "s = Shape(x) k = ReduceProd(s)",
        "s = Size(x) k = Unsqueeze(s, zero)",
        "s = Shape(x) r = Slice(s, minus, start, zero, minus) k = Gather(r, zero)",
        "f = Cast <to = 1> (n) g = Mul(f, half) k = Cast <to = 7> (g)",
        "f = Cast <to = 1> (n) g = Div(f, thrice) h = Ceil(g) k = Cast <to = 7> (h)",
        "f = Cast <to = 6> (n) k = Cast <to = 7> (f)",
        "k = Pow(n, two)",
        "s = Shape(x) t = ScatterElements(s, zero, five) k = ReduceSum(t)",
    ],
)
def test_a_size_that_is_computed_from_shapes_is_right_in_every_call(steps):
    text = f"""(float[a,b] x) => (y) {{
        n = Shape <end = 1> (x) m = Shape <start = 1> (x) {steps} y = ConstantOfShape(k)
    }}"""
    calls = ({"x": normal(a, b)} for a in range(10) for b in (1, 4))
    assert_as_runtime(parse(text, **NUMBERS), *calls)


@pytest.mark.parametrize("step", [1, 2, -1, -3, 2**63 - 1])
def test_a_slice_is_cut_to_fit_a_dynamic_axis(step):
    bounds = [0, 2, -1, -3, 2**63 - 1, -(2**63)]
    for start in bounds:
        # ONNX Runtime takes the greatest integer for "to the front" when stepping back.
        for end in bounds if step > 0 else set(bounds) - {2**63 - 1}:
            weights = zip("seat", np.int64([[start], [end], [0], [step]]), strict=True)
            model = parse("(float[n] x) => (y) { y = Slice(x, s, e, a, t) }", **dict(weights))
            assert_as_runtime(model, *({"x": normal(n)} for n in (1, 2, 5)))


def test_an_inferred_size_is_as_simple_as_the_exporter_meant():
    model = parse(
        """(float[batch,length,12] x) => (y) {
            s = Shape <end = 2> (x) t = Concat <axis = 0> (s, three, minus) y = Reshape(x, t)
        }""",
        **NUMBERS,
    )
    assert lm.from_onnx(model).outputs["y"].shape == (lm.dim("batch"), lm.dim("length"), 3, 4)


def test_sizes_that_meet_are_one_although_their_names_differ():
    model = parse(
        """(float[batch,?] x, float[?,1] mask) => (y) { p = MatMul(x, w) y = Mul(p, mask) }""",
        w=normal(4, 2),
    )
    graph = assert_as_runtime(model, {"x": normal(3, 4), "mask": normal(3, 1)})
    assert [x.shape for x in graph.inputs.values()] == [(lm.dim("batch"), 4), (lm.dim("batch"), 1)]


def test_a_mask_over_past_and_new_tokens_has_the_sum_of_their_lengths():
    model = parse(
        """(float[past] old, float[length] new, float[total] mask) => (y) {
            both = Concat <axis = 0> (old, new) y = Mul(both, mask)
        }"""
    )
    calls = ({"old": normal(p), "new": normal(2), "mask": normal(p + 2)} for p in (0, 3))
    graph = assert_as_runtime(model, *calls, compiled=True)
    with pytest.raises(lm.InputError, match=r"'mask' has the shape \[4\]"):
        run(graph, {"old": normal(1), "new": normal(2), "mask": normal(4)})


def test_a_size_that_is_named_as_a_sum_of_others_is_that_sum():
    model = parse('(float[a] x, float[b] z, float["a + b"] s, float["a + 1"] t) => (x) {}')
    shapes = [x.shape for x in lm.from_onnx(model).inputs.values()]
    assert shapes[2:] == [(lm.dim("a") + lm.dim("b"),), (lm.dim("a + 1"),)]


def test_a_sequence_longer_than_its_table_of_positions_fails_the_call():
    model = parse(
        """(float[length] x) => (y) { n = Shape(x) p = Slice(table, zero, n) y = Add(x, p) }""",
        table=normal(6),
        **NUMBERS,
    )
    graph = assert_as_runtime(model, {"x": normal(1)}, {"x": normal(6)})
    with pytest.raises(lm.InputError, match="length = 7"):
        run(graph, {"x": normal(7)})


def test_sizes_can_be_fixed_or_given_a_range():
    model = parse("(float[batch,length] x) => (y) { y = Neg(x) }")
    graph = lm.from_onnx(model, sizes={"batch": 1, "length": (2, 8)})
    assert graph.outputs["y"].shape == (1, lm.dim("length", 2, 8))


def test_a_size_that_depends_on_how_floats_round_is_refused():
    text = """(float[n] x) => (y) {
        s = Shape(x) f = Cast <to = 1> (s) g = Mul(f, w) k = Cast <to = 7> (g)
        y = ConstantOfShape(k)
    }"""
    with pytest.raises(lm.UnsupportedError, match="ConstantOfShape"):
        lm.from_onnx(parse(text, w=np.float32(0.7)))
    assert lm.from_onnx(parse(text, w=np.float32(0.7)), sizes={"n": 10}).outputs["y"].shape == (7,)
