"""Lowering the nodes of a graph or a function, and noting each that cannot be lowered."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count, zip_longest
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper
from onnx.defs import OpSchema

from luminal.errors import FormatError, GraphError, LuminalError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.obstacles import Obstacles
from luminal.importers.onnx import extent, schemas
from luminal.importers.onnx.files import Source, weights_of
from luminal.importers.onnx.folding import NotFixedError, folded
from luminal.importers.onnx.operators import Body, find_lowering, why_not
from luminal.importers.onnx.schemas import Value, domain_of, subgraphs
from luminal.ir.node import postorder
from luminal.tensor.tensor import Tensor

_TOO_MANY = (
    f"with its functions and loops written out it has over {extent.MAX_OPERATORS:,} operators, "
    "which is the limit"
)


class _SkippedError(Exception):
    """A value is missing because of an obstacle that has been noted already."""


@dataclass(frozen=True)
class Scope:
    source: Source
    graph: Graph
    obstacles: Obstacles
    opsets: Mapping[str, int]
    functions: extent.Functions
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    """`None` for a value that could not be made."""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the call, within a function."""
    omitted: frozenset[str] = frozenset({""})
    """The names that stand for no input."""
    within: tuple[str, ...] = ()
    lowered: Iterator[int] = field(default_factory=count)
    """Shared by all scopes of the model."""

    @classmethod
    def of_model(cls, source: Source, graph: Graph, obstacles: Obstacles) -> Scope:
        opsets = {domain_of(x.domain): x.version for x in source.proto.opset_import}
        functions = {(domain_of(f.domain), f.name, f.overload): f for f in source.proto.functions}
        if extent.inlined(source.proto.graph.node, functions) > extent.MAX_OPERATORS:
            raise source.fault(_TOO_MANY)
        return cls(source, graph, obstacles, opsets, functions)

    def run(self, body: GraphProto, inputs: Mapping[str, Value | None]) -> list[Value | None]:
        scope = replace(self, values=self.values.new_child(dict(inputs)))
        outputs = [x.name for x in body.output]
        read = {*outputs, *(name for node in body.node for name in _reads(node))}
        for name, weight in weights_of(body).items():
            if name in read and name not in inputs:
                scope.values[name] = None
                try:
                    scope.values[name] = folded(
                        self.graph.constant(self.source.array(weight), name=name)
                    )
                except UnsupportedError as error:
                    self.obstacles.add("Initializer", f"initializer {name!r}", str(error))
        return scope._sweep(body.node, outputs)

    def _sweep(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Value | None]:
        """Only what the outputs need is lowered, in whichever order the file lists it."""
        if len(self.within) > extent.MAX_DEPTH:
            raise self.source.fault("its functions call themselves, or are nested too deeply")
        makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}

        def made_by(names: Iterator[str]) -> list[int]:
            return [makers[name] for name in names if name in makers]

        for number in postorder(made_by(iter(outputs)), lambda n: made_by(_reads(nodes[n]))):
            if next(self.lowered) >= extent.MAX_OPERATORS:
                raise self.source.fault(_TOO_MANY)
            node = nodes[number]
            results: Sequence[Value | None] = []
            with suppress(_SkippedError):
                results = self._attempt(node, f"node {node.name or number!r}")
            self.values.update(zip_longest(node.output, results[: len(node.output)]))
        return [self._read(name) for name in outputs]

    def _read(self, name: str) -> Value | None:
        if name not in self.values and name not in self.omitted:
            raise self.source.fault(f"nothing makes {name!r}: the graph is incomplete or cyclic")
        return None if name in self.omitted else self.values[name]

    def _attempt(self, node: NodeProto, place: str) -> Sequence[Value | None]:
        inputs = [self._read(name) for name in node.input]
        try:
            return self._lower(self._resolved(node), inputs, place)
        except FormatError:
            raise
        except NotFixedError as error:
            names = [
                n for n, value in zip(node.input, inputs, strict=True) if value is error.tensor
            ]
            reason = (
                "One of its inputs decides a shape or an axis, so it must not depend on data. "
                "from_onnx(constants=...) fixes an input of the model."
            )
            place += "".join(f" (input {name!r})" for name in names[:1])
        except LuminalError as error:
            reason = str(error)
        # What a schema cannot check, such as the length of a list, fails within the lowering.
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            reason = f"Its inputs or attributes are not valid ({error})."
        operator = ".".join(filter(None, map(str, (domain_of(node.domain), node.op_type))))
        self.obstacles.add(operator, " in ".join((place, *self.within)), reason)
        return []

    def _lower(
        self, node: NodeProto, inputs: list[Value | None], place: str
    ) -> Sequence[Value | None]:
        domain, inner = domain_of(node.domain), f"{node.op_type} {place}"
        if function := self.functions.get((domain, node.op_type, node.overload)):
            defaults = {x.name: x for x in function.attribute_proto}
            return self._call(function, node, inputs, defaults, inner)
        schema = self._schema(node)
        if any(
            x is None and n not in self.omitted for n, x in zip(node.input, inputs, strict=True)
        ):
            for name, body in subgraphs(node):  # They may hold operators to report.
                self._enter(f"{name} of {inner}").run(body, {x.name: None for x in body.input})
            raise _SkippedError
        schemas.check_node(node, schema, inputs)
        if (lowering := find_lowering(schema)) is None:
            function = schemas.body_of(node, schema, self.opsets[domain], inputs)
            return self._call(function, node, inputs, schemas.defaults_of(schema), inner)
        attributes = {x.name: self._attribute(x, inner) for x in node.attribute}
        results = lowering.apply(inputs, attributes, self.graph, len(node.output))
        if any(node.output[len(results) :]):
            raise GraphError(f"It gives {len(results)} outputs here, not {len(node.output)}.")
        pairs = zip(node.output, results, strict=False)
        return [
            folded(value) if name and isinstance(value, Tensor) else value for name, value in pairs
        ]

    def _schema(self, node: NodeProto) -> OpSchema:
        domain = domain_of(node.domain)
        schema = schemas.find_schema(domain, node.op_type, self.opsets.get(domain, 0))
        if schema is None or not (find_lowering(schema) or schemas.has_body(schema)):
            raise UnsupportedError(why_not(domain, node.op_type))
        return schema

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Value | None],
        defaults: Mapping[str, AttributeProto],
        place: str,
    ) -> list[Value | None]:
        given = zip(function.input, node.input, inputs, strict=False)
        values = {formal: value for formal, name, value in given if name not in self.omitted}
        scope = replace(
            self._enter(place),
            opsets={
                **self.opsets,
                **{domain_of(x.domain): x.version for x in function.opset_import},
            },
            values=ChainMap(values),
            arguments={**defaults, **{x.name: x for x in node.attribute}},
            omitted=frozenset({"", *function.input} - values.keys()),
        )
        if any(node.output[len(function.output) :]):
            raise GraphError(f"Its function has only {len(function.output)} outputs.")
        wanted = [
            formal if name else ""
            for formal, name in zip(function.output, node.output, strict=False)
        ]
        return scope._sweep(function.node, wanted)

    def _enter(self, place: str) -> Scope:
        return replace(self, within=(place, *self.within))

    def _resolved(self, node: NodeProto) -> NodeProto:
        """`node` with the attributes and the omitted inputs of the call that it is in."""
        if not self.within:
            return node
        names = ["" if name in self.omitted else name for name in node.input]
        copy = helper.make_node(node.op_type, names, node.output, domain=node.domain)
        copy.overload = node.overload
        for x in node.attribute:
            if (value := self.arguments.get(x.ref_attr_name) if x.ref_attr_name else x) is not None:
                copy.attribute.append(value)
                copy.attribute[-1].name = x.name
        return copy

    def _attribute(self, attribute: AttributeProto, place: str) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [text.decode() for text in value]
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                return self.graph.constant(self.source.array(value))
            case AttributeProto.GRAPH:
                return self._enter(f"{attribute.name} of {place}")._body(value)
        return value

    def _body(self, body: GraphProto) -> Body:
        def lower(*inputs: Value) -> list[Value]:
            results = self.run(body, dict(zip((x.name for x in body.input), inputs, strict=True)))
            if any(result is None for result in results):
                raise _SkippedError
            return [result for result in results if result is not None]

        return lower


def _reads(node: NodeProto) -> Iterator[str]:
    """The names that `node` takes from around it, within its subgraphs too."""
    yield from node.input
    for _, body in subgraphs(node):
        own = {x.name for x in body.input} | weights_of(body).keys()
        own.update(name for inner in body.node for name in inner.output)
        used = (*(x.name for x in body.output), *(n for inner in body.node for n in _reads(inner)))
        yield from (name for name in used if name not in own)
