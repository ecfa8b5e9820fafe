"""Recurrent cells, and layers that scan them along a sequence whose length may be dynamic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from luminal.errors import GraphError, ShapeError
from luminal.nn.linear import linear
from luminal.nn.module import Module, Parameter, optional
from luminal.tensor.gathering import read
from luminal.tensor.joining import cat, stack
from luminal.tensor.promotion import wide_type
from luminal.tensor.tensor import Tensor


@dataclass(frozen=True)
class _Kind:
    """`update` gives the next states from both projections and the states, the hidden one first."""

    gates: int
    states: int
    update: Callable[..., tuple[Tensor, ...]]


def _elman(
    activation: Callable[[Tensor], Tensor], given: Tensor, recalled: Tensor, hidden: Tensor
) -> tuple[Tensor]:
    return (activation(given + recalled),)


def _gru(given: Tensor, recalled: Tensor, hidden: Tensor) -> tuple[Tensor]:
    (r, z, n), (hidden_r, hidden_z, hidden_n) = given.chunk(3, -1), recalled.chunk(3, -1)
    candidate = (n + (r + hidden_r).sigmoid() * hidden_n).tanh()
    return (candidate + (z + hidden_z).sigmoid() * (hidden - candidate),)


def _lstm(given: Tensor, recalled: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, candidate, emit = (given + recalled).chunk(4, -1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


_GRU, _LSTM = _Kind(3, 1, _gru), _Kind(4, 2, _lstm)


def _plain(nonlinearity: str) -> _Kind:
    if nonlinearity not in ("tanh", "relu"):
        raise GraphError(f"nonlinearity is {nonlinearity!r}; use 'tanh' or 'relu'.")
    return _Kind(1, 1, partial(_elman, Tensor.tanh if nonlinearity == "tanh" else Tensor.relu))


class _Cell(Module):
    def __init__(self, kind: _Kind, input_size: int, hidden_size: int, bias: bool) -> None:
        self.kind, self.hidden_size = kind, hidden_size
        parameter = partial(Parameter, kind.gates * hidden_size, spread=hidden_size**-0.5)
        self.weight_ih, self.weight_hh = parameter(input_size), parameter(hidden_size)
        self.bias_ih = parameter() if bias else None
        self.bias_hh = parameter() if bias else None

    def project(self, x: Tensor) -> Tensor:
        return linear(x, self.weight_ih.like(x), optional(self.bias_ih, x))

    def advance(self, given: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, ...]:
        recalled = linear(states[0], self.weight_hh.like(given), optional(self.bias_hh, given))
        return self.kind.update(given, recalled, *states)

    def step(self, x: Tensor, states: Sequence[Tensor] | None) -> list[Tensor]:
        wide = x.to(wide_type(x.dtype))
        start = _starting(self.kind, states, wide.new_zeros(*x.shape[:-1], self.hidden_size))
        return [state.to(x.dtype) for state in self.advance(self.project(wide), start)]

    def sweep(self, x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The hidden state after each step along the first axis, and the last states."""
        given = self.project(x)  # One large product here is far faster than one in each step.

        def body(time: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
            following = self.advance(read(given, [0], [time]), states)
            return *following, following[0]

        *last, outputs = x.graph.scan(x.shape[0], body, *states)
        return outputs, last


def _starting(kind: _Kind, states: Sequence[Tensor] | None, zeros: Tensor) -> list[Tensor]:
    if states is None:
        return [zeros] * kind.states
    if [state.shape for state in states] != [zeros.shape] * kind.states:
        found = " and ".join(str(list(state.shape)) for state in states)
        raise ShapeError(f"Expected {kind.states} starting states of {list(zeros.shape)}: {found}.")
    return [state.to(zeros.dtype) for state in states]


class RNNCell(_Cell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
    ) -> None:
        super().__init__(_plain(nonlinearity), input_size, hidden_size, bias)

    def forward(self, x: Tensor, hx: Tensor | None = None) -> Tensor:
        return self.step(x, None if hx is None else [hx])[0]


class GRUCell(_Cell):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(_GRU, input_size, hidden_size, bias)

    def forward(self, x: Tensor, hx: Tensor | None = None) -> Tensor:
        return self.step(x, None if hx is None else [hx])[0]


class LSTMCell(_Cell):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(_LSTM, input_size, hidden_size, bias)

    def forward(self, x: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        hidden, cell = self.step(x, hx)
        return hidden, cell


class _Layers(Module):
    kind: _Kind

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.hidden_size, self.batch_first = hidden_size, batch_first
        directions = 2 if bidirectional else 1
        widths = [input_size, *[directions * hidden_size] * (num_layers - 1)]
        self.layers = [
            [_Cell(self.kind, width, hidden_size, bias) for _ in range(directions)]
            for width in widths
        ]

    def _members(self) -> Mapping[str, object]:
        return {
            f"{name}_l{depth}{suffix}": parameter
            for depth, cells in enumerate(self.layers)
            for suffix, cell in zip(("", "_reverse"), cells, strict=False)
            for name, parameter in cell.named_parameters()
        }

    def run(self, x: Tensor, states: Sequence[Tensor] | None) -> list[Tensor]:
        """The last layer's outputs, and then each kind of state, stacked over all cells."""
        if x.ndim not in (2, 3):
            raise ShapeError(f"A sequence has two axes, or three in a batch, not {list(x.shape)}.")
        dtype, time = x.dtype, -2 if self.batch_first else 0
        x = x.to(wide_type(dtype)).movedim(time, 0)
        zeros = x.new_zeros(sum(map(len, self.layers)), *x.shape[1:-1], self.hidden_size)
        starts = zip(*_starting(self.kind, states, zeros), strict=True)
        ends = []
        for cells in self.layers:
            outputs = []
            for cell, flipped in zip(cells, ([], [0]), strict=False):
                output, last = cell.sweep(x.flip(flipped), next(starts))
                outputs.append(output.flip(flipped))
                ends.append(last)
            x = cat(outputs, -1)
        return [y.to(dtype) for y in (x.movedim(0, time), *map(stack, zip(*ends, strict=True)))]


class RNN(_Layers):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        **options: bool,
    ) -> None:
        self.kind = _plain(nonlinearity)
        super().__init__(input_size, hidden_size, num_layers, **options)

    def forward(self, x: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs, hidden = self.run(x, None if hx is None else [hx])
        return outputs, hidden


class GRU(_Layers):
    kind = _GRU

    def forward(self, x: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs, hidden = self.run(x, None if hx is None else [hx])
        return outputs, hidden


class LSTM(_Layers):
    kind = _LSTM

    def forward(
        self, x: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        outputs, hidden, cell = self.run(x, hx)
        return outputs, (hidden, cell)
