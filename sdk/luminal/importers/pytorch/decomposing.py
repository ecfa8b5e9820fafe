"""Which operators PyTorch breaks up for us: all that we cannot lower whole."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, cast
from unittest.mock import patch

import torch
from torch._decomp import decomposition_table, get_decompositions
from torch.export import ExportedProgram

from luminal.errors import UnsupportedError
from luminal.importers.pytorch.operators import lowering_of

aten = torch.ops.aten

# PyTorch can decompose these too, though by default it leaves them to a back end.
_FURTHER = [
    aten.affine_grid_generator,
    aten.grid_sampler_2d,
    aten.max_unpool2d,
    aten._weight_norm_interface,
]
_RECURRENT = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)


def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**get_decompositions(_FURTHER), **torch.export.default_decompositions().materialize()}
    return {operator: rule for operator, rule in table.items() if lowering_of(operator) is None}


def functional(exported: ExportedProgram) -> ExportedProgram:
    """The same program in operators that we lower, where there are such, and none in place."""
    # Decomposing changes some strides, after which a `view` of the first trace may be refused.
    views = exported.graph.find_nodes(op="call_function", target=aten.view.default)
    try:
        for node in views:
            node.target = aten.reshape.default
        with recurrent_layers_kept_whole(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch's own use.
            return cast(ExportedProgram, exported.run_decompositions(decompositions()))
    except Exception as error:  # PyTorch raises nothing narrower.
        raise UnsupportedError(f"PyTorch cannot decompose the program: {error!s:.2000}") from error
    finally:
        for node in views:
            node.target = aten.view.default


@contextmanager
def recurrent_layers_kept_whole() -> Iterator[None]:
    """PyTorch finds a recurrent layer's shapes by unrolling it, which fixes a dynamic length."""
    rule = {torch._C.DispatchKey.CompositeImplicitAutograd: _recurrent_shapes}
    with ExitStack() as stack:
        stack.enter_context(
            patch.dict(decomposition_table, dict.fromkeys(_RECURRENT, _recurrent_shapes))
        )
        for operator in _RECURRENT:
            stack.callback(operator._dispatch_cache.clear)
            stack.enter_context(patch.dict(operator.py_kernels, rule))
            operator._dispatch_cache.clear()
        yield


def _recurrent_shapes(
    x: torch.Tensor, start: torch.Tensor | Sequence[torch.Tensor], *settings: Any
) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, _batch_first = settings
    states = [start] if isinstance(start, torch.Tensor) else start
    width = states[0].shape[-1] * (2 if bidirectional else 1)
    return x.new_empty(*x.shape[:2], width), *(state.new_empty(state.shape) for state in states)
