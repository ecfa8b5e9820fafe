"""Steps of training: their weights are states, and their gradients are sums over far rows."""

import pytest

import luminal as lm
from luminal import nn
from luminal_compiler.cpu.schedule import epilogue_loads, strided_loads
from luminal_compiler.terms import extent
from luminal_compiler.tiles import Kind
from tests.compiler.building import TARGETS, WIDE, assert_matches_interpreter, build, plan
from tests.compiler.graphs import normal
from tests.selecting import only


def training_step(rows, width, hidden):
    net = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, width))
    net.reset_parameters(seed=0)
    graph = lm.Graph()
    learner, x = lm.optim.trainable(graph, net), graph.input("x", (*rows, width))
    lm.optim.SGD(learner, 0.5).step(nn.functional.mse_loss(learner(x), x).retrieve("loss"))
    for name, gradient in lm.grad(learner(x).square().mean(), learner).items():
        gradient.retrieve(name)
    return graph.program()


def dots(kernel):
    return [step for step in kernel.steps if step.is_dot]


def test_no_tile_of_a_few_rows_reads_a_learnt_weight_again():
    kernels = plan(training_step((16, 64), 128, 512), target=WIDE).kernels
    products = [kernel for kernel in kernels if any(x.rows for x in dots(kernel))]
    assert len(products) >= 5
    for kernel in products:
        (dot,) = dots(kernel)
        assert dot.vector in kernel.grid
        assert extent(dot.vector) in (128, 512)


@pytest.mark.parametrize("seed", only([0], of=range(4 * len(TARGETS))))
def test_asking_early_for_far_rows_changes_no_result(seed, tmp_path):
    program = training_step(("rows",), 12, 260)  # Too narrow to be summed in chunks.
    built = build(program, tmp_path, seed, target=TARGETS[seed % len(TARGETS)], eager=True)
    steps = [step for kernel in built.plan.kernels for step in dots(kernel)]
    assert any(map(strided_loads, steps))
    assert any(map(epilogue_loads, steps))
    assert_matches_interpreter(built, program, [{"x": normal(n, 12)} for n in (37, 1, 64)])


def test_a_large_state_is_committed_to_its_last_element(tmp_path):
    graph = lm.Graph()
    total = graph.state("total", normal(70_001))
    total.update(total + graph.input("x", (70_001,)))
    (total * 2).retrieve("doubled")
    program = graph.program()
    assert_matches_interpreter(build(program, tmp_path, 0), program, [{"x": normal(70_001)}] * 3)


def test_moments_that_the_update_also_reads_are_stored_once(tmp_path):
    net = nn.Sequential(nn.Linear(24, 40), nn.Tanh(), nn.Linear(40, 24))
    net.reset_parameters(seed=0)
    graph = lm.Graph()
    learner, x = lm.optim.trainable(graph, net), graph.input("x", (50, 24))
    lm.optim.AdamW(learner, 0.01, eps=1e-3).step(learner(x).square().mean().retrieve("loss"))
    built = build(program := graph.program(), tmp_path, 0)
    steps = [step for kernel in built.plan.kernels for step in kernel.steps]
    copies = [x for x in steps if x.axes and x.value.op is Kind.LOAD and x.target.arg.size is None]
    assert not copies
    assert_matches_interpreter(built, program, [{"x": normal(50, 24)}] * 3)
