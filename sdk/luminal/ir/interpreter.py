"""The reference interpreter: the specification that every compiled model is checked against.

Reductions accumulate in float64 and round once. A scatter rounds after each update.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from luminal.errors import GraphError, InputError
from luminal.ir import blocks, dims, elements, reductions, signature
from luminal.ir.dtypes import Array
from luminal.ir.node import Loop, Node, postorder
from luminal.ir.ops import POINTWISE, REDUCTIONS, Op
from luminal.ir.program import Program
from luminal.ir.reductions import Deferred

Observer: TypeAlias = Callable[[Node, Array], Array]

_MAX_DEFERRED_DEPTH = 8


def run(
    program: Program,
    inputs: Mapping[str, Array],
    state: dict[str, Array] | None = None,
    observe: Observer | None = None,
) -> dict[str, Array]:
    """The outputs, in order. After a success, `state` holds the next value of each state."""
    sizes = signature.bind(program, inputs)
    state = {} if state is None else state
    values = {node: inputs[name] for name, node in program.inputs.items()}
    for name, declared in program.states.items():
        values[declared.node] = value = state.get(name, declared.initial)
        if (value.shape, value.dtype) != (declared.node.shape, declared.node.dtype.numpy):
            raise InputError(
                f"State {name!r} is {value.dtype}{list(value.shape)}; "
                f"it must be {declared.node.dtype}{list(declared.node.shape)}."
            )
    results = (np.array(x, order="C") for x in evaluate(program.roots, values, sizes, observe))
    outputs = dict(zip(program.outputs, results, strict=False))
    state.update(dict(zip(program.states, results, strict=True)))
    return outputs


def evaluate(
    roots: Sequence[Node],
    values: Mapping[Node, Array],
    sizes: Mapping[str, int],
    observe: Observer | None = None,
) -> list[Array]:
    """The values of `roots`, given those of the inputs or of any other nodes on the way.

    `observe` sees, and may replace, each value that is computed, within scans too. A product that
    only sums read is never computed. The results may be views of constants and of `values`.
    """
    with np.errstate(all="ignore"):
        return _Plan(roots, values.keys(), sizes, observe).run(values)


class _Plan:
    """An order in which to compute `roots`. A scan runs that of its body many times."""

    def __init__(
        self,
        roots: Sequence[Node],
        given: Container[Node],
        sizes: Mapping[str, int],
        observe: Observer | None,
    ) -> None:
        self.roots, self.given, self.sizes, self.observe = roots, given, sizes, observe
        self.order = [node for node in postorder(roots, self._operands) if node not in given]
        self.last_reader = {x: node for node in self.order for x in self._operands(node)}
        self.readers = Counter([*roots, *(x for n in self.order for x in set(self._operands(n)))])

    def run(self, given: Mapping[Node, Array]) -> list[Array]:
        live: dict[Node, Any] = {node: np.asarray(value) for node, value in given.items()}
        kept = set(self.roots)
        for node in self.order:
            operands = self._operands(node)
            value: Any = self._compute(node, [live[x] for x in operands])
            if self.observe is not None and node.op is not Op.SCAN:
                value = np.asarray(self.observe(node, value))
            live[node] = value
            for x in set(operands) - kept:
                if self.last_reader[x] is node:
                    del live[x]
        return [live[root] for root in self.roots]

    def _operands(self, node: Node) -> tuple[Node, ...]:
        if node in self.given:
            return ()
        return node.sources[0].sources if self._contracts(node) else node.sources

    def _contracts(self, node: Node) -> bool:
        if node.op is not Op.SUM_REDUCE:
            return False
        return node.sources[0].op is Op.MUL and node.sources[0] not in self.given

    def _compute(self, node: Node, operands: list[Any]) -> Array | Deferred | list[Array]:
        if node.op in POINTWISE:
            deferred = Deferred.of(node.op, operands, node.dtype)
            return deferred if self._can_wait(node, deferred) else deferred.compute()
        if self._contracts(node):
            return reductions.contract(operands[0], operands[1], node.arg, node.dtype)
        if node.op in REDUCTIONS:
            return reductions.reduce(REDUCTIONS[node.op], operands[0], node.arg, node.dtype)
        if node.op is Op.SCAN:
            return self._scan(node.arg, operands)
        return _move(node, operands, self.sizes)

    def _can_wait(self, node: Node, value: Deferred) -> bool:
        """Whether `value` dwarfs its operands, and its one reader can take it block by block."""
        size = math.prod(value.stored)
        if size <= reductions.MATRIX or self.observe is not None:
            return False
        reader = self.last_reader.get(node)
        return (
            reader is not None
            and self.readers[node] == 1
            and (reader.op in POINTWISE or reader.op in REDUCTIONS)
            and value.depth < _MAX_DEFERRED_DEPTH
            and all(
                isinstance(x, Deferred) or 4 * blocks.compact(x).size <= size
                for x in value.operands
            )
        )

    def _scan(self, loop: Loop, sources: list[Array]) -> list[Array]:
        count = dims.evaluate(loop.count, self.sizes)
        body = _Plan(loop.results, set(loop.parameters), self.sizes, self.observe)
        carried, fixed = sources[: loop.carried], sources[loop.carried :]
        stacks = [
            np.empty((count, *_shape(node, self.sizes)), node.dtype.numpy)
            for node in loop.results[loop.carried :]
        ]
        for step in range(count):
            arguments = (np.array(step, np.int64), *carried, *fixed)
            results = body.run(dict(zip(loop.parameters, arguments, strict=True)))
            carried = results[: loop.carried]
            for stack, value in zip(stacks, results[loop.carried :], strict=True):
                stack[step] = value
        return [*carried, *stacks]


def _shape(node: Node, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(dims.evaluate(size, sizes) for size in node.shape)


def _move(node: Node, operands: list[Array], sizes: Mapping[str, int]) -> Array:
    """The primitives that make or move elements."""
    shape = _shape(node, sizes)
    match node.op, node.arg, operands:
        case Op.CONSTANT, weight, _:
            return np.asarray(weight.data, node.dtype.numpy)
        case Op.FULL, value, _:
            return blocks.spread(np.array(value, node.dtype.numpy), shape)
        case Op.IOTA, (start, step), _:
            steps = np.arange(shape[0], dtype=np.int64) * step
            return np.asarray(steps + dims.evaluate(start, sizes), node.dtype.numpy)
        case Op.RESHAPE, _, [x]:
            return blocks.reshape(x, shape)
        case Op.PERMUTE, order, [x]:
            return x.transpose(order)
        case Op.EXPAND, _, [x]:
            return blocks.spread(x, shape)
        case Op.SLICE, (axis, start, step), [x]:
            before = (slice(None),) * axis
            onward = x[(*before, slice(dims.evaluate(start, sizes), None, step))]
            return onward[(*before, slice(shape[axis]))]
        case Op.PAD, (axis, before, after), [x]:
            widths = [(0, 0)] * x.ndim
            widths[axis] = dims.evaluate(before, sizes), dims.evaluate(after, sizes)
            return blocks.spread(np.pad(blocks.compact(x, keep=(axis,)), widths), shape)
        case Op.WINDOW, (axis, step, dilation), [x]:
            return _window(x, shape, axis, step, dilation)
        case Op.GATHER, _, [x, *indices]:
            rows = blocks.compact(x, keep=range(len(indices)))
            positions = _positions(node.op, x, [blocks.compact(index) for index in indices])
            return blocks.spread(np.asarray(rows[positions], x.dtype), shape)
        case Op.SCATTER, combine, [x, updates, *indices]:
            return _scatter(x, updates, _positions(node.op, x, indices), combine)
        case Op.SORT, descending, [x]:
            return blocks.spread(_sort(blocks.compact(x, keep=(x.ndim - 1,)), descending), shape)
        case Op.RESULT, index, [results]:
            return np.asarray(results[index])
    raise GraphError(f"No value was given for {node.op} {node.arg!r}.")


def _window(x: Array, shape: tuple[int, ...], axis: int, step: int, dilation: int) -> Array:
    assert 0 in shape or (shape[axis] - 1) * step + (shape[-1] - 1) * dilation < x.shape[axis]
    # A step that is never taken may be too large for a stride.
    outer, inner = (x.strides[axis] * min(jump, x.shape[axis]) for jump in (step, dilation))
    strides = (*x.strides[:axis], outer, *x.strides[axis + 1 :], inner)
    return as_strided(x.view(f"u{x.itemsize}"), shape, strides, writeable=False).view(x.dtype)


def _positions(op: Op, x: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    for index, size in zip(indices, x.shape, strict=False):
        for extreme in (int(index.min()), int(index.max())) if index.size else ():
            if not 0 <= extreme < size:
                raise InputError(
                    f"Index {extreme} is out of range for a {op} along an axis of size {size}."
                )
    return tuple(index.astype(np.intp, copy=False) for index in indices)


def _scatter(x: Array, updates: Array, positions: tuple[Array, ...], combine: Op | None) -> Array:
    result = np.array(x, order="C")
    if updates.size == 0:
        return result
    rows = result.reshape(-1, *x.shape[len(positions) :])
    targets = np.ravel(np.ravel_multi_index(positions, x.shape[: len(positions)]))
    updates = updates.reshape(targets.size, *rows.shape[1:])
    if combine is None:
        # NumPy does not say which of two assignments to one place wins.
        targets, last = np.unique(targets[::-1], return_index=True)
        rows[targets] = updates[::-1][last]
    else:
        elements.FUNCTIONS[combine].at(rows, targets, updates)
    return result


def _sort(x: Array, descending: bool) -> Array:
    keys = elements.widen(x)
    if not descending:
        return np.argsort(keys, kind="stable").astype(np.int64)
    backward = np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
    return np.asarray(x.shape[-1] - 1 - backward, np.int64)
