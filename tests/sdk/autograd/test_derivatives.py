"""Gradients equal PyTorch's, and nothing that has one goes without a case."""

import re

import pytest

import luminal as lm
from luminal.autograd.derivatives import RULES
from luminal.ir.node import toposort
from luminal.ir.ops import Op
from tests.sdk.autograd import cases
from tests.sdk.autograd.cases import VALUES
from tests.sdk.autograd.comparing import Case, check_compiled
from tests.sdk.running import draws

# They give integers, bools, sizes or new constants, or they act on the graph.
NO_GRADIENT = """
    all any argmax argmin argsort bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor bool count_nonzero dim dtype eq ge graph gt int isclose isfinite
    isinf isnan le logical_and logical_not logical_or logical_xor long lt ndim ne new_full new_ones
    new_zeros node numel numpy one_hot retrieve set shape signbit size update wrap
"""
BARRIER = Case("x.contiguous(barrier=True) * x", VALUES, reference="x * x")
OTHERS = [
    BARRIER,
    Case("x.floor_divide(y)", VALUES, reference="x.div(y, rounding_mode='floor')"),
    # PyTorch's slope is a sixth in float32, whatever the dtype.
    Case("F.hardsigmoid(corners)", VALUES, reference="F.relu6(corners + 3) / 6"),
    Case("x.unbind(1), (x * 0 + 1).bfloat16().double()", VALUES),
]


def layer_case(layer, shape):
    return Case("layer(x)", {"x": draws(layer, 1)[0].array(shape, "float64")}, layer)


@pytest.mark.parametrize("expression", cases.METHODS + cases.ACTIVATIONS)
def test_methods_have_pytorchs_gradients_at_fixed_and_dynamic_sizes(expression):
    Case(expression, VALUES).check()


@pytest.mark.parametrize("expression", cases.FUNCTIONAL)
def test_functions_have_pytorchs_gradients(expression):
    Case(expression, VALUES).check(free=())


@pytest.mark.parametrize("case", OTHERS, ids=lambda case: case.expression)
def test_methods_that_pytorch_spells_otherwise_or_that_need_fixed_sizes(case):
    case.check(free=())


@pytest.mark.parametrize(("layer", "shape"), cases.LAYERS)
def test_layers_have_pytorchs_gradients_for_their_weights(layer, shape):
    layer_case(layer, shape).check(free=[0])


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_a_padding_row_learns_nothing(kind):
    Case("layer(places)", VALUES, f"nn.{kind}(3, 2, padding_idx=1)").check()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_gradient_has_the_dtype_of_its_tensor(dtype):
    Case("tied.amax(1), tied.max(0), tied[repeats[:2]], unit.log()", VALUES).check(dtype=dtype)


def test_every_differentiable_method_and_function_has_a_case():
    written = " ".join(
        [*cases.METHODS, *cases.ACTIVATIONS, *cases.FUNCTIONAL, *(x.expression for x in OTHERS)]
    )
    functions = {name: x for name, x in vars(lm.nn.functional).items() if callable(x)}
    del functions["Tensor"], functions["partial"]
    for pattern, members in ((r"(?<!F)\.(\w+)", vars(lm.Tensor)), (r"F\.(\w+)", functions)):
        used = [members.get(name) for name in re.findall(pattern, written)]
        public = {name for name in members if name[0] != "_"}.difference(NO_GRADIENT.split())
        assert [name for name in public if not any(members[name] is x for x in used)] == []


def test_every_primitive_from_floats_to_floats_has_a_rule_and_a_case():
    sources = {Op.INPUT, Op.PARAMETER, Op.CONSTANT, Op.FULL, Op.IOTA}
    exact = {Op.LESS_THAN, Op.EQUAL, Op.AND, Op.OR, Op.XOR, Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.SORT}
    assert set(Op) - sources - exact == {*RULES, Op.SCAN, Op.RESULT}
    met = set()
    for case in (BARRIER, *(Case(expression, VALUES) for expression in cases.METHODS)):
        case.expect("float64")
        loss, _ = case.build(lm.Graph())
        met |= {node.op for node in toposort([loss.node]) if node.dtype.is_float}
    assert RULES.keys() | {Op.RESULT} <= met


def test_compiled_gradients_equal_pytorchs():
    sample = [
        "tied.maximum(rival), tied.max(1), tied.amax(0), x.gather(0, places), x.cumsum(1)",
        "x[repeats] @ y[0, :, None], cube.permute(1, 2, 0)[::2], signal.unfold(2, 3, 2)",
    ]
    check_compiled([Case(expression, VALUES) for expression in sample], free=[0])


@pytest.mark.long
@pytest.mark.parametrize(
    "group", ["ELEMENTWISE", "VIEWS", "INDEXING", "REDUCTIONS", "PRODUCTS", "FUNCTIONAL"]
)
def test_every_case_compiles_to_pytorchs_gradients(group):
    check_compiled([Case(expression, VALUES) for expression in getattr(cases, group)])


@pytest.mark.long
@pytest.mark.parametrize(("layer", "shape"), cases.LAYERS)
def test_every_layer_compiles_to_pytorchs_gradients(layer, shape):
    check_compiled([layer_case(layer, shape)], free=[0])
