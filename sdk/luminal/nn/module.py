"""Layers that own their weights, under PyTorch's names so that its checkpoints load."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from typing import Generic, ParamSpec, Protocol, TypeVar

import numpy as np

from luminal.errors import GraphError, ShapeError
from luminal.ir import primitives as p
from luminal.ir.dtypes import Array
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal.nn.quantized import Quantized
from luminal.tensor.promotion import as_array
from luminal.tensor.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
M = TypeVar("M")


class Parameter:
    """A weight. Until one is loaded it is `fill`, give or take a uniform `spread`."""

    def __init__(self, *shape: int, fill: float = 0.0, spread: float = 0.0) -> None:
        self.shape = shape
        self._range = (fill - spread, fill + spread)
        self._node: Node | None = None

    @property
    def node(self) -> Node:
        if self._node is None:
            self.draw(np.random.default_rng())
        assert self._node is not None
        return self._node

    def draw(self, rng: np.random.Generator) -> None:
        self._node = p.constant(as_array(rng.uniform(*self._range, self.shape), "float32"))

    def bind(self, node: Node) -> None:
        """Make the weight a value of one graph, such as a state."""
        self._node = node

    def __deepcopy__(self, memo: object) -> Parameter:
        """Nodes never change, and must stay the objects that they are."""
        return copy(self)

    def load(self, data: Array | Quantized, name: str) -> None:
        self._node = data.node(name) if isinstance(data, Quantized) else p.constant(data, name)

    def like(self, x: Tensor) -> Tensor:
        """The weight in the graph of `x`, and in its dtype however the weight is stored."""
        weight = x.wrap(self.node)
        return weight.to(x.dtype) if x.dtype.is_float else weight


class Buffer(Parameter):
    """A weight that is measured rather than learnt, such as a running mean."""


def optional(parameter: Parameter | None, x: Tensor) -> Tensor | None:
    return None if parameter is None else parameter.like(x)


class _Forward(Protocol[P, R]):
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class Module:
    """Subclasses keep parameters and other modules as attributes, and define `forward`."""

    def __call__(self: _Forward[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        return self.forward(*args, **kwargs)

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        for name, member in self._members().items():
            if isinstance(member, Parameter):
                yield prefix + name, member
            elif isinstance(member, Module):
                yield from member.named_parameters(f"{prefix}{name}.")

    def reset_parameters(self, seed: int | None = None) -> None:
        """Draw every weight anew. The same seed gives the same weights."""
        rng = np.random.default_rng(seed)
        for _, parameter in self.named_parameters():
            parameter.draw(rng)

    def state_dict(self) -> dict[str, Array]:
        nodes = {name: parameter.node for name, parameter in self.named_parameters()}
        for name in (name for name, node in nodes.items() if node.op is not Op.CONSTANT):
            raise GraphError(
                f"Weight {name!r} is quantised or is a state, so it has no array of its own. "
                "A compiled model's state_dict() gives its states."
            )
        return {name: node.arg.data for name, node in nodes.items()}

    def load_state_dict(self, state: Mapping[str, object], strict: bool = True) -> None:
        """Replace every weight, or none. Tensors that were already built keep the old ones.

        Unless `strict`, it loads the names that both have, of which there must be one at least.
        """
        parameters = dict(self.named_parameters())
        if not strict and (common := {name: state[name] for name in parameters if name in state}):
            state, parameters = common, {name: parameters[name] for name in common}
        # Batch norms count their training steps in their checkpoints.
        given = {name for name in state if not name.endswith("num_batches_tracked")}
        faults = {
            "lack": parameters.keys() - given,
            "have an unexpected": given - parameters.keys(),
        }
        for verb, names in faults.items():
            if names:
                more = f" and {len(names) - 1} more" if len(names) > 1 else ""
                raise GraphError(f"The weights {verb} {min(names)!r}{more}.")
        arrays = {
            name: x if isinstance(x := state[name], Quantized) else as_array(x)
            for name in parameters
        }
        for name, parameter in parameters.items():
            if arrays[name].shape != parameter.shape:
                raise ShapeError(
                    f"Weight {name!r} has shape {list(arrays[name].shape)}, "
                    f"but its layer needs {list(parameter.shape)}."
                )
        for name, parameter in parameters.items():
            parameter.load(arrays[name], name)

    def _members(self) -> Mapping[str, object]:
        return vars(self)


class ModuleList(Module, Generic[M]):
    def __init__(self, modules: Iterable[M] = ()) -> None:
        self._modules = list(modules)

    def __iter__(self) -> Iterator[M]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> M:
        return self._modules[index]

    def _members(self) -> Mapping[str, object]:
        return {str(index): module for index, module in enumerate(self)}


class Sequential(ModuleList[Callable[[Tensor], Tensor]]):
    """A chain of modules and plain functions, such as `functional.relu`."""

    def __init__(self, *steps: Callable[[Tensor], Tensor]) -> None:
        super().__init__(steps)

    def forward(self, x: Tensor) -> Tensor:
        for step in self:
            x = step(x)
        return x


def as_layer(function: Callable[..., R]) -> Callable[..., Callable[[Tensor], R]]:
    """A layer with no weights: it is made with the arguments that follow the function's first."""

    def layer(*args: object, **options: object) -> Callable[[Tensor], R]:
        options.pop("inplace", None)
        return lambda x: function(x, *args, **options)

    return layer
