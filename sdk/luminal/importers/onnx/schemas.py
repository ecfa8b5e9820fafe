"""What ONNX's own definitions say about a node: whether it is valid, and its function body."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, defs, helper
from onnx.defs import OpSchema

from luminal.errors import DTypeError, GraphError, UnsupportedError
from luminal.tensor.tensor import Tensor

OLDEST_OPSET = 7  # Before it, broadcasting worked otherwise.
NEWEST_OPSET = 29

_KIND = AttributeProto.AttributeType.Name

Value: TypeAlias = Tensor | list[Tensor]
"""A tensor, or a sequence whose length is the same in every call."""


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def subgraphs(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    return ((x.name, x.g) for x in node.attribute if x.type == AttributeProto.GRAPH)


@cache
def find_schema(domain: str, operator: str, opset: int) -> OpSchema | None:
    if not isinstance(operator, str) or not 0 < opset < 2**31:
        return None
    if not defs.has(operator, opset, domain):
        return None
    schema = defs.get_schema(operator, opset, domain)
    if domain:
        return schema
    newest = min(NEWEST_OPSET, defs.onnx_opset_version())
    if opset > newest or (
        opset < OLDEST_OPSET
        and defs.get_schema(operator, OLDEST_OPSET).since_version != schema.since_version
    ):
        raise UnsupportedError(
            f"It is of opset {opset}; export the model with one from {OLDEST_OPSET} to {newest}."
        )
    return schema


def has_body(schema: Any) -> bool:  # ONNX's type stubs leave out what concerns functions.
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def check_node(node: NodeProto, schema: OpSchema, inputs: Sequence[Value | None]) -> None:
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise GraphError(f"It cannot have {len(inputs)} inputs.")
    if not schema.min_output <= len(node.output) <= schema.max_output:
        raise GraphError(f"It cannot have {len(node.output)} outputs.")
    declared, given = schema.attributes, {x.name: _KIND(x.type) for x in node.attribute}
    for name, kind in given.items():
        if name not in declared or declared[name].type != getattr(OpSchema.AttrType, kind, None):
            raise GraphError(f"It has no attribute {name!r} of that type in this opset.")
    for name, attribute in declared.items():
        if attribute.required and name not in given:
            raise GraphError(f"Its attribute {name!r} is missing.")
    _check_inputs(schema, inputs)


def _check_inputs(schema: OpSchema, inputs: Sequence[Value | None]) -> None:
    """ONNX never promotes, and the tensor API would do so silently."""
    formals, chosen = schema.inputs, dict[str, Tensor]()
    for position, value in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if value is None:
            if formal.option != OpSchema.FormalParameterOption.Optional:
                raise GraphError(f"Its input {formal.name!r} is missing.")
        elif not any(
            kind.startswith("seq" if isinstance(value, list) else "tensor") for kind in formal.types
        ):
            raise DTypeError(f"Its input {formal.name!r} confuses a tensor with a sequence.")
        elif isinstance(value, Tensor) and formal.is_homogeneous:
            first = chosen.setdefault(formal.type_str, value)
            if first.dtype is not value.dtype and not formal.type_str.startswith("tensor("):
                raise DTypeError(f"Its inputs mix {first.dtype} and {value.dtype}; add a Cast.")


def body_of(
    node: NodeProto, schema: Any, opset: int, inputs: Sequence[Value | None]
) -> FunctionProto:
    """The standard's definition of `node` in simpler operators."""

    def version(available: Sequence[int]) -> int:
        return max((v for v in available if v <= opset), default=min(available))

    if versions := schema.context_dependent_function_opset_versions:
        types = [_type(value).SerializeToString() for value in inputs]
        text = schema.get_context_dependent_function_with_opset_version(
            version(versions), node.SerializeToString(), types
        )
    else:
        text = schema.get_function_with_opset_version(version(schema.function_opset_versions))
    body = FunctionProto.FromString(text)
    if not body.node:
        raise UnsupportedError("ONNX does not define it for these inputs and attributes.")
    return body


def defaults_of(schema: OpSchema) -> Mapping[str, AttributeProto]:
    attributes = schema.attributes.items()
    return {name: x.default_value for name, x in attributes if x.default_value.type}


def _type(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type(value[0] if value else None))
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype.numpy), shape)
