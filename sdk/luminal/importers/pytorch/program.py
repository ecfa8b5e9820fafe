"""From an `ExportedProgram` to a graph: its inputs, weights, state and outputs."""

import re
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind

from luminal.errors import UnsupportedError
from luminal.graph import Graph
from luminal.importers.pytorch.arrays import dtype_of, to_array
from luminal.importers.pytorch.conditions import require_conditions
from luminal.importers.pytorch.decomposing import functional
from luminal.importers.pytorch.naming import Names, input_paths, leaf_names, name_of
from luminal.importers.pytorch.walk import Walk, results_of
from luminal.ir import dims
from luminal.ir.dims import LARGEST_DIM
from luminal.tensor.tensor import Tensor

_STATE = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def to_graph(exported: ExportedProgram, names: Names) -> Graph:
    traced = _dynamic_axes(_inputs(exported, names))
    exported = functional(exported)
    for lost, axis in sorted(traced.keys() - _dynamic_axes(_inputs(exported, names)).keys()):
        raise UnsupportedError(
            f"An operator of {names.model} can be decomposed only for one size of axis {axis} of "
            f"{lost!r}; make that axis fixed."
        )
    return _Import(exported, names).run()


def _inputs(exported: ExportedProgram, names: Names) -> dict[fx.Node, str]:
    paths = input_paths(exported)
    return dict(zip(paths, names.inputs or map(name_of, paths.values()), strict=True))


def _dynamic_axes(inputs: Mapping[fx.Node, str]) -> dict[tuple[str, int], set[Any]]:
    """The symbols in the size of each dynamic axis of each input."""
    return {
        (name, axis): size.node.expr.free_symbols
        for node, name in inputs.items()
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }


class _Import:
    def __init__(self, exported: ExportedProgram, names: Names) -> None:
        self.exported, self.names, self.inputs = exported, names, _inputs(exported, names)
        self.graph = Graph(names.model)
        self.walk = Walk(self.graph, names)
        self.stored = {**exported.state_dict, **exported.constants}
        self.weights: dict[Hashable, Tensor] = {}
        self.states = {
            spec.target: self.graph.state(names.member(spec.target), to_array(stored))
            for spec in exported.graph_signature.output_specs
            if spec.kind in _STATE and spec.target
            if isinstance(stored := self.stored[spec.target], torch.Tensor)
        }

    def run(self) -> Graph:
        self._name_sizes()
        module, signature = self.exported.graph_module, self.exported.graph_signature
        placeholders = module.graph.find_nodes(op="placeholder")
        sources = list(map(self._source, signature.input_specs, placeholders))
        results = self.walk.run(module, sources, results_of(module))
        require_conditions(self.exported, self.walk)
        self.walk.obstacles.refuse(self.names.model)
        names = iter(leaf_names(self.exported.call_spec.out_spec))
        for spec, value in zip(signature.output_specs, results, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                self.walk.retrieve(next(names), value)
            elif spec.kind in _STATE and spec.target:
                self.states[spec.target].update(value)
        return self.graph

    def _name_sizes(self) -> None:
        """Symbols that the user gave one name become one size, in the range that all allow."""
        axes, names = _dynamic_axes(self.inputs), dict[Any, str]()
        for place in sorted(axes, key=lambda place: place not in self.names.axes):
            plain = re.sub(r"\W", "_", "_".join(map(str, place)))
            for symbol in axes[place]:
                names.setdefault(symbol, self.names.axes.get(place, plain))
        ranges = self.exported.range_constraints
        for symbol, name in names.items():
            alike = [ranges[other] for other in names if names[other] == name and other in ranges]
            low = max([0, *(limits.lower for limits in alike)])
            high = min([LARGEST_DIM, *(limits.upper for limits in alike)])
            # PyTorch traces as if no size were below 2, but lets the result run on them.
            self.walk.sizes[str(symbol)] = dims.dim(name, int(low) if low > 2 else 1, int(high))

    def _source(self, spec: InputSpec, node: fx.Node) -> object:
        if spec.kind is InputKind.USER_INPUT:
            return self._input(self.inputs[node], node.meta.get("val"))
        if spec.target is None or not isinstance(self.stored.get(spec.target), torch.Tensor):
            return None  # The operators that take an object or a token are refused by name.
        if spec.target in self.states:
            return self.states[spec.target]
        return partial(self._weight, self.names.member(spec.target), self.stored[spec.target])

    def _input(self, name: str, example: object) -> object:
        """An argument that is no tensor was fixed by the trace."""
        if isinstance(example, torch.SymInt):
            raise UnsupportedError(f"The argument {name} is a dynamic integer; pass a tensor.")
        if not isinstance(example, torch.Tensor):
            return example
        shape = [self.walk.size(size) for size in example.shape]
        return self.graph.input(name, shape, dtype_of(example.dtype))

    def _weight(self, name: str, stored: Any) -> Tensor:
        """Tied weights are stored once."""
        array = to_array(stored)
        key = stored.data_ptr(), stored.shape, stored.stride(), stored.dtype
        if key not in self.weights:
            self.weights[key] = self.graph.constant(array, name=name)
        return self.weights[key]
