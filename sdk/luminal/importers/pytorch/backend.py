"""`torch.compile(module, backend="luminal")`: a compiled block inside a PyTorch program.

PyTorch hands over a functional graph, and itself sees to mutated arguments, aliases, conditions on
the sizes, and the backward pass.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch._guards import TracingContext

from luminal.compiled import compile
from luminal.errors import UnsupportedError
from luminal.graph import Graph
from luminal.importers.pytorch.arrays import dtype_of, to_array, to_tensor
from luminal.importers.pytorch.decomposing import decompositions
from luminal.importers.pytorch.naming import Names
from luminal.importers.pytorch.walk import Walk, results_of
from luminal.ir import dims
from luminal.ir.dtypes import Array

_SAMPLES = 16


def backend(
    module: fx.GraphModule, examples: list[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are those of `luminal.compile`, with no search unless they give a `budget`."""
    forward = partial(_Block, {"budget": 0, **(options or {})})
    compiler = aot_autograd(
        fw_compiler=forward, bw_compiler=boxed_nop, decompositions=decompositions()
    )
    return compiler(module, examples)


class _Block:
    """Weights are compiled in, so that they can be packed. Once they differ, they are inputs."""

    _boxed_call = True  # PyTorch passes the arguments as one list.

    def __init__(self, options: Mapping[str, Any], module: fx.GraphModule, _: object) -> None:
        self._compile = partial(_Compiled, module, options)
        metadata = TracingContext.get().fw_metadata
        self._weights = list(metadata.static_input_indices) if metadata else []
        self._first: tuple[list[Hashable], _Compiled] | None = None

    def __call__(self, arguments: list[Any]) -> list[Any]:
        weights = {index: arguments[index] for index in self._weights}
        marks = list(map(_mark, weights.values()))
        if self._first is None:
            self._first = marks, self._compile(weights)
        first_marks, frozen = self._first
        return (frozen if marks == first_marks else self._general)(arguments)

    @cached_property
    def _general(self) -> "_Compiled":
        return self._compile({})


def _mark(weight: torch.Tensor) -> Hashable:
    """A write through `.data` does not count as a version, so some values are compared too."""
    values = to_array(weight).reshape(-1)
    version = None if weight.is_inference() else weight._version
    return weight.data_ptr(), version, values[:: values.size // _SAMPLES + 1].tobytes()


class _Compiled:
    def __init__(
        self, module: fx.GraphModule, options: Mapping[str, Any], fixed: Mapping[int, torch.Tensor]
    ) -> None:
        self._graph = graph = Graph()
        self._walk = walk = Walk(graph, Names("this part of the program"))
        self._feeds: dict[int, Callable[[Any], Array]] = {}
        examples = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        for example in examples:
            self._name_sizes(example)
        inputs = [
            graph.constant(to_array(fixed[index]))
            if index in fixed
            else self._input(index, example)
            for index, example in enumerate(examples)
        ]
        results = walk.run(module, inputs, results_of(module))
        walk.obstacles.refuse(walk.names.model)
        for index, value in enumerate(results):
            walk.retrieve(str(index), value)
        self._returns = [self._return(node) for node in results_of(module)]
        self._model = compile(graph, **options)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        outputs = self._model({str(i): feed(arguments[i]) for i, feed in self._feeds.items()})
        return [give(outputs.get(str(index))) for index, give in enumerate(self._returns)]

    def _name_sizes(self, example: object) -> None:
        for size in example.shape if isinstance(example, torch.Tensor) else [example]:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                low = size.node.shape_env.var_to_range[size.node.expr].lower
                if low >= 0:
                    self._walk.sizes[str(size)] = dims.dim(str(size), int(low))

    def _input(self, index: int, example: Any) -> object:
        if isinstance(example, torch.Tensor):
            if not example.is_cpu:
                raise UnsupportedError(
                    f"The backend takes tensors on the CPU, not {example.device}."
                )
            self._feeds[index] = to_array
            shape = [self._walk.size(size) for size in example.shape]
            return self._graph.input(str(index), shape, dtype_of(example.dtype))
        if not isinstance(example, torch.SymInt):
            return example
        if str(example) in self._walk.sizes:  # A size is read from a shape, here an empty one.
            self._feeds[index] = lambda size: np.empty((size, 0), bool)
            return self._graph.input(str(index), (self._walk.size(example), 0), "bool").shape[0]
        self._feeds[index] = partial(np.array, dtype=np.int64)
        return self._graph.input(str(index), (), "int64")

    @staticmethod
    def _return(node: object) -> Callable[[Any], Any]:
        """PyTorch's later steps count on the order of strides that it traced."""
        expected = node.meta["val"] if isinstance(node, fx.Node) else node
        if not isinstance(expected, torch.Tensor):
            return lambda array: None if array is None else array.item()
        strides = [size if isinstance(size, int) else size.node.hint for size in expected.stride()]
        order = sorted(range(expected.ndim), key=lambda axis: -strides[axis])
        back = np.argsort(order).tolist()
        return lambda array: to_tensor(array).permute(order).contiguous().permute(back)
