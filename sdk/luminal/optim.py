"""Optimisers. Weights and moments are states of the graph, and a step says what replaces them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from luminal.autograd import by_name, grad, learnt
from luminal.errors import GraphError, ShapeError, UnsupportedError
from luminal.graph import Graph
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal.nn.module import Module
from luminal.tensor.tensor import Tensor

__all__ = ["SGD", "AdamW", "Optimizer", "clip_grad_norm", "trainable"]

M = TypeVar("M", bound=Module)


def trainable(graph: Graph, module: M, prefix: str = "") -> M:
    """A copy of `module` whose weights are states of `graph`, each named `prefix` and its name.

    Sixteen-bit weights become float32, or most updates would be rounded away.
    """
    learner = deepcopy(module)
    for name, weight in learnt(learner).items():
        if weight.node.op is not Op.CONSTANT or not weight.node.dtype.is_float:
            raise UnsupportedError(
                f"Weight {name!r} is quantised, or is a state already; load floats to train it."
            )
        state = graph.state(prefix + name, weight.node.arg.data, weight.node.dtype.wide)
        weight.bind(state.node)
    return learner


def clip_grad_norm(gradients: Mapping[str, Tensor], max_norm: float) -> dict[str, Tensor]:
    """The gradients, scaled alike so that the norm of them all is at most `max_norm`."""
    norm = reduce(Tensor.add, (g.square().sum() for g in gradients.values())).sqrt()
    scale = (max_norm / (norm + 1e-6)).clamp(max=1)
    return {name: g * scale for name, g in gradients.items()}


@dataclass(frozen=True, eq=False)
class Optimizer(ABC):
    """`weights` are states, or a module from `trainable`. `lr` may be a tensor of the graph."""

    weights: Module | Mapping[str, Tensor] | Sequence[Tensor]
    lr: float | Tensor = 1e-3

    def step(self, loss: Tensor) -> None:
        """Make each call of the graph one step down `loss`."""
        self.apply(grad(loss, by_name(self.weights, loss)))

    def apply(self, gradients: Mapping[str, Tensor]) -> None:
        """The same, with gradients named as `grad` names them. A weight with none stays."""
        _check_range("lr", self.lr)
        if not gradients:
            raise GraphError("There are no gradients; give the optimiser at least one weight.")
        weights = by_name(self.weights, next(iter(gradients.values())))
        for name, g in gradients.items():
            _check_pair(name, weights.get(name), g)
        self._update([(weights[name], g) for name, g in gradients.items()])

    @abstractmethod
    def _update(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Say what replaces each weight, given its gradient."""


@dataclass(frozen=True, eq=False)
class SGD(Optimizer):
    momentum: float = 0.0
    _: KW_ONLY
    weight_decay: float = 0.0
    nesterov: bool = False

    def _update(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        _check_range("momentum", self.momentum)
        _check_range("weight_decay", self.weight_decay)
        for weight, g in pairs:
            g = g + weight * self.weight_decay if self.weight_decay else g
            if self.momentum:
                velocity = _decayed(weight, "momentum_buffer", self.momentum, g)
                g = g + velocity * self.momentum if self.nesterov else velocity
            weight.update(weight - g * self.lr)


@dataclass(frozen=True, eq=False)
class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01

    def _update(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        for name, value in (("eps", self.eps), ("weight_decay", self.weight_decay)):
            _check_range(name, value)
        for beta in self.betas:
            _check_range("A beta", beta, below=1)
        (first, _), (fast, slow) = pairs[0], self.betas
        done = first.graph.state(f"{first.node.arg}:step", 0, DType.INT64)
        done.update(done + 1)
        # The moments start at zero. This is the share of them that gradients have filled so far.
        filled = [1 - beta ** (done + 1).double() for beta in self.betas]
        rate, stretch = self.lr / filled[0], filled[1].rsqrt()
        for weight, g in pairs:
            mean = _decayed(weight, "exp_avg", fast, g * (1 - fast))
            power = _decayed(weight, "exp_avg_sq", slow, g * g * (1 - slow))
            size = power.sqrt() * stretch.to(weight.dtype) + self.eps
            kept = weight * (1 - self.lr * self.weight_decay)
            weight.update(kept - mean * rate.to(weight.dtype) / size)


def _decayed(weight: Tensor, role: str, decay: float, addend: Tensor) -> Tensor:
    """The next value of a new state, which starts as zeros."""
    shape = [size for size in weight.shape if isinstance(size, int)]
    zeros = np.broadcast_to(np.zeros((), weight.dtype.numpy), shape)
    state = weight.graph.state(f"{weight.node.arg}:{role}", zeros)
    following = state * decay + addend
    state.update(following)
    return following


def _check_pair(name: str, weight: Tensor | None, gradient: Tensor) -> None:
    if not isinstance(weight, Tensor):
        raise GraphError(f"The optimiser has no weight {name!r}; name gradients as grad() does.")
    if weight.node.op is not Op.INPUT or weight.node.arg in weight.graph.inputs:
        raise GraphError(
            f"Weight {name!r} is not a state, so it cannot change; make it with Graph.state(), "
            "or use the module that optim.trainable() gives."
        )
    if gradient.shape != weight.shape:
        raise ShapeError(
            f"Weight {name!r} has the shape {list(weight.shape)}, and its gradient "
            f"{list(gradient.shape)}; they must be alike."
        )


def _check_range(name: str, value: float | Tensor, below: float = math.inf) -> None:
    if not isinstance(value, Tensor) and not 0 <= value < below:
        raise GraphError(f"{name} is {value}; it must be at least 0 and below {below}.")
