"""What `grad` takes and refuses, and gradients that PyTorch has no direct twin of."""

import numpy as np
import pytest
import torch

import luminal as lm
from luminal.ir.marks import mark_of
from luminal.ir.ops import Op
from tests.sdk.running import assert_close, draws, run


def values(tensors, **inputs):
    for number, tensor in enumerate(tensors):
        tensor.retrieve(str(number))
    return [*run(tensors[0].graph, inputs).values()]


def test_gradients_come_back_as_their_tensors_were_given():
    graph = lm.Graph()
    a, b = graph.constant([1.0, 2.0]), graph.constant(3.0)
    product = a * b
    loss, weighed = product.square().sum(), lm.grad(product, a, graph.constant([10.0, 100.0]))
    found = [lm.grad(loss, b), *lm.grad(loss, [product, a]), lm.grad(loss, {"a": a})["a"], weighed]
    assert [x.tolist() for x in values(found)] == [30, [6, 12], [18, 36], [18, 36], [30, 300]]


def test_a_gradient_has_a_gradient_even_where_it_is_zero():
    x = lm.Graph().constant([0.0, 1.0], "float64")
    slope = lm.grad((x.exp() - 1).square().sum(), x)
    (bend,) = values([lm.grad(slope.sum(), x)])
    assert_close(bend, np.array([2, 4 * np.e**2 - 2 * np.e]))


def test_the_branch_that_is_not_taken_spoils_nothing():
    x = lm.Graph().constant([-1.0, 0.0, 4.0])
    (slope,) = values([lm.grad(lm.where(x > 0, x.sqrt() + x.log(), 3 * x).sum(), x)])
    assert slope.tolist() == [3, 3, 0.5]


def test_of_several_values_written_to_one_place_only_the_last_has_a_gradient():
    graph = lm.Graph()
    x, new = graph.constant([1.0, 2.0, 3.0]), graph.constant([4.0, 5.0, 6.0])
    written = x.index_put((graph.constant([2, 0, 2]),), new)
    found = values(lm.grad(written, [x, new], graph.constant([10.0, 20.0, 30.0])))
    assert [x.tolist() for x in found] == [[0, 20, 0], [0, 10, 30]]


@pytest.mark.parametrize("length", [0, 1, 5])
def test_nested_scans_have_the_gradients_of_the_loops_that_they_are(length):
    def total(loop, x, weight, start):
        scaled = weight.tanh()

        def outer(time, a, count, b):
            (inner,) = loop(2, lambda _, c: ((c @ scaled).sin() + x[time] * b,), a)
            return inner, count + 1, b * count.sin() + weight[0], (inner * x).sum() * b

        a, _, b, collected = loop(x.shape[0], outer, start, start.new_zeros(()).long(), start)
        return (a * b).sum() + collected.square().sum()

    def unrolled(count, body, *carried):
        collected = []
        for time in range(count):
            results = body(time, *carried)
            carried = results[: len(carried)]
            collected += results[len(carried) :]
        stacked = [torch.stack(collected) if collected else torch.zeros(0)] * (len(carried) > 1)
        return *carried, *stacked

    (draw,), graph = draws("scans", 1), lm.Graph()
    arrays = [draw.array(shape, "float64") / 3 for shape in ((length, 3), (3, 3), (3,))]
    theirs = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = torch.autograd.grad(total(unrolled, *theirs), theirs, materialize_grads=True)
    ours = [graph.input("x", ("length", 3), "float64"), *map(graph.constant, arrays[1:])]
    actual = values(lm.grad(total(graph.scan, *ours), ours), x=arrays[0])
    for found, wanted in zip(actual, expected, strict=True):
        assert_close(found, wanted.numpy())


def test_a_loaded_graph_has_gradients_and_they_can_be_saved(tmp_path):
    graph = lm.Graph()
    graph.input("x", ("n",)).cumprod(0).sum().retrieve("y")
    graph.save(tmp_path / "forward.lmg")
    graph = lm.load(tmp_path / "forward.lmg")
    lm.grad(graph.outputs["y"], graph.inputs["x"]).retrieve("slope")
    graph.save(tmp_path / "both.lmg")
    outputs = run(lm.load(tmp_path / "both.lmg"), {"x": np.float32([2, 3, 4])})
    assert outputs["slope"].tolist() == [1 + 3 + 12, 2 + 8, 6]


def test_products_that_share_an_operand_each_stay_a_contraction():
    graph = lm.Graph()
    x, a, b = (graph.input(name, (8, 8)) for name in "xab")
    lm.grad(((x @ a).sin() + (x @ b).cos()).sum(), x).retrieve()
    nodes = graph.program().nodes
    assert {node.op for node in nodes if node.rank == 3 and node.size == 8**3} == {
        Op.EXPAND,
        Op.MUL,
    }


def test_no_mark_reaches_a_program():
    def program(step):
        graph = lm.Graph()
        x = graph.input("x", (3,))
        graph.scan(2, lambda _, y: step(y), step(x))[0].retrieve("y")
        return graph.program()

    marked = program(lambda x: x.relu().detach())
    assert not any(map(mark_of, marked.nodes))
    assert marked.nodes == program(lambda x: x.maximum(0)).nodes


@pytest.mark.parametrize(
    ("call", "error", "fault"),
    [
        ("grad(x, x)", lm.ShapeError, r"shape \[3\]; sum\(\) it"),
        ("grad(x, x, y[:2])", lm.ShapeError, r"grad_output has the shape \[2\]"),
        ("grad(x.argmax(), x)", lm.DTypeError, "output is int64, and only floats"),
        ("grad(x[ids].sum(), {'ids': ids})", lm.DTypeError, "input ids is int64"),
        ("grad(x.sum(), [x, 2.0])", lm.GraphError, "input 1 is a float; pass a tensor"),
        ("grad(x.sum(), lm.Graph().constant(1.0))", lm.GraphError, "different graphs"),
        ("grad(x.sum(), [x, y])", lm.GraphError, "not depend on the input 1.*allow_unused"),
        ("grad(x.detach().sum(), x)", lm.GraphError, r"other than through integers or detach\(\)"),
        ("grad((x.relu() + (h := x.new_zeros((3,)))).sum(), h)", lm.GraphError, "one number"),
        ("grad(x.argmax().float(), x)", lm.GraphError, "other than through integers"),
    ],
)
def test_what_has_no_gradient_is_refused(call, error, fault):
    graph = lm.Graph()
    names = {name: graph.input(name, (3,)) for name in "xy"}
    with pytest.raises(error, match=fault):
        eval(call, {"lm": lm, "grad": lm.grad, "ids": graph.input("ids", (2,), "int64"), **names})


def test_an_unused_input_may_have_zeros():
    graph = lm.Graph()
    x, y = graph.constant([1.0]), graph.constant([2.0, 3.0])
    assert values([lm.grad(x.sum(), y, allow_unused=True)])[0].tolist() == [0, 0]
