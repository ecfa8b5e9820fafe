"""Imports a module, and compares its graph with the module itself on other inputs."""

import torch
from torch.utils import _pytree as pytree

import luminal as lm
from luminal.ir.batching import Batching
from luminal.ir.independence import prove
from tests.sdk.running import assert_close, from_torch, run


def module_of(function, **members):
    """A module whose `forward` is `function`, which takes `self` first."""
    module = type("Model", (torch.nn.Module,), {"forward": function})()
    for name, member in members.items():
        setattr(module, name, member)
    return module.eval()


def assert_matches(graph, module, *examples, compiled=False):
    """Each example is the module's arguments by name."""
    model = lm.compile(graph, budget=0) if compiled else lambda inputs: run(graph, inputs)
    for example in examples:
        outputs = model({name: from_torch(tensor) for name, tensor in example.items()})
        with torch.no_grad():
            expected = pytree.tree_leaves(module(**pytree.tree_map(torch.clone, example)))
        tensors = [from_torch(torch.as_tensor(x)) for x in expected if x is not None]
        for (name, actual), wanted in zip(outputs.items(), tensors, strict=True):
            assert_close(actual, wanted, name)


def assert_batches(graph):
    assert isinstance(found := prove(graph.program()), Batching), found
