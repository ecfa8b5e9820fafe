"""Runs graphs, and compares an expression over our tensors with the same one over PyTorch's."""

import zlib

import numpy as np
import torch

import luminal as lm
from luminal.ir import interpreter

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = ["int64", "int32", "int16", "int8", "uint8"]
NUMBERS = FLOATS + INTEGERS
DTYPES = [*NUMBERS, "bool"]

_TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def run(graph, inputs=None, *, compiled=False):
    """The graph's outputs by name, from the interpreter or from compiled code."""
    if compiled:
        return lm.compile(graph, budget=0)(inputs or {})
    return interpreter.run(graph.program(), inputs or {})


def draws(name, count):
    """`count` sources of random cases, which depend on `name` alone."""
    return [Draw(zlib.crc32(f"{name} {number}".encode())) for number in range(count)]


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return tuple(self.int(low, high) for _ in range(count))

    def shape(self, least=0, most=4):
        return self.ints(self.int(least, most), 1, 5)

    def broadcastable(self, shape):
        return tuple(self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :])

    def array(self, shape, dtype="float32"):
        if dtype == "bool":
            values = self.rng.random(shape) < 0.5
        elif dtype in FLOATS:
            values = self.rng.normal(0, 2, shape)
        else:
            values = self.rng.integers(0 if dtype == "uint8" else -9, 10, shape)
        return np.asarray(values).astype(lm.DType(dtype).numpy)

    def indices(self, shape, low, high):
        return np.asarray(self.rng.integers(low, high, shape))


def to_torch(array):
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def from_torch(tensor):
    dtype = lm.DType(str(tensor.dtype).removeprefix("torch."))
    wide = tensor.float() if dtype == "bfloat16" else tensor
    return wide.detach().numpy().astype(dtype.numpy)


def assert_close(actual, expected, context=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if tolerance := _TOLERANCES.get(expected.dtype.name):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=context)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=context)


def same(expression, *, reference=None, dynamic=None, layer=None, **values):
    """Assert that `expression` gives what it gives in PyTorch, or what `reference` gives there.

    It may use `lib`, `F`, the names in `values`, and `layer`, which is an expression for a module
    whose weights both sides share. Arrays become inputs. The graph is built twice: with fixed
    shapes, and with the axes in `dynamic` (by default all that exceed 1) dynamic.
    """
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    theirs = {"lib": torch, "nn": torch.nn, "F": torch.nn.functional, **values}
    theirs |= {name: to_torch(array) for name, array in arrays.items()}
    ours = {"lib": lm, "nn": lm.nn, "F": lm.nn.functional, **values}
    if layer is not None:
        theirs["layer"], ours["layer"] = eval(layer, theirs).eval(), eval(layer, ours)
        share_weights(theirs["layer"], ours["layer"])
    expected = [from_torch(tensor) for tensor in leaves(eval(reference or expression, theirs))]
    if dynamic is None:
        dynamic = {name: range(array.ndim) for name, array in arrays.items()}
    shown = values | {name: f"{a.dtype}{list(a.shape)}" for name, a in arrays.items()}
    for axes in [{}, dynamic] if dynamic else [{}]:
        graph = lm.Graph()
        for name, array in arrays.items():
            free = axes.get(name, ())
            shape = [f"n{n}" if i in free and n > 1 else n for i, n in enumerate(array.shape)]
            ours[name] = graph.input(name, shape, array.dtype)
        for number, tensor in enumerate(leaves(eval(expression, ours))):
            tensor.retrieve(str(number))
        context = f"{layer or ''} {expression} with {shown}, dynamic {axes}"
        for actual, wanted in zip(run(graph, arrays).values(), expected, strict=True):
            assert_close(actual, wanted, context)


def share_weights(theirs, ours):
    generator = torch.Generator().manual_seed(0)
    for name, weight in theirs.state_dict().items():
        if weight.is_floating_point():
            weight.uniform_(0.5 if "running_var" in name else -0.6, 0.6, generator=generator)
    if theirs.state_dict():
        ours.load_state_dict(theirs.state_dict())


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]
