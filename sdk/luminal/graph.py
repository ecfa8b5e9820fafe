"""`Graph`: where tensors are declared, and what turns them into a `Program`."""

from __future__ import annotations

import itertools
import math
import tempfile
import webbrowser
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from luminal import lmg
from luminal.bundle import MAIN, Bundle
from luminal.errors import GraphError, InputError, ShapeError
from luminal.ir import dims, marks, paging
from luminal.ir import primitives as p
from luminal.ir.dims import Dim, Expr
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal.ir.packing import Packing
from luminal.ir.program import Program, State
from luminal.tensor.arithmetic import as_tensor
from luminal.tensor.packed import PackedBatch
from luminal.tensor.promotion import DTypeLike, Number, as_array, result_type
from luminal.tensor.scanning import close_loop
from luminal.tensor.shapes import as_dim, as_shape
from luminal.tensor.tensor import Tensor


class Graph:
    """A static computation: declare inputs, combine tensors, and `retrieve` the outputs."""

    def __init__(self, name: str | None = None) -> None:
        self._bundle = Bundle({}, name=name)
        self._inputs: dict[str, Node] = {}
        self._outputs: dict[str, Node] = {}
        self._states: dict[str, State] = {}
        self._packing: Packing | None = None
        self._paging: paging.Paging | None = None
        self._requirements: dict[Dim, str] = {}
        self._dims: dict[str, Expr] = {}
        self._loop_keys = itertools.count()
        self._anonymous: set[str] = set()
        self._data: dict[str, Array] = {}
        self._results: dict[Node, Array] = {}
        self._model: Callable[[Mapping[str, Array]], Mapping[str, Array]] | None = None

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Graph:
        graph, program = cls(), bundle.main
        graph._bundle, graph._packing, graph._paging = bundle, program.packing, program.paging
        graph._inputs, graph._outputs = dict(program.inputs), dict(program.outputs)
        graph._states, graph._requirements = dict(program.states), dict(program.requirements)
        graph._dims = {found.name.name: dims.lift(found.name) for found in program.bindings}
        return graph

    @property
    def inputs(self) -> dict[str, Tensor]:
        return {name: Tensor(self, node) for name, node in self._inputs.items()}

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {name: Tensor(self, node) for name, node in self._outputs.items()}

    def input(self, name: str, shape: Sequence[Dim | str], dtype: DTypeLike = "float32") -> Tensor:
        """A tensor that each call supplies. A string in `shape` names a dynamic size."""
        self._claim(name, self._inputs.keys() | self._states.keys())
        if isinstance(shape, str) or not isinstance(shape, Sequence):
            raise ShapeError(f"A shape is a tuple of sizes, such as ({shape!r},).")
        self._inputs[name] = p.input(name, tuple(map(self._size, shape)), DType.of(dtype))
        return Tensor(self, self._inputs[name])

    def tensor(self, shape: Sequence[Dim | str], dtype: DTypeLike = "float32") -> Tensor:
        """A tensor to `set`, anew before any `execute`. Its data is saved with the graph."""
        tensor = self.input(_unused("tensor", self._inputs), shape, dtype)
        self._anonymous.add(tensor.node.arg)
        return tensor

    def constant(
        self, data: object, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> Tensor:
        """A weight. The data is copied unless it is a read-only array."""
        return Tensor(self, p.constant(as_array(data, dtype), name))

    def state(self, name: str, initial: object, dtype: DTypeLike | None = None) -> Tensor:
        """A tensor that lasts from call to call. `Tensor.update` says how it changes."""
        self._claim(name, self._inputs.keys() | self._states.keys())
        data = as_array(initial, dtype)
        node = p.input(name, data.shape, DType.of(data.dtype))
        self._states[name] = State(node, data, node)
        return Tensor(self, node)

    def full(self, shape: Sequence[Dim], value: Number, dtype: DTypeLike | None = None) -> Tensor:
        like = Tensor(self, p.full((), 0, DType.of(dtype or result_type(value))))
        return as_tensor(value, like, like.dtype).expand(as_shape([shape]))

    def zeros(self, shape: Sequence[Dim], dtype: DTypeLike = "float32") -> Tensor:
        return self.full(shape, 0, dtype)

    def ones(self, shape: Sequence[Dim], dtype: DTypeLike = "float32") -> Tensor:
        return self.full(shape, 1, dtype)

    def arange(
        self,
        start: Dim | float,
        end: Dim | float | None = None,
        step: Dim | float = 1,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        start, end = (0, start) if end is None else (start, end)
        if step == 0:
            raise ShapeError("A range's step cannot be zero.")
        if isinstance(step, Expr):
            count = dims.ceil_div(dims.maximum(as_dim(end) - as_dim(start), 0), step)
            return (self.arange(count) * step + start).to(dtype or DType.INT64)
        if isinstance(start, float) or isinstance(end, float) or isinstance(step, float):
            if isinstance(start, Expr) or isinstance(end, Expr):
                raise ShapeError("A range with a dynamic end takes integers; scale it afterwards.")
            steps = self.arange(max(math.ceil((end - start) / step), 0), dtype=DType.FLOAT64)
            return (steps * step + start).to(dtype or DType.FLOAT32)
        distance = as_dim(end - start if step > 0 else start - end)
        count = dims.ceil_div(dims.maximum(distance, 0), as_dim(abs(step)))
        return Tensor(self, p.iota(count, as_dim(start), int(step))).to(dtype or DType.INT64)

    def eye(self, n: Dim, m: Dim | None = None, dtype: DTypeLike = "float32") -> Tensor:
        return (self.arange(n).unsqueeze(1) == self.arange(n if m is None else m)).to(dtype)

    def require(self, margin: Dim, fault: str) -> None:
        """Refuse, with the reason `fault`, any call whose sizes make `margin` negative."""
        if not dims.at_most(0, as_dim(margin)):
            self._requirements.setdefault(margin, fault)
            self._model = None

    def pack(self, tokens: Dim | str, rows: Dim | str, longest: int) -> PackedBatch:
        """Lay `rows` sequences along the size `tokens`. This adds the input `offsets`."""
        offsets = self.input("offsets", (self._size(rows) + 1,), DType.INT32)
        packing = self._packing = Packing(offsets.node, self._size(tokens), longest)
        return PackedBatch(*(Tensor(self, getattr(packing, f.name)) for f in fields(PackedBatch)))

    def page(self, source: tuple[int, int] | None = None) -> paging.Paging:
        """Make this a step over paged caches, and add its inputs. `nn.PagedStep` calls this."""
        for name, shape in paging.INPUTS.items():
            self.input(name, shape, DType.INT32)
        if source:
            self.input("source", (paging.ARRIVING, source[1]))
            self.input("source_pages", (paging.ARRIVING,), DType.INT32)
        self._paging = paging.Paging(source_tokens=source[0] if source else 0)
        return self._paging

    def scan(
        self, count: Dim, body: Callable[..., Tensor | Sequence[Tensor]], *initial: Tensor
    ) -> tuple[Tensor, ...]:
        """Loop `count` times over `body(step, *carried)`, which may use any other tensor too.

        The body returns the next carried values, and after them any values to collect. The result
        has the last of each carried value, then each collected one stacked along a new first axis.
        """
        types = [((), DType.INT64), *((tensor.shape, tensor.dtype) for tensor in initial)]
        parameters = [p.parameter(next(self._loop_keys), *kind) for kind in types]
        returned = body(*(Tensor(self, node) for node in parameters))
        results = list(map(self._own, returned if isinstance(returned, Sequence) else [returned]))
        starts = list(map(self._own, initial))
        nodes = close_loop(as_dim(count), parameters, starts, results, self._loop_keys)
        return tuple(Tensor(self, node) for node in nodes)

    def program(self) -> Program:
        """The finished graph. A `tensor` of fixed shape that was set is a weight in it."""
        fixed = {
            node: p.constant(self._data[name], name)
            for name, node in self._inputs.items()
            if name in self._anonymous and name in self._data and not dims.names(*node.shape)
        }
        return self._program(fixed)

    def bundle(self) -> Bundle:
        return replace(self._bundle, graphs={**self._bundle.graphs, MAIN: self.program()})

    def save(self, path: str | Path) -> None:
        lmg.write(self.bundle(), Path(path))

    def display(self, path: str | Path | None = None) -> Path:
        """Draw the graph as a web page at `path`, or else in a new file that a browser opens."""
        from luminal.inspection import html

        page = (
            Path(tempfile.mkdtemp(prefix="luminal-"), "graph.html") if path is None else Path(path)
        )
        page.write_text(html(self.bundle()), "utf-8")
        if path is None:
            webbrowser.open(page.as_uri())
        return page

    def compile(self, budget: float = 0, **options: Any) -> None:
        """Compile for `execute`, with the options of `luminal.compile` but no search by default."""
        from luminal.compiled import compile

        graph = Graph.from_bundle(Bundle({MAIN: self._program({})}))
        self._model = compile(graph, budget=budget, **options)

    def execute(self) -> None:
        """Run on the data that was `set`, compiling first if the graph has changed."""
        for name in self._inputs:
            if name not in self._data:
                raise InputError(f"Input {name!r} has no data; call set() on it first.")
        if self._model is None:
            self.compile()
        assert self._model is not None
        outputs = self._model(self._data)
        self._results = {node: outputs[name] for name, node in self._outputs.items()}

    def _program(self, fixed: Mapping[Node, Node]) -> Program:
        roots = marks.erased([*self._outputs.values(), *(s.update for s in self._states.values())])
        if fixed:
            roots = p.rewritten(roots, lambda old, node: fixed.get(old, node))
        updates = zip(self._states.items(), roots[len(self._outputs) :], strict=True)
        return Program(
            {name: node for name, node in self._inputs.items() if node not in fixed},
            dict(zip(self._outputs, roots, strict=False)),
            {name: replace(state, update=update) for (name, state), update in updates},
            self._packing,
            dict(self._requirements),
            self._paging,
        )

    def _size(self, size: Dim | str) -> Dim:
        """A name stands for the dynamic size of that name, with its range if it has one already."""
        value = self._dims.get(size, dims.dim(size)) if isinstance(size, str) else as_dim(size)
        for name in dims.names(value):
            self._dims.setdefault(name.name, dims.lift(name))
        return value

    def _claim(self, name: str, taken: Container[str]) -> None:
        if not isinstance(name, str) or not name or name in taken:
            raise GraphError(f"The name {name!r} is taken or is no name; choose another.")
        self._model = None

    def _own(self, tensor: Tensor) -> Node:
        if not isinstance(tensor, Tensor) or tensor.graph is not self:
            raise GraphError(f"Expected a tensor of this graph, not {tensor!r}.")
        return tensor.node

    def _feed(self, tensor: Tensor, data: object) -> None:
        if tensor.node.op is not Op.INPUT or tensor.node.arg not in self._inputs:
            raise GraphError("Only a tensor from Graph.tensor() or Graph.input() can be set.")
        array = as_array(data, tensor.dtype)
        pairs = zip(tensor.shape, array.shape, strict=False)
        if array.ndim != tensor.ndim or any(isinstance(a, int) and a != b for a, b in pairs):
            raise ShapeError(
                f"Data of shape {list(array.shape)} does not fit a tensor of {list(tensor.shape)}."
            )
        self._data[tensor.node.arg] = array

    def _retrieve(self, tensor: Tensor, name: str | None) -> None:
        if name is None and tensor.node in self._outputs.values():
            return
        name = _unused("output", self._outputs) if name is None else name
        self._claim(name, self._outputs)
        self._outputs[name] = tensor.node

    def _update(self, tensor: Tensor, value: Tensor) -> None:
        if tensor.node.op is not Op.INPUT or tensor.node.arg not in self._states:
            raise GraphError("Only a tensor from Graph.state() can be updated.")
        self._states[tensor.node.arg] = replace(self._states[tensor.node.arg], update=value.node)
        self._model = None

    def _value(self, tensor: Tensor) -> Array:
        node = tensor.node
        if node.op is Op.INPUT and node.arg in self._data:
            return self._data[node.arg]
        if node not in self._results:
            raise GraphError("This tensor has no value yet; call retrieve(), then Graph.execute().")
        return self._results[node]


def _unused(stem: str, taken: Container[str]) -> str:
    return next(name for n in itertools.count() if (name := f"{stem}_{n}") not in taken)
