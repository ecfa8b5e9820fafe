"""Compares the gradients of an expression over our tensors with PyTorch's of the same one."""

from dataclasses import dataclass, field

import numpy as np
import torch

import luminal as lm
from tests.sdk.running import assert_close, draws, from_torch, leaves, run, share_weights, to_torch


@dataclass
class Case:
    """`expression` may use `lib`, `F`, the names in `values`, and `layer`, a module's expression.

    Each float that it gives is weighed at random, and the gradient of their sum is taken for each
    array of floats that it names, and for the layer's weights.
    """

    expression: str
    values: dict
    layer: str | None = None
    reference: str | None = None
    arrays: dict = field(init=False)

    def __post_init__(self):
        named = {*_names(compile(self.expression, "case", "eval"))}
        self.arrays = {name: x for name, x in self.values.items() if name in named}

    def expect(self, dtype):
        self.arrays = {
            name: x.astype(lm.DType(dtype).numpy) if x.dtype.kind == "f" else x
            for name, x in self.arrays.items()
        }
        names = {name: to_torch(x) for name, x in self.arrays.items()}
        wanted = {name: x.requires_grad_() for name, x in names.items() if x.is_floating_point()}
        names |= {"lib": torch, "nn": torch.nn, "F": torch.nn.functional}
        self._layer = self.layer and eval(self.layer, {"nn": lm.nn})
        if self.layer:
            names["layer"] = layer = eval(self.layer, names).eval().to(getattr(torch, dtype))
            share_weights(layer, self._layer)
            wanted |= dict(layer.named_parameters())
        results = leaves(eval(self.reference or self.expression, names))
        results = [y for y in results if y.is_floating_point()]
        (draw,) = draws(self.expression, 1)
        self._weights = [draw.array(y.shape, str(y.dtype).removeprefix("torch.")) for y in results]
        loss = sum((y * to_torch(w)).sum() for y, w in zip(results, self._weights, strict=True))
        found = torch.autograd.grad(loss, [*wanted.values()], materialize_grads=True)
        return dict(zip(wanted, map(from_torch, found), strict=True))

    def build(self, graph, free=(), prefix=""):
        """Retrieves the gradients. The axes in `free` are dynamic. Returns the loss and inputs."""
        names = {}
        for name, x in self.arrays.items():
            shape = [f"n{n}" if i in free and n > 1 else n for i, n in enumerate(x.shape)]
            names[name] = graph.input(prefix + name, shape, x.dtype)
        wanted = {name: x for name, x in names.items() if x.dtype.is_float}
        names |= {"lib": lm, "F": lm.nn.functional, "layer": self._layer}
        results = [y for y in leaves(eval(self.expression, names)) if y.dtype.is_float]
        pairs = zip(results, self._weights, strict=True)
        loss = sum((y.flatten() * _fitted(graph, w, y.numel())).sum() for y, w in pairs)
        gradients = lm.grad(loss, wanted) | (lm.grad(loss, self._layer) if self._layer else {})
        for name, gradient in gradients.items():
            gradient.retrieve(prefix + name)
        return loss, {prefix + name: x for name, x in self.arrays.items()}

    def check(self, free=range(8), dtype="float64"):
        """In the interpreter, with fixed shapes and then with the axes in `free` dynamic."""
        expected = self.expect(dtype)
        for axes in [(), free] if free else [()]:
            graph = lm.Graph()
            assert_all_close(run(graph, self.build(graph, axes)[1]), expected, self.expression)


def check_compiled(cases, free=()):
    """All in one graph, which takes far less time to compile than one for each."""
    graph, inputs, expected = lm.Graph(), {}, {}
    for number, case in enumerate(cases):
        prefix = f"{number} {case.layer or case.expression}: "
        expected |= {prefix + name: x for name, x in case.expect("float32").items()}
        inputs |= case.build(graph, free, prefix)[1]
    actual = run(graph, inputs, compiled=True)
    assert actual.keys() == expected.keys()
    for name, x in expected.items():
        np.testing.assert_allclose(actual[name], x, 1e-4, 2e-5 * (1 + abs(x).max()), err_msg=name)


def assert_all_close(actual, expected, context=""):
    assert actual.keys() == expected.keys()
    for name, x in expected.items():
        assert_close(actual[name], x, f"the gradient for {name} of {context}")


def _fitted(graph, weights, size):
    return graph.constant(weights.ravel()).narrow(0, 0, size)


def _names(code):
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if hasattr(inner, "co_names") else ()
