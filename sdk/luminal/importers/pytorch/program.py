"""From an `ExportedProgram` to a graph: its inputs, weights, state, outputs and conditions."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.utils import _pytree as pytree

from luminal.errors import UnsupportedError
from luminal.graph import Graph
from luminal.importers.pytorch.arrays import dtype_of, to_array
from luminal.importers.pytorch.decomposing import decompositions, recurrent_layers_kept_whole
from luminal.importers.pytorch.naming import input_paths, leaf_names, name_of
from luminal.importers.pytorch.sizes import read_condition, source_of
from luminal.importers.pytorch.walk import Walk, results_of
from luminal.ir import dims
from luminal.ir.dims import LARGEST_DIM, Dim
from luminal.tensor.tensor import Tensor

AxisNames = Mapping[tuple[str, int], str]
"""What to call the dynamic size on an axis of an input."""

# PyTorch asks of every size whether it is 1, to know if it broadcasts or if its stride matters.
_NOT_ONE = re.compile(r"((?! and | or |%).)* != 1")


def to_graph(exported: ExportedProgram, name: str, axis_names: AxisNames) -> Graph:
    with recurrent_layers_kept_whole():
        functional = exported.run_decompositions(decompositions())
    return _Import(functional, name).run(axis_names)


class _Import:
    def __init__(self, exported: ExportedProgram, name: str) -> None:
        self.exported, self.name = exported, name
        self.graph = Graph(name)
        self.walk = Walk(self.graph)
        self.weights: dict[Hashable, Tensor] = {}
        self.states: dict[str, Tensor] = {}
        nodes = exported.graph.find_nodes(op="placeholder")
        self.declared = list(zip(exported.graph_signature.input_specs, nodes, strict=True))
        given = [node for spec, node in self.declared if spec.kind is InputKind.USER_INPUT]
        self.paths = dict(zip(given, input_paths(exported), strict=True))

    def run(self, axis_names: AxisNames) -> Graph:
        self._name_sizes(axis_names)
        inputs = [self._source(spec, node) for spec, node in self.declared]
        module, specs = self.exported.graph_module, self.exported.graph_signature.output_specs
        results = self.walk.run(module, inputs, results_of(module))
        self._require_conditions()
        self.walk.obstacles.refuse(self.name)
        names = iter(leaf_names(self.exported.call_spec.out_spec))
        for spec, value in zip(specs, results, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                self._output(next(names), value)
            elif spec.target in self.states and spec.kind is not OutputKind.USER_INPUT_MUTATION:
                self.states[spec.target].update(value)
        return self.graph

    def _axes(self) -> Iterator[tuple[pytree.KeyPath, int, Any]]:
        for node, path in self.paths.items():
            if isinstance(example := node.meta.get("val"), torch.Tensor):
                yield from ((path, axis, size) for axis, size in enumerate(example.shape))

    def _name_sizes(self, axis_names: AxisNames) -> None:
        """Symbols that the user gave one name become one size, in the range that all allow."""
        names: dict[Any, str] = {}
        for path, axis, size in sorted(
            self._axes(), key=lambda found: (name_of(found[0]), found[1]) not in axis_names
        ):
            for symbol in size.node.expr.free_symbols if isinstance(size, torch.SymInt) else ():
                plain = re.sub(r"\W", "_", f"{name_of(path)}_{axis}")
                names.setdefault(symbol, axis_names.get((name_of(path), axis), plain))
        ranges = self.exported.range_constraints
        for symbol, name in names.items():
            alike = [ranges[other] for other in names if names[other] == name and other in ranges]
            low = max([0, *(limits.lower for limits in alike)])
            high = min([LARGEST_DIM, *(limits.upper for limits in alike)])
            # PyTorch traces as if no size were below 2, but lets the result run on them.
            self.walk.sizes[str(symbol)] = dims.dim(name, int(low) if low > 2 else 1, int(high))

    def _source(self, spec: InputSpec, node: fx.Node) -> object:
        if spec.kind is InputKind.USER_INPUT:
            return self._input(name_of(self.paths[node]), node.meta.get("val"))
        stored = {**self.exported.state_dict, **self.exported.constants}.get(spec.target or "")
        if not isinstance(stored, torch.Tensor) or spec.target is None:
            return None  # The operators that take an object or a token are refused by name.
        if any(
            other.target == spec.target and other.kind is not OutputKind.USER_INPUT_MUTATION
            for other in self.exported.graph_signature.output_specs
        ):
            self.states[spec.target] = self.graph.state(spec.target, to_array(stored))
            return self.states[spec.target]
        return partial(self._weight, spec.target, stored)

    def _input(self, name: str, example: object) -> object:
        """An argument that is no tensor was fixed by the trace."""
        if isinstance(example, torch.SymInt):
            raise UnsupportedError(f"The argument {name} is a dynamic integer; pass a tensor.")
        if not isinstance(example, torch.Tensor):
            return example
        shape = [self.walk.size(size) for size in example.shape]
        return self.graph.input(name, shape, dtype_of(example.dtype))

    def _weight(self, name: str, stored: torch.Tensor) -> Tensor:
        """Tied weights are stored once."""
        array = to_array(stored)
        key = stored.data_ptr(), stored.shape, stored.stride(), stored.dtype
        if key not in self.weights:
            self.weights[key] = self.graph.constant(array, name=name)
        return self.weights[key]

    def _output(self, name: str, value: Any) -> None:
        if value is not None and not isinstance(value, str):
            (value if isinstance(value, Tensor) else self.graph.full((), value)).retrieve(name)

    def _require_conditions(self) -> None:
        """A trace follows one path through the code, and holds only for sizes that take it."""
        known = dict(self.walk.sizes)
        for path, axis, size in self._axes():
            known[f"L{pytree.keystr(path)}.size()[{axis}]"] = self.walk.size(size)
        for source in dict.fromkeys(self._conditions()):
            with self.walk.obstacles.noting("a condition on the sizes", source):
                if not dims.at_most(0, read_condition(source, _as_traced(known))):
                    fault = f"the model was traced for sizes where {_spelled(source, known)}"
                    self.graph.require(read_condition(source, known), fault)

    def _conditions(self) -> Sequence[str]:
        asserted = self.exported.graph.find_nodes(
            op="call_function", target=torch.ops.aten._assert_scalar.default
        )
        tests = [node.args[0].meta["val"] for node in asserted if isinstance(node.args[0], fx.Node)]
        on_sizes = [
            source_of(test)
            for test in tests
            if isinstance(test, torch.SymBool)
            and set(map(str, test.node.expr.free_symbols)) <= self.walk.sizes.keys()
        ]
        found = [*self.exported._guards_code, *on_sizes]
        return [source for source in found if not _NOT_ONE.fullmatch(source)]


def _as_traced(known: Mapping[str, Dim]) -> dict[str, Dim]:
    """The sizes as PyTorch saw them, none below 2. What that settles is no real condition."""
    raised: dict[dims.Name, Dim] = {
        name: dims.dim(name.name, 2, name.bounds[1])
        for name in dims.names(*known.values())
        if name.low < 2 <= name.bounds[1]
    }
    return {source: dims.substitute(size, raised) for source, size in known.items()}


def _spelled(source: str, known: Mapping[str, Dim]) -> str:
    def spell(match: re.Match[str]) -> str:
        text = str(known.get(match[0], match[0]))
        return f"({text})" if " " in text else text

    return re.sub(r"L\[.*?\.size\(\)\[\d+\]|\b[su]\d+\b", spell, source)
