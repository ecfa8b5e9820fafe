"""A finished graph: named inputs, outputs and state. This is what is saved, run and compiled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from luminal.errors import GraphError, ShapeError
from luminal.ir import dims, primitives
from luminal.ir.conditions import computable, conditions_of, sizes_in
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node, toposort
from luminal.ir.ops import Op
from luminal.ir.packing import Packing
from luminal.ir.paging import Paging


@dataclass(frozen=True, eq=False)
class State:
    """An input that starts as `initial`, and that `update` replaces after each successful call."""

    node: Node
    initial: Array
    update: Node

    @classmethod
    def blank(cls, node: Node, update: Node) -> "State":
        shape = tuple(dims.evaluate(size, {}) for size in node.shape)
        return cls(node, np.broadcast_to(np.zeros((), node.dtype.numpy), shape), update)

    @property
    def is_blank(self) -> bool:
        """Whether it starts as one zero, broadcast. That takes no room, however large it is."""
        first = self.initial[(slice(1),) * self.initial.ndim]
        pairs = zip(self.initial.shape, self.initial.strides, strict=True)
        repeats = all(size == 1 or not stride for size, stride in pairs)
        return repeats and not any(np.asarray(first).tobytes())


@dataclass(frozen=True)
class Binding:
    """Where a dynamic size is read from: `(shape[axis] - offset) / scale` of an input."""

    name: Name
    input: str
    axis: int
    scale: int
    offset: int


@dataclass(frozen=True, eq=False)
class Program:
    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]
    states: Mapping[str, State] = field(default_factory=dict)
    packing: Packing | None = None
    requirements: Mapping[Dim, str] = field(default_factory=dict)
    """Values that must not be negative in any call, each with what is wrong if it is."""
    paging: Paging | None = None

    def __post_init__(self) -> None:
        if not self.outputs and not self.states:
            raise GraphError("The graph has no output; call retrieve() on a tensor.")
        if any(node.op is Op.SCAN for node in self.roots):
            raise GraphError("A scan has no value of its own; take one of its results.")
        self._check_inputs()
        self._check_states()
        self._check_sizes()

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*self.outputs.values(), *(state.update for state in self.states.values()))

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node, those in the bodies of scans too, sources first."""
        declared = (*self.inputs.values(), *(state.node for state in self.states.values()))
        return toposort((*declared, *self.roots), into_loops=True)

    @cached_property
    def bindings(self) -> tuple[Binding, ...]:
        """The dynamic sizes, in the order in which the inputs first show them."""
        found: dict[Name, Binding] = {}
        for input_name, node in self.inputs.items():
            for axis, size in enumerate(node.shape):
                offset = dict(dims.terms(size)).get((), 0)
                match dims.terms(size - offset):
                    case (((Name() as name,), scale),):
                        found.setdefault(name, Binding(name, input_name, axis, scale, offset))
        return tuple(found.values())

    @cached_property
    def guards(self) -> Mapping[Dim, str]:
        """The conditions that the ranges of the sizes do not settle, to check in order."""
        conditions = [c for node in self.nodes for c in conditions_of(node)]
        for value, fault in self.requirements.items():
            conditions += [*computable(value), (value, fault)]
        unproved: dict[Dim, str] = {}
        for value, fault in conditions:
            if not dims.at_most(0, value):
                unproved.setdefault(value, fault)
        return unproved

    def rewritten(
        self, change: Callable[[Node, Node], Node], *, into_loops: bool = False
    ) -> "Program":
        """Each node gives way to `change(it, it over its new sources)`; within scans if asked."""
        roots = primitives.rewritten(self.roots, change, into_loops=into_loops)
        updates = zip(self.states.items(), roots[len(self.outputs) :], strict=True)
        return replace(
            self,
            outputs=dict(zip(self.outputs, roots, strict=False)),
            states={name: replace(state, update=update) for (name, state), update in updates},
        )

    def _check_inputs(self) -> None:
        declared = [*self.inputs.items(), *((name, s.node) for name, s in self.states.items())]
        for name, node in declared:
            if node.op is not Op.INPUT or node.arg != name:
                raise GraphError(f"{name!r} is declared as an input, but it is {node}.")
        for name in self.inputs.keys() & self.states.keys():
            raise GraphError(f"{name!r} names both an input and a state; rename one.")
        known = {node for _, node in declared}
        for node in toposort(self.roots):
            if node.op in (Op.INPUT, Op.PARAMETER) and node not in known:
                raise GraphError(f"The graph reads {node.op} {node.arg!r} but does not declare it.")

    def _check_states(self) -> None:
        for name, state in self.states.items():
            initial = (state.initial.shape, DType.of(state.initial.dtype))
            if any((node.shape, node.dtype) != initial for node in (state.node, state.update)):
                raise ShapeError(
                    f"State {name!r} starts as {initial[1]}{list(initial[0])}, is read as "
                    f"{state.node} and is replaced by {state.update}; all three must be alike."
                )
        if self.paging is not None:
            self.paging.check(self.inputs, {name: s.node for name, s in self.states.items()})
            if not all(state.is_blank for state in self.states.values()):
                raise GraphError("The caches of a paged step must start blank.")

    def _check_sizes(self) -> None:
        bound = {binding.name for binding in self.bindings}
        used = dims.names(*(size for node in self.nodes for size in sizes_in(node)))
        used |= dims.names(*self.requirements)
        seen: dict[str, Name] = {}
        for name in sorted(used, key=str):
            if (other := seen.setdefault(name.name, name)) != name:
                raise ShapeError(
                    f"Dimension {name.name!r} has two ranges, {other.low}..{other.high} and "
                    f"{name.low}..{name.high}; give it one."
                )
        if self.packing is not None:
            if self.inputs.get(self.packing.offsets.arg) is not self.packing.offsets:
                raise GraphError("The offsets of the packed batch are not an input of the graph.")
            used |= dims.names(self.packing.tokens)
        for name in sorted(used - bound, key=str):
            raise ShapeError(f"No input shows dimension {name.name!r}; make it an input's axis.")
