import numpy as np
import pytest

import luminal as lm
from tests.sdk.importers.onnx.models import parse, run


def refusal(text, **options):
    with pytest.raises(lm.UnsupportedError) as raised:
        lm.from_onnx(parse(text, **options))
    return str(raised.value)


def test_every_unsupported_operator_is_listed_at_once_with_its_places():
    message = refusal(
        """(float[4] x, bool flag) => (y) {
            [first] a = NonZero(x)
            [second] b = NonZero(a)
            [fine] c = Cast <to = 1> (b)
            [fused] d = com.microsoft.BiasGelu(c, c)
            [choice] e = If(flag) <
                then_branch = yes () => (u) { [inner] u = Unique(d) },
                else_branch = no () => (v) { v = Neg(d) }
            >
            [call] y = local.Noisy(e)
        }
        <domain: "local", opset_import: ["": 21]>
        Noisy (p) => (q) { q = RandomNormalLike(p) }"""
    )
    assert message.splitlines()[1:] == [
        "  NonZero: The shape of its result depends on data.",
        "    at node 'first'",
        "    at node 'second'",
        "  com.microsoft.BiasGelu: It is ONNX Runtime's own; use the model as it was before that "
        "optimised it.",
        "    at node 'fused'",
        "  Unique: The shape of its result depends on data.",
        "    at node 'inner' in then_branch of If node 'choice'",
        "  RandomNormalLike: It is random, and a graph gives the same result each time.",
        "    at node 0 in Noisy node 'call'",
    ]


def test_an_operator_that_no_output_needs_is_no_obstacle():
    model = parse("(float[1] x) => (y) { unused = NonZero(x) y = Neg(x) }")
    assert run(model, {"x": np.float32([2])})[0].tolist() == [-2]


def test_a_shape_that_is_an_input_is_named_and_can_be_made_a_constant():
    text = "(float[6] x, int64[2] layout) => (y) { y = Reshape(x, layout) }"
    assert "at node 0 (input 'layout')" in refusal(text)
    graph = lm.from_onnx(parse(text), constants={"layout": [3, 2]})
    assert (list(graph.inputs), graph.outputs["y"].shape) == (["x"], (3, 2))


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("(string[2] x) => (y) { y = Identity(x) }", "no element type string"),
        ("(float[2] x) => (y) { y = Cast <to = 17> (x) }", "no element type float8e4m3fn"),
        ("(seq(float[2]) x) => (y) { y = SequenceLength(x) }", "sequence type"),
        ("(float[] x) => (y) { y = Neg(x) }", "rank is not declared"),
        ("(float[2] x) => (y) { y = SequenceConstruct(x) }", "is a sequence"),
        ("(float[2] x, float[3] z) => (y) { y = Add(x, z) }", "must have the size"),
        ("(float[2] x, double[2] z) => (y) { y = Add(x, z) }", "mix float32 and float64"),
        ("(float[2] x) => (y) { y = Add(x) }", "cannot have 1 inputs"),
        ("(float[2] x) => (y) { y = Relu <slope = 2.0> (x) }", "no attribute 'slope'"),
        ("(float[2] x) => (y) { y = Softmax <axis = 0.0> (x) }", "no attribute 'axis' of that"),
        ("(float[2] x) => (y) { y = Softmax <axis = 3> (x) }", "has no axis 3"),
        ("(float[2] x) => (y) { y = Cast(x) }", "'to' is missing"),
        ("(float[1,1,4] x) => (y) { y = MaxPool <kernel_shape = [2], pads = [1]> (x) }", "pads"),
        ("(float[2] x, bool t) => (y) { y = Dropout(x, , t) }", "training mode"),
    ],
)
def test_a_node_that_cannot_be_honoured_is_refused_with_the_reason(text, fault):
    assert fault in refusal(text)


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_whose_meaning_we_do_not_know_is_refused(opset):
    assert f"opset {opset}" in refusal("(float[2] x) => (y) { y = Add(x, x) }", opset=opset)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("{ y = Add(x, z) z = Neg(y) }", "incomplete or cyclic"),
        (
            """{ y = local.F(x) } <domain: "local", opset_import: ["": 21]> F (a, b) => (b) {}""",
            "'y' comes from an input that was left out",
        ),
        ("{ y = Add(x, ghost) }", "nothing makes 'ghost'"),
        (
            """{ y = local.F(x) }
            <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }""",
            "call themselves",
        ),
    ],
)
def test_a_value_that_nothing_makes_is_a_fault_of_the_file(text, fault):
    with pytest.raises(lm.FormatError, match=fault):
        lm.from_onnx(parse(f"(float[2] x) => (y) {text}"))


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"sizes": {"bach": 1}}, r"no dynamic size 'bach'; it has \['batch'\]"),
        ({"sizes": {"batch": "1"}}, r"give a size or \(least, greatest\)"),
        ({"sizes": {"batch": (5, 2)}}, r"range 5\.\.2"),
        ({"constants": {"z": 1}}, r"no input 'z'; it has \['x'\]"),
    ],
)
def test_a_mistaken_option_is_explained(options, fault):
    with pytest.raises(lm.GraphError, match=fault):
        lm.from_onnx(parse("(float[batch] x) => (y) { y = Neg(x) }"), **options)
