"""The arithmetic of recurrent cells, and the scan along a sequence whose length may be dynamic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from luminal.errors import GraphError, ShapeError
from luminal.ir.dims import Shape
from luminal.nn.linear import linear
from luminal.tensor.gathering import read
from luminal.tensor.joining import cat, stack
from luminal.tensor.shapes import common_size
from luminal.tensor.tensor import Tensor


@dataclass(frozen=True)
class Kind:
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


GRU, LSTM = Kind(3, 1, _gru), Kind(4, 2, _lstm)


def elman(nonlinearity: str) -> Kind:
    if nonlinearity not in ("tanh", "relu"):
        raise GraphError(f"nonlinearity is {nonlinearity!r}; use 'tanh' or 'relu'.")
    return Kind(1, 1, partial(_elman, Tensor.tanh if nonlinearity == "tanh" else Tensor.relu))


@dataclass(frozen=True, eq=False)
class Cell:
    """It computes in at least float32. `weight_hr` projects the hidden state of an LSTM."""

    kind: Kind
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None

    def step(self, x: Tensor, states: Sequence[Tensor] | None) -> list[Tensor]:
        wide = x.to(x.dtype.wide)
        following = self._advance(self._project(wide), self.starting(wide, x.shape[:-1], states))
        return [state.to(x.dtype) for state in following]

    def sweep(self, x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The hidden state after each step along the first axis, and the last states."""
        given = self._project(x)  # One large product here is far faster than one in each step.

        def body(time: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
            following = self._advance(read(given, [0], [time]), states)
            return *following, following[0]

        *last, outputs = x.graph.scan(x.shape[0], body, *states)
        return outputs, last

    def starting(self, x: Tensor, batch: Shape, states: Sequence[Tensor] | None) -> list[Tensor]:
        """`states` in the dtype of `x`, or zeros."""
        widths = self.weight_hh.shape[1], self.weight_hh.shape[0] // self.kind.gates
        shapes = [(*batch, width) for width in widths[: self.kind.states]]
        if states is None:
            return [x.new_zeros(shape) for shape in shapes]
        if len(states) != len(shapes) or not all(map(_fits, states, shapes)):
            wanted = " and ".join(str(list(shape)) for shape in shapes)
            found = " and ".join(str(list(state.shape)) for state in states)
            raise ShapeError(f"Expected starting states of {wanted}, not {found}.")
        return [h.to(x.dtype).reshape(shape) for h, shape in zip(states, shapes, strict=True)]

    def _project(self, x: Tensor) -> Tensor:
        return linear(x, self.weight_ih, self.bias_ih)

    def _advance(self, given: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, ...]:
        recalled = linear(states[0], self.weight_hh, self.bias_hh)
        hidden, *others = self.kind.update(given, recalled, *states)
        return hidden if self.weight_hr is None else linear(hidden, self.weight_hr), *others


def run(
    layers: Sequence[Sequence[Cell]], x: Tensor, states: Sequence[Tensor] | None, batch_first: bool
) -> list[Tensor]:
    """The last layer's outputs, and then each kind of state, stacked over all cells.

    A layer's second cell, if it has one, reads the sequence backward.
    """
    if x.ndim not in (2, 3):
        raise ShapeError(f"A sequence has two axes, or three in a batch, not {list(x.shape)}.")
    dtype, time = x.dtype, -2 if batch_first else 0
    x = x.to(dtype.wide).movedim(time, 0)
    stacked = layers[0][0].starting(x, (sum(map(len, layers)), *x.shape[1:-1]), states)
    starts, ends = zip(*stacked, strict=True), []
    for cells in layers:
        outputs = []
        for cell, flipped in zip(cells, ([], [0]), strict=False):
            output, last = cell.sweep(x.flip(flipped), next(starts))
            outputs.append(output.flip(flipped))
            ends.append(last)
        x = cat(outputs, -1)
    return [y.to(dtype) for y in (x.movedim(0, time), *map(stack, zip(*ends, strict=True)))]


def _fits(state: Tensor, shape: Shape) -> bool:
    return state.ndim == len(shape) and None not in map(common_size, state.shape, shape)
