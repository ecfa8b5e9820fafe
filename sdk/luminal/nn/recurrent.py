"""Recurrent cells and layers, with their weights under PyTorch's names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

from luminal.nn import recurrence
from luminal.nn.module import Module, Parameter, optional
from luminal.tensor.tensor import Tensor


class _Cell(Module):
    def __init__(
        self, kind: recurrence.Kind, input_size: int, hidden_size: int, bias: bool
    ) -> None:
        self.kind = kind
        parameter = partial(Parameter, kind.gates * hidden_size, spread=hidden_size**-0.5)
        self.weight_ih, self.weight_hh = parameter(input_size), parameter(hidden_size)
        self.bias_ih = parameter() if bias else None
        self.bias_hh = parameter() if bias else None

    def like(self, x: Tensor) -> recurrence.Cell:
        x = x.to(x.dtype.wide)
        weights = self.weight_ih.like(x), self.weight_hh.like(x)
        return recurrence.Cell(
            self.kind, *weights, optional(self.bias_ih, x), optional(self.bias_hh, x)
        )


class RNNCell(_Cell):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
    ) -> None:
        super().__init__(recurrence.elman(nonlinearity), input_size, hidden_size, bias)

    def forward(self, x: Tensor, hx: Tensor | None = None) -> Tensor:
        return self.like(x).step(x, None if hx is None else [hx])[0]


class GRUCell(_Cell):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(recurrence.GRU, input_size, hidden_size, bias)

    def forward(self, x: Tensor, hx: Tensor | None = None) -> Tensor:
        return self.like(x).step(x, None if hx is None else [hx])[0]


class LSTMCell(_Cell):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(recurrence.LSTM, input_size, hidden_size, bias)

    def forward(self, x: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        hidden, cell = self.like(x).step(x, hx)
        return hidden, cell


class _Layers(Module):
    kind: recurrence.Kind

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
        self.batch_first = batch_first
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
        layers = [[cell.like(x) for cell in cells] for cells in self.layers]
        return recurrence.run(layers, x, states, self.batch_first)


class RNN(_Layers):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        **options: bool,
    ) -> None:
        self.kind = recurrence.elman(nonlinearity)
        super().__init__(input_size, hidden_size, num_layers, **options)

    def forward(self, x: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs, hidden = self.run(x, None if hx is None else [hx])
        return outputs, hidden


class GRU(_Layers):
    kind = recurrence.GRU

    def forward(self, x: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs, hidden = self.run(x, None if hx is None else [hx])
        return outputs, hidden


class LSTM(_Layers):
    kind = recurrence.LSTM

    def forward(
        self, x: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        outputs, hidden, cell = self.run(x, hx)
        return outputs, (hidden, cell)
