"""From an untrusted manifest and its tensors to a bundle.

Nodes are made only by the checked constructors, so a file can hold nothing that the tensor API
could not have built. A node refers only to earlier ones, which rules out cycles.
"""

import json
import re
from collections.abc import Mapping

import numpy as np

from luminal.bundle import MAIN, Bundle
from luminal.errors import FormatError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.conditions import Condition, computable, conditions_of
from luminal.ir.dims import Dim, Shape
from luminal.ir.dtypes import Array, DType, Scalar
from luminal.ir.node import Loop, Node, toposort
from luminal.ir.ops import ELEMENTWISE, REDUCTIONS, Op
from luminal.ir.packing import Packing
from luminal.ir.paging import Paging
from luminal.ir.program import Program, State
from luminal.lmg import schema
from luminal.lmg.schema import Record, at, check_limit, checked
from luminal.lmg.sizes import check_dim, decode_dim, symbols
from luminal.lmg.tasks import check_task, decode_task

_ASSET_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def decode(text: str, tensors: Mapping[str, Array]) -> Bundle:
    check_limit(len(text), schema.MAX_MANIFEST_BYTES, "bytes of manifest")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        raise FormatError("its manifest is not valid JSON") from None
    with at("the manifest"):
        manifest = Record(data)
        version = manifest.take("version", int)
    if version != schema.VERSION:
        raise FormatError(
            f"it has format version {version}, and this release reads version {schema.VERSION}; "
            "upgrade luminal-cloud, or export the model again"
        )
    with at("the manifest"):
        name = manifest.name("name") if "name" in manifest else None
        task, graphs, assets = (
            manifest.raw("task"),
            manifest.named("graphs"),
            manifest.named("assets"),
        )
        manifest.finish()
        check_limit(len(graphs), schema.MAX_GRAPHS, "graphs")
        if MAIN not in graphs:
            raise FormatError(f"it has no graph named {MAIN!r}")

    file = _File(tensors)
    programs = {}
    for graph_name, graph in graphs.items():
        with at(f"graph {graph_name!r}"):
            programs[graph_name] = _Graph(file).program(Record(graph))
    with at("the assets"):
        contents = file.assets(assets)
    for key in sorted(tensors.keys() - file.used):
        raise FormatError(f"nothing uses its tensor {key!r:.80}")
    with at("the task"):
        bundle = Bundle(programs, decode_task(Record(task)), name, contents)
        check_task(bundle)
    return bundle


class _File:
    """What the graphs of one file share: its tensors, and its limits."""

    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self.tensors = tensors
        self.used: set[str] = set()
        self._constants: dict[str, Node] = {}
        self._nodes = 0
        self._conditions: set[tuple[Condition, ...]] = set()
        self._symbols = 0

    def tensor(self, key: str) -> Array:
        if key not in self.tensors:
            raise FormatError(f"the file has no tensor {key!r:.80}")
        self.used.add(key)
        return self.tensors[key]

    def constant(self, key: str, name: str | None) -> Node:
        if key not in self._constants:
            self._constants[key] = p.constant(self.tensor(key), name)
        return self._constants[key]

    def assets(self, keys: Mapping[str, object]) -> dict[str, bytes]:
        arrays = {name: self.tensor(checked(key, str, repr(name))) for name, key in keys.items()}
        check_limit(sum(x.nbytes for x in arrays.values()), schema.MAX_ASSET_BYTES, "bytes")
        for name, array in arrays.items():
            if not _ASSET_NAME.fullmatch(name):
                raise FormatError(f"{name!r} is not a plain file name")
            if array.dtype != np.uint8 or array.ndim != 1:
                raise FormatError(f"{name!r} is not a vector of bytes")
        return {name: array.tobytes() for name, array in arrays.items()}

    def count_nodes(self, count: int) -> None:
        self._nodes += count
        check_limit(self._nodes, schema.MAX_NODES, "nodes")

    def count_sizes(self, node: Node) -> None:
        for size in node.shape:
            check_dim(size)
        self.count_conditions(conditions_of(node))

    def count_conditions(self, conditions: tuple[Condition, ...]) -> None:
        """Bound the algebra that these cost, here and in the check of each call."""
        if conditions not in self._conditions:
            self._conditions.add(conditions)
            self._symbols += sum(symbols(c) for c, _ in conditions if not isinstance(c, int))
            check_limit(self._symbols, schema.MAX_CONDITION_SYMBOLS, "parts in conditions on sizes")


