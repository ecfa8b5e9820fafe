"""Names for the tensors inside nested arguments and results, such as `batch.mask`."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any, cast

from torch.export import ExportedProgram
from torch.utils import _pytree as pytree


def name_of(path: pytree.KeyPath) -> str:
    """A key is a dataclass with one field: an index, a dictionary's key or an attribute's name."""
    return ".".join(str(astuple(cast(Any, key))[0]) for key in path)


def input_paths(exported: ExportedProgram) -> list[pytree.KeyPath]:
    """Where each input lies, starting from the name of a parameter of `forward`."""
    positional, keywords = exported.call_spec.in_spec.children()
    signature = exported.module_call_graph[0].signature
    recorded = (signature and signature.forward_arg_names) or []
    names = [*recorded, *(f"input_{n}" for n in range(len(recorded), positional.num_children))]
    arguments = [*zip(names, positional.children(), strict=False)]
    arguments += zip(keywords.context, keywords.children(), strict=True)
    return [(pytree.MappingKey(name), *path) for name, spec in arguments for path in _paths(spec)]


def leaf_names(spec: pytree.TreeSpec) -> list[str]:
    """A result is named by its key. One that has none is `output`, or `output_0` and so on."""
    return [
        "output" if not path else f"output_{name_of(path)}" if _counted(path) else name_of(path)
        for path in _paths(spec)
    ]


def _counted(path: pytree.KeyPath) -> bool:
    return isinstance(path[0], pytree.SequenceKey)


def _paths(spec: pytree.TreeSpec) -> Iterator[pytree.KeyPath]:
    if spec.is_leaf():
        yield ()
    for key, child in zip(_keys(spec), spec.children(), strict=True):
        yield from ((key, *path) for path in _paths(child))


def _keys(spec: pytree.TreeSpec) -> Sequence[Any]:
    match spec.context:
        case named if hasattr(named, "_fields"):
            return [pytree.GetAttrKey(field) for field in named._fields]
        case [list(fields), list()]:  # A dataclass: the fields that have a value, then the others.
            return [pytree.GetAttrKey(field) for field in fields]
        case list(keys) if len(keys) == spec.num_children:
            return [pytree.MappingKey(key) for key in keys]
    return [pytree.SequenceKey(index) for index in range(spec.num_children)]
