"""Training follows PyTorch's, step by step."""

import numpy as np
import pytest
import torch

import luminal as lm
from luminal import nn
from luminal.ir import interpreter
from tests.benchmarks import training
from tests.sdk.running import draws, share_weights

NET = "nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))"


def lessons(count):
    for number, draw in enumerate(draws("lessons", count)):
        rows = draw.int(2, 9)
        rate = np.array(0.1 / (1 + number), np.float32)
        yield {"x": draw.array((rows, 4)), "labels": draw.indices(rows, 0, 3), "rate": rate}


def trained_twins(optimizer, max_norm, compiled):
    ours, theirs = eval(NET, {"nn": nn}), eval(NET, {"nn": torch.nn}).eval()
    share_weights(theirs, ours)
    graph = lm.Graph()
    learner = lm.optim.trainable(graph, ours)
    logits = learner(graph.input("x", ("rows", 4)))
    loss = nn.functional.cross_entropy(logits, graph.input("labels", ("rows",), "int64"))
    gradients = lm.grad(loss, learner)
    gradients = lm.optim.clip_grad_norm(gradients, max_norm) if max_norm else gradients
    eval(optimizer, {**vars(lm.optim), "w": learner, "lr": graph.input("rate", ())}).apply(
        gradients
    )
    peer = eval(optimizer, {**vars(torch.optim), "w": theirs.parameters(), "lr": 0})

    state, model = {}, lm.compile(graph, budget=0) if compiled else None
    for lesson in lessons(6):
        model(lesson) if compiled else interpreter.run(graph.program(), lesson, state)
        peer.zero_grad()
        x, labels = torch.tensor(lesson["x"]), torch.tensor(lesson["labels"])
        torch.nn.functional.cross_entropy(theirs(x), labels).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or np.inf)
        peer.param_groups[0]["lr"] = lesson["rate"].item()
        peer.step()
    ours.load_state_dict(model.state_dict() if compiled else state, strict=False)
    return ours.state_dict(), theirs.state_dict()


@pytest.mark.parametrize(
    ("optimizer", "max_norm", "compiled"),
    [
        ("SGD(w, lr)", None, False),
        ("SGD(w, lr, 0.9, weight_decay=0.1)", None, False),
        ("SGD(w, lr, momentum=0.5, nesterov=True)", 0.3, False),
        ("AdamW(w, lr, (0.8, 0.9), 1e-3, 0.2)", 0.3, False),
        ("AdamW(w, lr, betas=(0.0, 0.5), weight_decay=0)", None, False),
        ("AdamW(w, lr)", None, False),
        pytest.param("AdamW(w, lr)", 0.3, True, marks=pytest.mark.long),
    ],
)
def test_weights_follow_pytorchs(optimizer, max_norm, compiled):
    ours, theirs = trained_twins(optimizer, max_norm, compiled)
    for name, weight in ours.items():
        np.testing.assert_allclose(weight, theirs[name], atol=2e-5, err_msg=name)


@pytest.mark.long
def test_a_compiled_transformer_learns_as_pytorchs_does_with_a_search():
    shape = (2, 32, 2, 3, 20)
    model = training.gpt(nn, *shape[:3])
    model.reset_parameters(seed=0)
    steps = lm.compile(training.step_graph(model, *shape[3:]), budget=5)
    peer = training.torch_step(model, shape)
    ids, targets = draws("texts", 1)[0].indices((2, *shape[3:]), 0, training.VOCABULARY)
    batch = {"ids": ids, "targets": targets}
    ours, theirs = ([step(batch)["loss"] for _ in range(20)] for step in (steps, peer))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    assert ours[-1] < ours[0] - 1


def test_a_shared_weight_is_one_state_and_the_module_itself_stays_as_it_was():
    first, second, graph = nn.Linear(1, 1, False), nn.Linear(1, 1, False), lm.Graph()
    first.load_state_dict({"weight": np.float16([[3]])})
    second.weight = first.weight
    learner = lm.optim.trainable(graph, nn.Sequential(first, second), "net.")
    lm.optim.SGD(learner, 0.25).step(learner(graph.ones((1,))).sum())
    interpreter.run(graph.program(), {}, state := {})
    assert {name: (x.dtype, x.item()) for name, x in state.items()} == {
        "net.0.weight": (np.float32, 3 - 0.25 * 6)
    }
    assert first.state_dict()["weight"].item() == 3


def test_a_seed_decides_the_weights():
    def drawn(seed):
        (layer := nn.Linear(3, 2)).reset_parameters(seed)
        return layer.state_dict()["weight"].tolist()

    assert drawn(1) == drawn(1) != drawn(2)


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        ("SGD(net).step(net(w).sum())", "'weight' is not a state.*trainable"),
        ("SGD([x]).step(x.sum())", "'0' is not a state"),
        ("SGD([w]).apply({'v': w})", "no weight 'v'"),
        ("SGD([w]).apply({'0': w[:1]})", r"shape \[2\], and its gradient \[1\]"),
        ("SGD([]).step(w.sum())", "at least one weight"),
        ("SGD([w], -1).step(w.sum())", "lr is -1"),
        ("AdamW([w], betas=(0.9, 1)).step(w.sum())", "beta is 1; it must be .* below 1"),
        ("trainable(w.graph, trainable(w.graph, net), 'again')", "is a state already"),
        ("trainable(w.graph, net).state_dict()", "compiled model's state_dict"),
        ("net.load_state_dict({'other.weight': [[1.0, 2.0]]}, strict=False)", "lack 'bias'"),
        ("F.cross_entropy(x[None], x.long())", r"need integer classes of \[1\]"),
        ("F.mse_loss(x[:, None], x)", r"must have the shape \[2, 1\]"),
        ("F.l1_loss(x, x, reduction='max')", "reduction is 'max'"),
    ],
)
def test_mistakes_are_named(call, fault):
    graph = lm.Graph()
    names = {"x": graph.input("x", (2,)), "w": graph.state("w", [1.0, 2.0]), "F": nn.functional}
    with pytest.raises(lm.LuminalError, match=fault):
        eval(call, {**vars(lm.optim), "net": nn.Linear(2, 1), **names})
