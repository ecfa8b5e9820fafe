"""Running `torch.export` on a module as people have it: in any mode, with any kind of result."""

import dataclasses
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from luminal.errors import GraphError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.pytorch.decomposing import recurrent_layers_kept_whole
from luminal.importers.pytorch.naming import name_of
from luminal.importers.pytorch.program import to_graph


def trace(
    module: object, args: Any, dynamic_shapes: Any, kwargs: Mapping[str, Any] | None
) -> Graph:
    if isinstance(module, ExportedProgram):
        return to_graph(module, "model", {})
    if not isinstance(module, torch.nn.Module):
        raise GraphError(f"Expected a torch.nn.Module, not a {type(module).__name__}.")
    if isinstance(args, Mapping):
        args, kwargs = (), {**args, **(kwargs or {})}
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    name, kwargs = type(module).__name__, dict(kwargs or {})
    names = [*_positional_names(module, len(args), kwargs), *kwargs]
    axes = _DynamicAxes()
    examples, shapes = axes.prepare(
        dict(zip(names, [*args, *kwargs.values()], strict=True)), dynamic_shapes
    )
    try:
        with _as_for_inference(module), recurrent_layers_kept_whole():
            exported = torch.export.export(
                module,
                tuple(examples[: len(args)]),
                dict(zip(kwargs, examples[len(args) :], strict=True)),
                dynamic_shapes=shapes,
            )
    except Exception as error:  # The module's own code runs here, and may raise anything.
        raise UnsupportedError(f"torch.export cannot trace {name}: {_gist(error)}") from error
    return to_graph(exported, name, axes.names)


def _positional_names(module: torch.nn.Module, count: int, kwargs: Mapping[str, Any]) -> list[str]:
    signature = inspect.signature(module.forward)
    try:
        bound = signature.bind(*range(count), **kwargs).arguments
    except TypeError as error:
        raise GraphError(f"The example does not fit forward{signature}: {error}.") from None
    names = []
    for name, value in bound.items():
        names += [f"{name}_{n}" for n in range(len(value))] if type(value) is tuple else [name]
    return names[:count]


class _DynamicAxes:
    """Reads `dynamic_shapes`, in which a string may stand for a `Dim`, and keeps the names."""

    def __init__(self) -> None:
        self.names: dict[tuple[str, int], str] = {}
        self._shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]

    def prepare(self, arguments: Mapping[str, Any], shapes: Any) -> tuple[list[Any], Any]:
        """The examples to trace with, and their dynamic shapes as `torch.export` takes them."""
        if shapes is not None and not isinstance(shapes, Mapping | Sequence):
            return list(arguments.values()), shapes
        return list(self._within((), arguments, shapes).values()), self._shapes

    def _within(self, path: pytree.KeyPath, example: Any, shapes: Any) -> Any:
        if isinstance(example, torch.Tensor):
            return self._tensor(name_of(path), example, shapes)
        if isinstance(example, Mapping):
            keys = list(example)
        elif type(example) in (tuple, list) or hasattr(example, "_fields"):
            keys = list(range(len(example)))
        else:
            return example
        given = _keyed(shapes, keys, f"{name_of(path) or 'forward'} has only {keys}")
        parts = [
            self._within((*path, pytree.MappingKey(label)), example[key], given.get(key))
            for key, label in zip(keys, getattr(example, "_fields", keys), strict=True)
        ]
        if isinstance(example, Mapping):
            return dict(zip(keys, parts, strict=True))
        return getattr(example, "_make", type(example))(parts)

    def _tensor(self, name: str, example: torch.Tensor, shapes: Any) -> torch.Tensor:
        rank = example.ndim
        given = _keyed(shapes, range(-rank, rank), f"{name} has only {rank} axes", start=rank)
        axes = {axis % rank: Dim.DYNAMIC if isinstance(d, str) else d for axis, d in given.items()}
        for axis, size in given.items():
            if isinstance(size, str | Dim):
                root = getattr(size, "root", size)
                self.names[name, axis % rank] = getattr(root, "__name__", root)
        # PyTorch takes a size of 1 for fixed. It reads no values, so a longer example will do.
        grown = [
            max(2, getattr(axes[axis], "min", 0) or 0)
            if size == 1 and (isinstance(axes.get(axis), Dim) or axes.get(axis) == Dim.DYNAMIC)
            else 1
            for axis, size in enumerate(example.shape)
        ]
        # The copy also keeps one tensor that is passed twice from being traced as one input.
        example = example.detach().repeat(grown) if rank else example.detach().clone()
        self._shapes[example] = axes
        return example


def _keyed(shapes: Any, keys: Sequence[Any], fault: str, start: int = 0) -> Mapping[Any, Any]:
    """`shapes` by key. It may instead list them in the order of `keys[start:]`."""
    if shapes is None:
        return {}
    if isinstance(shapes, tuple | list) and len(shapes) <= len(keys) - start:
        return dict(zip(keys[start:], shapes, strict=False))
    if isinstance(shapes, Mapping) and all(key in keys for key in shapes):
        return shapes
    raise GraphError(f"dynamic_shapes gives {shapes!r}, but {fault}.")


@contextmanager
def _as_for_inference(module: torch.nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    hook = module.register_forward_hook(lambda _module, _args, result: _plain(result))
    try:
        with torch.no_grad(), warnings.catch_warnings():
            # Recurrent layers list their weights anew in each call, which harms nothing.
            warnings.filterwarnings("ignore", "The tensor attribute.*_flat_weights")
            module.eval()
            yield
    finally:
        hook.remove()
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


def _gist(error: Exception) -> str:
    """The message without PyTorch's advice on debugging PyTorch."""
    return str(error).partition("\nThe error above occurred")[0].strip()[:2000]
