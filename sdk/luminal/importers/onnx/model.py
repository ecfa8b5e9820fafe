"""A whole model: its inputs with their dynamic sizes, and its outputs."""

from collections.abc import Mapping

from onnx import ValueInfoProto

from luminal.errors import DTypeError, GraphError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.obstacles import Obstacles
from luminal.importers.onnx.files import Source, dtype_of, weights_of
from luminal.importers.onnx.matching import NeverEmpty, SameSize
from luminal.importers.onnx.scope import Scope
from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal.tensor.tensor import Tensor


def import_model(
    source: Source, limits: Mapping[str, int | tuple[int, int]], constants: Mapping[str, object]
) -> Graph:
    main = source.proto.graph
    weights = weights_of(main)  # Older models list them as inputs too.
    declared = [x for x in main.input if x.name not in weights or x.name in constants]
    free = [size for x in declared for size in _declared_shape(x) if isinstance(size, str)]
    _check_names("input", constants, [x.name for x in declared])
    _check_names("dynamic size", limits, list(dict.fromkeys(free)))
    sizes = {name: _size(name, limits.get(name, (0, dims.LARGEST_DIM))) for name in free}
    for name in sizes.keys() - limits.keys():  # As in "past_length + length".
        parts = [part.strip() for part in name.split("+")]
        if len(parts) > 1 and all(part in sizes for part in parts):
            sizes[name] = dims.total(sizes[part] for part in parts)
    while True:  # Each round removes one name, or narrows it once.
        try:
            return _attempt(source, declared, sizes, constants)
        except NeverEmpty as found:
            old = found.name
            replacement: dict[Name, Dim] = {old: dims.dim(old.name, 1, old.bounds[1])}
        except SameSize as found:
            # Of two names, the one with a range stays, or else the one that comes first.
            gone = max(found.options, key=lambda n: (n.name not in limits, free.index(n.name)))
            replacement = {gone: found.options[gone]}
        sizes = {name: dims.substitute(size, replacement) for name, size in sizes.items()}


def _attempt(
    source: Source,
    declared: list[ValueInfoProto],
    sizes: Mapping[str, Dim],
    constants: Mapping[str, object],
) -> Graph:
    graph, obstacles = Graph(None if source.path is None else source.path.stem), Obstacles()
    inputs: dict[str, Tensor | None] = dict.fromkeys(x.name for x in declared)
    for x in declared:
        with obstacles.noting("Input", f"input {x.name!r}"):
            inputs[x.name] = _input(graph, x, sizes, constants)
    main = source.proto.graph
    results = Scope.of_model(source, graph, obstacles).run(main, inputs)
    for name, value in dict(zip((x.name for x in main.output), results, strict=True)).items():
        if isinstance(value, Tensor):
            value.retrieve(name)
        elif value is not None:
            obstacles.add("Output", f"output {name!r}", "It is a sequence, not a tensor.")
    obstacles.refuse(source.label)
    for name in sorted({x.name for x in main.output} - graph.outputs.keys()):
        raise source.fault(f"its output {name!r} comes from an input that was left out")
    return graph


def _input(
    graph: Graph, x: ValueInfoProto, sizes: Mapping[str, Dim], constants: Mapping[str, object]
) -> Tensor:
    if (kind := x.type.WhichOneof("value") or "no_type") != "tensor_type":
        raise UnsupportedError(f"It is of {kind.replace('_', ' ')}, not a tensor.")
    dtype = dtype_of(x.type.tensor_type.elem_type)
    if x.name in constants:
        try:
            return graph.constant(constants[x.name], dtype, name=x.name)
        except DTypeError as error:
            raise DTypeError(f"The constant given for it is not valid. {error}") from None
    if not x.type.tensor_type.HasField("shape"):
        raise UnsupportedError("Its rank is not declared; export the model with input shapes.")
    shape = [sizes[size] if isinstance(size, str) else size for size in _declared_shape(x)]
    return graph.input(x.name, shape, dtype)


def _declared_shape(x: ValueInfoProto) -> list[int | str]:
    """Exporters mark a size that has no name by leaving it out, by -1 or by "?"."""
    return [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else str(size.dim_param).strip("?") or f"{x.name}_{axis}"
        for axis, size in enumerate(x.type.tensor_type.shape.dim)
    ]


def _size(name: str, limit: object) -> Dim:
    match limit:
        case int(size) if size >= 0:
            return size
        case (int(low), int(high)):
            return low if low == high >= 0 else dims.dim(name, low, high)
    raise GraphError(f"The size {name!r} is given as {limit!r}; give a size or (least, greatest).")


def _check_names(kind: str, given: Mapping[str, object], names: list[str]) -> None:
    for name in given:
        if name not in names:
            raise GraphError(f"The model has no {kind} {name!r}; it has {names}.")
