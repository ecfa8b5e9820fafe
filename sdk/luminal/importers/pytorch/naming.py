"""Names for the tensors inside nested arguments and results, such as `batch.mask`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree


@dataclass(frozen=True)
class Names:
    """What the user calls things, where an exported program does not say."""

    model: str
    inputs: Sequence[str] | None = None
    axes: Mapping[tuple[str, int], str] = field(default_factory=dict)
    """The dynamic size on an axis of an input."""
    wrapper: str | None = None
    """The attribute under which the traced module holds the user's."""

    def member(self, path: str) -> str:
        """The user's name for a submodule or a weight."""
        first, _, rest = path.partition(".")
        return rest if first == self.wrapper else path


def key_of(step: Any) -> Any:
    """A step of a path has one field: an index, a dictionary's key or an attribute's name."""
    return astuple(step)[0]


def name_of(path: pytree.KeyPath) -> str:
    return ".".join(str(key_of(step)) for step in path)


def input_paths(exported: ExportedProgram) -> dict[fx.Node, pytree.KeyPath]:
    """Where each input lies, starting from the name of a parameter of `forward`."""
    positional, keywords = exported.call_spec.in_spec.children()
    signature = exported.module_call_graph[0].signature
    recorded = (signature and signature.forward_arg_names) or []
    names = [*recorded, *(f"input_{n}" for n in range(len(recorded), positional.num_children))]
    arguments = [*zip(names, positional.children(), strict=False)]
    arguments += zip(keywords.context, keywords.children(), strict=True)
    paths = [(pytree.MappingKey(name), *path) for name, spec in arguments for path in _paths(spec)]
    specs, nodes = exported.graph_signature.input_specs, exported.graph.find_nodes(op="placeholder")
    given = [n for n, spec in zip(nodes, specs, strict=True) if spec.kind is InputKind.USER_INPUT]
    return dict(zip(given, paths, strict=True))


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
            return [pytree.GetAttrKey(name) for name in named._fields]
        case [list(fields), list()]:  # A dataclass: the fields that have a value, then the others.
            return [pytree.GetAttrKey(name) for name in fields]
        case list(keys) if len(keys) == spec.num_children:
            return [pytree.MappingKey(key) for key in keys]
    return [pytree.SequenceKey(index) for index in range(spec.num_children)]
