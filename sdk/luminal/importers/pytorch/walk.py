"""Lowering a graph of ATen operators one node after another, noting all that cannot be."""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import fx

from luminal.errors import LuminalError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.obstacles import Obstacles
from luminal.importers.pytorch.arrays import dtype_of, to_array
from luminal.importers.pytorch.naming import Names
from luminal.importers.pytorch.operators import FACTORIES, SCALARS, lowering_of
from luminal.importers.pytorch.sizes import read_size, source_of
from luminal.ir.dims import Dim, Expr
from luminal.ir.dtypes import DType
from luminal.ir.node import postorder
from luminal.tensor.arithmetic import where
from luminal.tensor.tensor import Tensor

# Where and how a tensor is stored, which the compiler decides.
_STORAGE = {"device", "layout", "memory_format", "non_blocking", "pin_memory"}
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_NOT_THE_MODEL = (str(Path(torch.__file__).parent) + os.sep, str(Path(__file__).parent) + os.sep)
_BLOCKED = object()  # The value of a node that an obstacle kept from being lowered.


class Walk:
    def __init__(self, graph: Graph, names: Names) -> None:
        self.graph, self.names = graph, names
        self.obstacles = Obstacles()
        self.sizes: dict[str, Dim] = {}
        """The dim that each of PyTorch's symbols stands for."""

    def size(self, value: torch.SymInt | int) -> Dim:
        return value if isinstance(value, int) else read_size(source_of(value), self.sizes)

    def run(self, module: fx.GraphModule, inputs: Sequence[Any], wanted: Sequence[Any]) -> Any:
        """The values of the nodes in `wanted`. An input may be a function that makes its value."""
        given = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        roots = [node for node in wanted if isinstance(node, fx.Node)]
        needed = set(postorder(roots, lambda node: node.all_input_nodes))
        values: dict[fx.Node, Any] = {}
        for node in filter(needed.__contains__, module.graph.nodes):
            with self.obstacles.noting(_operator(node), _place(node, self.names)):
                if node in given:
                    values[node] = given[node]() if callable(given[node]) else given[node]
                elif node.op == "get_attr":
                    values[node] = self._attribute(getattr(module, str(node.target)))
                else:
                    values[node] = self._call(node, values)
            if node not in values:
                values[node] = self._stand_in(node.meta.get("val"))
        return fx.map_arg(wanted, values.__getitem__)

    def retrieve(self, name: str, value: Any) -> None:
        """A number becomes a scalar output. What has no value, as `None`, is left out."""
        if value is not None and not isinstance(value, str):
            (value if isinstance(value, Tensor) else self.graph.full((), value)).retrieve(name)

    def _attribute(self, value: object) -> object:
        return self.graph.constant(to_array(value)) if isinstance(value, torch.Tensor) else value

    def _call(self, node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
        expected = node.meta.get("val")
        if isinstance(expected, torch.SymInt):
            with suppress(UnsupportedError):  # Then it depends on data, and becomes a tensor.
                return self.size(expected)
        lowering = self._lowering(node.target)
        if any(values[source] is _BLOCKED for source in node.all_input_nodes):
            return _BLOCKED
        if str(node.target).startswith("aten.as_strided"):
            _check_dense(node.all_input_nodes[0].meta["val"])
        args, kwargs = fx.map_arg(_arguments(node), values.__getitem__)
        if lowering in FACTORIES.values():
            kwargs = {name: value for name, value in kwargs.items() if name != "dtype"}
            args = (self.graph.zeros((), dtype_of(node.meta["val"].dtype)), *args)
        elif node.target in SCALARS:
            args = tuple(self.graph.full((), x) if isinstance(x, Expr) else x for x in args)
        try:
            inspect.signature(lowering).bind(*args, **kwargs)
        except TypeError:
            raise UnsupportedError("Luminal has the operator, but not in this form.") from None
        return self._checked(lowering(*args, **kwargs), expected)

    def _lowering(self, target: Any) -> Callable[..., Any]:
        if target is torch.ops.higher_order.cond:
            return self._cond
        if (lowering := lowering_of(target)) is not None:
            return lowering
        tags = getattr(target, "tags", ())
        if torch.Tag.nondeterministic_seeded in tags:
            raise UnsupportedError("It is random. Call eval(), or pass the noise as an input.")
        if torch.Tag.dynamic_output_shape in tags:
            raise UnsupportedError("The shape of its result depends on data; use torch.where().")
        raise UnsupportedError("Luminal has no such operator.")

    def _cond(
        self, test: Any, yes: fx.GraphModule, no: fx.GraphModule, operands: Sequence[Any]
    ) -> list[Any]:
        """Both branches are computed, and one is selected."""
        test = test.reshape(()).bool() if isinstance(test, Tensor) else self.graph.full((), test)
        branches = (self.run(branch, operands, results_of(branch)) for branch in (yes, no))
        pairs = list(zip(*branches, strict=True))
        if not all(
            isinstance(x, Tensor) and x.shape == pair[0].shape for pair in pairs for x in pair
        ):
            raise UnsupportedError("Its branches must give tensors of the same shapes.")
        return [where(test, *pair) for pair in pairs]

    def _checked(self, result: Any, expected: Any) -> Any:
        """`result` in the dtype that PyTorch found, if it has the shape that PyTorch found."""
        if isinstance(expected, list | tuple) and isinstance(result, list | tuple):
            return [self._checked(*pair) for pair in zip(result, expected, strict=False)]
        if not isinstance(expected, torch.Tensor) or not isinstance(result, Tensor):
            return result
        pairs = list(zip(result.shape, expected.shape, strict=False))
        if result.ndim != expected.ndim or any(
            isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs
        ):
            raise UnsupportedError(
                f"Luminal's result would be {list(result.shape)}, not {list(expected.shape)}."
            )
        for ours, theirs in pairs:  # PyTorch makes up a symbol for a size that it cannot foresee.
            if isinstance(theirs, torch.SymInt) and theirs.node.expr.is_Symbol:
                self.sizes.setdefault(str(theirs), ours)
        return result.to(dtype_of(expected.dtype))

    def _stand_in(self, expected: Any) -> Any:
        """Something like the result, so that the nodes after an obstacle are tried too."""
        with suppress(LuminalError):
            if isinstance(expected, torch.Tensor):
                shape = [self.size(size) for size in expected.shape]
                return self.graph.zeros(shape, dtype_of(expected.dtype))
        return _BLOCKED


def results_of(module: fx.GraphModule) -> Any:
    return module.graph.output_node().args[0]


def _arguments(node: fx.Node) -> Any:
    """All that may be given by position is, with its default if need be. The rest is by keyword."""
    args, kwargs = list(node.args), dict(node.kwargs)
    schema = getattr(node.target, "_schema", None)
    for parameter in schema.arguments[len(args) :] if schema else ():
        if not parameter.kwarg_only:
            args.append(kwargs.pop(parameter.name, parameter.default_value))

    def translated(value: object) -> DType | object:
        return dtype_of(value) if isinstance(value, torch.dtype) else value

    kept = {k: translated(v) for k, v in kwargs.items() if k not in _STORAGE and v is not None}
    return tuple(map(translated, args)), kept


def _check_dense(tensor: torch.Tensor) -> None:
    """Strides count in PyTorch's memory, which is our order only for a dense tensor."""
    if not tensor.is_contiguous() or tensor.storage_offset() != 0:
        raise UnsupportedError("It reads the memory under a view; call contiguous() first.")


def _operator(node: fx.Node) -> str:
    if node.op != "call_function":
        return f"the tensor {node.name}"
    operator = getattr(node.target, "overloadpacket", None)
    return str(operator or getattr(node.target, "__name__", node.target))


def _place(node: fx.Node, names: Names) -> str:
    """The innermost line outside PyTorch, and the submodule."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    lines = [f"{file}:{line}" for file, line in frames if not file.startswith(_NOT_THE_MODEL)]
    stack = node.meta.get("nn_module_stack") or {}
    modules = [name for path, _ in stack.values() if (name := names.member(path))]
    return ", in ".join([*lines[-1:], *modules[-1:]]) or f"node {node.name}"
