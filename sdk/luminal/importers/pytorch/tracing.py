"""Running `torch.export` on a module as people have it: in any mode, with any kind of result."""

import dataclasses
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch.export import AdditionalInputs, ExportedProgram, ShapesCollection

from luminal.errors import GraphError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.pytorch.decomposing import recurrent_layers_kept_whole
from luminal.importers.pytorch.examples import Call
from luminal.importers.pytorch.naming import Names
from luminal.importers.pytorch.program import to_graph


class _Flat(torch.nn.Module):
    """Tensors in and plain containers out, which is what `torch.export` handles best."""

    def __init__(self, module: torch.nn.Module, call: Call) -> None:
        super().__init__()
        self.inner, self.call = module, call

    def forward(self, *tensors: torch.Tensor) -> Any:
        args, kwargs = self.call.with_tensors(tensors)
        return _plain(self.inner(*args, **kwargs))


def trace(module: object, args: Any, dynamic_shapes: Any, kwargs: Mapping[str, Any]) -> Graph:
    if isinstance(module, ExportedProgram):
        return to_graph(module, Names("model"))
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise GraphError(f"Expected a plain torch.nn.Module, not a {type(module).__name__}.")
    if isinstance(args, Mapping):
        args, kwargs = (), {**args, **kwargs}
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    if isinstance(dynamic_shapes, ShapesCollection | AdditionalInputs):
        dynamic_shapes = cast(Any, dynamic_shapes).dynamic_shapes(module, args, kwargs)
    call, name = Call(module.forward, args, kwargs), type(module).__name__
    examples = call.examples(dynamic_shapes)
    tensors, shapes = tuple(x.for_tracing() for x in examples), tuple(x.dims for x in examples)
    try:
        with _as_for_inference(module), recurrent_layers_kept_whole():
            exported = torch.export.export(
                _Flat(module, call), tensors, dynamic_shapes=(shapes,) if shapes else None
            )
    except Exception as error:  # The module's own code runs here, and may raise anything.
        gist = str(error).partition("\nThe error above occurred")[0].strip()
        gist = re.sub(r"L\['tensors'\]\[(\d+)\]", lambda at: examples[int(at[1])].name, gist)
        raise UnsupportedError(f"torch.export cannot trace {name}: {gist:.2000}") from error
    axes = {(x.name, axis): size for x in examples for axis, size in x.axis_names.items()}
    return to_graph(exported, Names(name, [x.name for x in examples], axes, wrapper="inner"))


@contextmanager
def _as_for_inference(module: torch.nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    try:
        with torch.no_grad(), warnings.catch_warnings():
            # Recurrent layers list their weights anew in each call, which harms nothing.
            warnings.filterwarnings("ignore", "The tensor attribute.*_flat_weights")
            module.eval()
            yield
    finally:
        for part, training in modes.items():
            part.training = training


def _plain(result: Any) -> Any:
    """`result` in containers that PyTorch knows, without objects such as a decoder's cache."""
    if isinstance(result, Mapping):
        return {str(key): _plain(value) for key, value in result.items()}
    if dataclasses.is_dataclass(result):
        return {f.name: _plain(getattr(result, f.name)) for f in dataclasses.fields(result)}
    if hasattr(result, "_asdict"):
        return _plain(result._asdict())
    if isinstance(result, tuple | list):
        return [_plain(item) for item in result]
    numeric = torch.Tensor | int | float | torch.SymInt | torch.SymFloat | torch.SymBool
    if result is None or isinstance(result, numeric):
        return result
    warnings.warn(f"The graph leaves out a result of type {type(result).__name__}.", stacklevel=1)
    return None
