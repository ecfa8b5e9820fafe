"""RNN, GRU and LSTM, each as a scan along a sequence whose length may be dynamic."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from luminal.errors import GraphError
from luminal.importers.onnx.matching import matched
from luminal.importers.onnx.operators import activations as units
from luminal.importers.onnx.operators.registry import choose, lowers
from luminal.nn import functional as F
from luminal.tensor.arithmetic import where
from luminal.tensor.gathering import read
from luminal.tensor.joining import stack
from luminal.tensor.tensor import Tensor

Activation: TypeAlias = Callable[[Tensor], Tensor]

# Each with the number of parameters that it takes, of alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], int]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: x * alpha + beta, 2),
    "elu": (F.elu, 1),
    "hardsigmoid": (units.hard_sigmoid, 2),
    "leakyrelu": (units.leaky_relu, 1),
    "relu": (F.relu, 0),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: (x * beta).tanh() * alpha, 2),
    "sigmoid": (F.sigmoid, 0),
    "softplus": (units.softplus, 0),
    "softsign": (F.softsign, 0),
    "tanh": (F.tanh, 0),
    "thresholdedrelu": (units.thresholded_relu, 1),
}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Direction:
    number: int
    weight: Tensor
    bias: Tensor
    activations: Sequence[Activation]
    clip: float | None

    def recall(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.weight, self.bias)

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else x.clamp(-self.clip, self.clip))


Step: TypeAlias = Callable[..., Sequence[Tensor]]
"""From a direction, the projected input and the states to the next states, the hidden one first."""


@lowers("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    def step(d: _Direction, given: Tensor, hidden: Tensor) -> list[Tensor]:
        return [d.activate(0, given + d.recall(hidden))]

    return _layer(step, ["Tanh"], x, w, r, b, lengths, [hidden], **options)


@lowers("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    def step(d: _Direction, given: Tensor, hidden: Tensor) -> list[Tensor]:
        new, old = given.chunk(3, -1), d.recall(hidden).chunk(3, -1)
        keep, reset = d.activate(0, new[0] + old[0]), d.activate(0, new[1] + old[1])
        late = F.linear(reset * hidden, d.weight.chunk(3)[2], d.bias.chunk(3)[2])
        candidate = d.activate(1, new[2] + (reset * old[2] if linear_before_reset else late))
        return [candidate + keep * (hidden - candidate)]

    return _layer(step, ["Sigmoid", "Tanh"], x, w, r, b, lengths, [hidden], **options)


@lowers("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    def step(d: _Direction, given: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        parts = (given + d.recall(hidden)).chunk(4, -1)

        def gate(which: int, cell: Tensor) -> Tensor:
            if peepholes is None:
                return d.activate(0, parts[which])
            return d.activate(0, parts[which] + peepholes[d.number].chunk(3)[which] * cell)

        admit = gate(0, cell)
        cell = (1 - admit if input_forget else gate(2, cell)) * cell + admit * d.activate(
            1, parts[3]
        )
        return [gate(1, cell) * d.activations[2](cell), cell]

    return _layer(step, ["Sigmoid", "Tanh", "Tanh"], x, w, r, b, lengths, [hidden, cell], **options)


def _layer(
    step: Step,
    usual: list[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    backward, dtype, wide = choose("direction", direction, _BACKWARD), x.dtype, x.dtype.wide
    if w.size(0) != len(backward):
        raise GraphError(f"It is {direction}, but has weights for {w.size(0)} directions.")
    x = matched(x.to(wide).transpose(0, layout), 2, w.size(2))
    b = x.new_zeros(len(backward), 2 * w.size(1)) if b is None else b.to(wide)
    lengths = None if lengths is None else matched(lengths, 0, x.size(1)).unsqueeze(1)
    starts = [
        x.new_zeros(len(backward), x.size(1), r.size(2))
        if state is None
        else matched(state.to(wide).transpose(0, layout), 1, x.size(1))
        for state in initial
    ]
    functions = _activations(
        activations or usual * 2, iter(activation_alpha), iter(activation_beta)
    )
    results = []
    for number, flipped in enumerate(backward):
        input_bias, bias = b[number].chunk(2)
        own = _Direction(
            number, r[number].to(wide), bias, list(islice(functions, len(usual))), clip
        )
        given = F.linear(x, w[number].to(wide), input_bias)
        states = [start[number] for start in starts]
        results.append(_sweep(partial(step, own), given, states, lengths, flipped))
    outputs, *last = (stack(parts).to(dtype) for parts in zip(*results, strict=True))
    return outputs.permute((2, 1, 0, 3) if layout else (1, 0, 2, 3)), *(
        y.transpose(0, layout) for y in last
    )


def _sweep(
    step: Step, given: Tensor, states: Sequence[Tensor], lengths: Tensor | None, backward: bool
) -> list[Tensor]:
    """The hidden state at each time, and then the last states."""
    count = given.shape[0]

    def body(number: Tensor, *states: Tensor) -> list[Tensor]:
        time = (count - 1) - number if backward else number
        following = step(read(given, [0], [time]), *states)
        if lengths is None:
            return [*following, following[0]]
        pairs = zip((*following, following[0]), (*states, given.new_zeros(())), strict=True)
        return [where(time < lengths, new, old) for new, old in pairs]

    *last, outputs = given.graph.scan(count, body, *states)
    return [outputs.flip(0) if backward else outputs, *last]


def _activations(
    names: Sequence[str], alphas: Iterator[float], betas: Iterator[float]
) -> Iterator[Activation]:
    """Each function takes from the lists only the parameters that it has."""
    for name in names:
        function, count = choose("activation", name.lower(), _ACTIVATIONS)
        sources = [("alpha", alphas), ("beta", betas)][:count]
        given = {key: value for key, values in sources for value in islice(values, 1)}
        yield partial(function, **given)
