"""A second interpreter, as plain as can be: every value in memory, sums in 32 bits and backwards.

It is the sort of implementation that the tolerances of random graphs must admit.
"""

import numpy as np

from luminal.ir import dims, elements, signature
from luminal.ir.dtypes import DType
from luminal.ir.node import toposort
from luminal.ir.ops import POINTWISE, REDUCTIONS, Op, identity

_COMBINE = {Op.ADD: np.add, Op.MUL: np.multiply, Op.MAX: np.maximum, Op.MIN: np.minimum}


def run(program, inputs, state):
    sizes = signature.bind(program, inputs)
    values = {node: inputs[name] for name, node in program.inputs.items()}
    values |= {s.node: state.get(name, s.initial) for name, s in program.states.items()}
    with np.errstate(all="ignore"):
        results = _evaluate(program.roots, values, sizes)
    state.update(zip(program.states, results[len(program.outputs) :], strict=True))
    return dict(zip(program.outputs, results, strict=False))


def _evaluate(roots, values, sizes):
    for node in toposort(roots):
        if node.op is Op.SCAN:
            values[node] = _scan(node.arg, [values[x] for x in node.sources], sizes)
        elif node not in values:
            shape = [dims.evaluate(size, sizes) for size in node.shape]
            value = _compute(node, [values[x] for x in node.sources], shape, sizes)
            values[node] = np.array(value).astype(node.dtype.numpy).reshape(shape)
    return [values[root] for root in roots]


def _scan(loop, sources, sizes):
    history = []
    for step in range(dims.evaluate(loop.count, sizes)):
        values = dict(zip(loop.parameters, [np.int64(step), *sources], strict=True))
        history.append(_evaluate(loop.results, values, sizes))
        sources[: loop.carried] = history[-1][: loop.carried]
    stacked = ([results[i] for results in history] for i in range(loop.carried, len(loop.results)))
    return [*sources[: loop.carried], *stacked]


def _compute(node, sources, shape, sizes):
    x = sources[0] if sources else None
    match node.op, node.arg:
        case Op.CONSTANT, weight:
            return weight.data
        case Op.FULL, value:
            return np.full(shape, value, node.dtype.numpy)
        case Op.IOTA, (start, step):
            return [dims.evaluate(start, sizes) + step * i for i in range(shape[0])]
        case Op.RESHAPE, _:
            return x
        case Op.PERMUTE, order:
            return x.transpose(order)
        case Op.EXPAND, _:
            return np.broadcast_to(x, shape)
        case Op.SLICE, (axis, start, step):
            positions = dims.evaluate(start, sizes) + step * np.arange(shape[axis])
            assert (positions >= 0).all()
            return x.take(positions, axis)
        case Op.PAD, (axis, before, after):
            edges = (
                [*shape[:axis], dims.evaluate(n, sizes), *shape[axis + 1 :]]
                for n in (before, after)
            )
            first, last = (np.zeros(edge, x.dtype) for edge in edges)
            return np.concatenate([first, x, last], axis)
        case Op.WINDOW, (axis, step, dilation):
            positions = step * np.arange(shape[axis])[:, None] + dilation * np.arange(shape[-1])
            return np.moveaxis(x.take(positions, axis), axis + 1, -1)
        case op, _ if op in POINTWISE:
            return elements.apply(op, sources, node.dtype)
        case op, axes if op in REDUCTIONS:
            narrow = node.dtype in (DType.FLOAT16, DType.BFLOAT16)
            x = np.flip(x.astype(np.float32) if narrow else x)
            start = identity(REDUCTIONS[op], node.dtype)
            return np.flip(_COMBINE[REDUCTIONS[op]].reduce(x, axes, x.dtype, initial=start))
        case Op.GATHER, _:
            return x[tuple(sources[1:])]
        case Op.SCATTER, combine:
            result, updates, indices = x.copy(), sources[1], sources[2:]
            for position in np.ndindex(indices[0].shape):
                target, new = tuple(int(index[position]) for index in indices), updates[position]
                result[target] = new if combine is None else _COMBINE[combine](result[target], new)
            return result
        case Op.SORT, descending:
            rows = (x[position].tolist() for position in np.ndindex(x.shape[:-1]))
            keys = ([(v != v, v if v == v else 0) for v in row] for row in rows)
            return [sorted(range(len(k)), key=k.__getitem__, reverse=descending) for k in keys]
        case Op.RESULT, index:
            return x[index]