class _Graph:
    def __init__(self, file: _File) -> None:
        self.file = file
        self.names: dict[str, Dim] = {}
        self.nodes: list[Node] = []
        self.bodies: dict[Node, tuple[int, int]] = {}  # A scan's depth, and the nodes within it.

    def program(self, graph: Record) -> Program:
        ranges = graph.named("sizes")
        check_limit(len(ranges), schema.MAX_SIZE_NAMES, "dynamic sizes")
        for name, limits in ranges.items():
            if not isinstance(limits, list) or list(map(type, limits)) != [int, int]:
                raise FormatError(f"the range of size {name!r} must be two integers")
            self.names[name] = dims.dim(name, *limits)

        records = graph.take("nodes", list)
        self.file.count_nodes(len(records))
        for number, data in enumerate(records):
            with at(f"node {number}"):
                record = Record(data)
                node = self._node(record)
                record.finish()
                self.file.count_sizes(node)
            self.nodes.append(node)

        inputs, outputs = (
            {name: self._earlier(number) for name, number in graph.named(key).items()}
            for key in ("inputs", "outputs")
        )
        states = {name: self._state(name, data) for name, data in graph.named("states").items()}
        packing = self._packing(graph.raw("packing")) if "packing" in graph else None
        paging = _paging(graph.raw("paging")) if "paging" in graph else None
        required = graph.take("requirements", list) if "requirements" in graph else []
        check_limit(len(required), schema.MAX_GUARDS, "conditions to check at each call")
        graph.finish()
        requirements = dict(map(self._requirement, required))
        program = Program(inputs, outputs, states, packing, requirements, paging)
        check_limit(len(program.guards), schema.MAX_GUARDS, "conditions to check at each call")
        return program

    def _node(self, record: Record) -> Node:
        op = _op(record.take("op", str))
        sources = self._references(record, "sources") if "sources" in record else ()
        match op, sources:
            case Op.INPUT, []:
                return p.input(record.name("name"), self._shape(record), _dtype(record))
            case Op.PARAMETER, []:
                return p.parameter(len(self.nodes), self._shape(record), _dtype(record))
            case Op.CONSTANT, []:
                name = record.name("name") if "name" in record else None
                return self.file.constant(record.take("tensor", str), name)
            case Op.FULL, []:
                dtype = _dtype(record)
                return p.full(self._shape(record), _scalar(record.raw("value"), dtype), dtype)
            case Op.IOTA, []:
                count, start = self._dim(record, "count"), self._dim(record, "start")
                return p.iota(count, start, record.take("step", int), _dtype(record))
            case Op.RESHAPE, [x]:
                return p.reshape(x, self._shape(record))
            case Op.PERMUTE, [x]:
                return p.permute(x, record.integers("order"))
            case Op.EXPAND, [x]:
                return p.expand(x, self._shape(record))
            case Op.SLICE, [x]:
                start, count = self._dim(record, "start"), self._dim(record, "count")
                return p.slice(x, record.take("axis", int), start, count, record.take("step", int))
            case Op.PAD, [x]:
                before, after = self._dim(record, "before"), self._dim(record, "after")
                return p.pad(x, record.take("axis", int), before, after)
            case Op.WINDOW, [x]:
                step, dilation = record.take("step", int), record.take("dilation", int)
                return p.window(
                    x, record.take("axis", int), self._dim(record, "size"), step, dilation
                )
            case _, _ if op in ELEMENTWISE:
                return p.elementwise(op, *sources)
            case Op.CAST, [x]:
                return p.cast(x, _dtype(record))
            case Op.SELECT, [condition, if_true, if_false]:
                return p.select(condition, if_true, if_false)
            case Op.CONTIGUOUS, [x]:
                return p.contiguous(x)
            case _, [x] if op in REDUCTIONS:
                return p.reduce(op, x, record.integers("axes"))
            case Op.GATHER, [data, *indices]:
                return p.gather(data, indices)
            case Op.SCATTER, [data, updates, *indices]:
                combine = _op(record.take("combine", str)) if "combine" in record else None
                return p.scatter(data, updates, indices, combine)
            case Op.SORT, [x]:
                return p.sort(x, descending=record.take("descending", bool))
            case Op.SCAN, _:
                return self._scan(record, sources)
            case Op.RESULT, [scanned]:
                return p.result(scanned, record.take("index", int))
        raise FormatError(f"{op} cannot have {len(sources)} sources")

    def _scan(self, record: Record, sources: tuple[Node, ...]) -> Node:
        parameters = self._references(record, "parameters")
        results = self._references(record, "results")
        loop = Loop(self._dim(record, "count"), record.take("carried", int), parameters, results)
        # Scans may share a body, so a few nodes can stand for very many.
        body = toposort(results)
        inner = [self.bodies[node] for node in body if node.op is Op.SCAN]
        depth = 1 + max((depth for depth, _ in inner), default=0)
        size = len(body) + sum(size for _, size in inner)
        check_limit(depth, schema.MAX_SCAN_NESTING, "scans within one another")
        self.file.count_nodes(size)
        node = p.scan(loop, sources)
        self.bodies[node] = depth, size
        return node

    def _state(self, name: str, data: object) -> State:
        with at(f"state {name!r}"):
            record = Record(data)
            node, update = self._earlier(record.raw("node")), self._earlier(record.raw("update"))
            initial = np.zeros((1,) * node.rank, node.dtype.numpy)
            if "initial" in record:
                initial = self.file.tensor(record.take("initial", str))
            record.finish()
            shape = [size for size in node.shape if isinstance(size, int)]
            fits = all(old in (1, new) for old, new in zip(initial.shape, shape, strict=False))
            if not (fits and initial.ndim == len(shape) == node.rank):
                raise FormatError(f"a tensor of shape {list(initial.shape)} cannot start {node}")
            return State(node, np.broadcast_to(initial, shape), update)

    def _packing(self, data: object) -> Packing:
        with at("the packing"):
            record = Record(data)
            offsets, tokens = self._earlier(record.raw("offsets")), self._dim(record, "tokens")
            longest = record.take("longest", int)
            record.finish()
            check_limit(longest, dims.LARGEST_DIM, "tokens in a sequence")
            return Packing(offsets, tokens, longest)

    def _requirement(self, data: object) -> Condition:
        with at("a requirement"):
            record = Record(data)
            value, fault = self._dim(record, "value"), record.name("fault")
            record.finish()
            self.file.count_conditions((*computable(value), (value, fault)))
            return value, fault

    def _earlier(self, data: object) -> Node:
        number = checked(data, int, "a reference to a node")
        if not 0 <= number < len(self.nodes):
            raise FormatError(
                f"node {number} is not among those before it: the graph is cyclic or incomplete"
            )
        return self.nodes[number]

    def _references(self, record: Record, key: str) -> tuple[Node, ...]:
        return tuple(map(self._earlier, record.take(key, list)))

    def _dim(self, record: Record, key: str) -> Dim:
        return decode_dim(record.raw(key), self.names)

    def _shape(self, record: Record) -> Shape:
        sizes = record.take("shape", list)
        check_limit(len(sizes), p.MAX_RANK, "axes")
        return tuple(decode_dim(size, self.names) for size in sizes)


def _paging(data: object) -> Paging:
    with at("the paging"):
        record = Record(data)
        source_tokens = record.take("source_tokens", int) if "source_tokens" in record else 0
        paging = Paging(record.take("page_tokens", int), source_tokens)
        record.finish()
        return paging


def _op(name: str) -> Op:
    try:
        return Op(name)
    except ValueError:
        raise FormatError(f"the operation {name!r:.80} is unknown; upgrade luminal-cloud") from None


def _dtype(record: Record) -> DType:
    return DType.of(record.name("dtype"))


def _scalar(data: object, dtype: DType) -> Scalar:
    if dtype is DType.BOOL:
        return checked(data, bool, "'value'")
    if dtype.is_integer:
        value = checked(data, int, "'value'")
        if dtype.scalar(value) != value:
            raise FormatError(f"{dtype} cannot hold {value}")
        return value
    if isinstance(data, float) or data in ("nan", "inf", "-inf"):
        return float(str(data))
    return float(checked(data, int, "a 'value' that is not a float"))
