"""Seeded random programs whose results any correct implementation matches under `assert_close`.

Every value carries a bound on its error, and one that could miss the tolerance is thrown away.
Operations with jumps (comparisons, floor, sort, casts to integers) get only exact values.
"""

import math
import random
from dataclasses import replace

import numpy as np

from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.node import Loop, toposort
from luminal.ir.ops import ELEMENTWISE, Op
from luminal.ir.program import Program, State
from luminal.ir.samples import fit_sizes
from tests import bounded as b
from tests.bounded import TOLERANCES, Value, assert_close

__all__ = ["TOLERANCES", "assert_close", "random_inputs", "random_program", "random_sizes"]

SIZES = (0, *[1, 2, 3, 3, 4, 5, 6, 7, 8, 9] * 3, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 70)
MAX_ELEMENTS = 150_000
FLOATS = (*[DType.FLOAT32] * 7, DType.FLOAT64, DType.FLOAT16, DType.BFLOAT16)
OTHERS = tuple(dtype for dtype in DType if not dtype.is_float)

# The greatest result and slope, for an operand within -1..1 or, if it must be positive, 1..3.
SMOOTH = {
    Op.EXP: (3, 3),
    Op.EXP2: (2, 2),
    Op.EXPM1: (2, 3),
    Op.SIN: (1, 1),
    Op.COS: (1, 1),
    Op.ATAN: (1, 1),
    Op.TANH: (1, 1),
    Op.ERF: (1, 1.2),
}
POSITIVE = {Op.LOG: (1.1, 1), Op.LOG2: (1.6, 1.5), Op.LOG1P: (1.4, 1), Op.SQRT: (2, 1)}
POSITIVE[Op.RECIP] = (1, 1)


def random_program(seed):
    return _Generator(seed).program()


def random_sizes(program, seed):
    rng = random.Random(seed)
    names = [binding.name for binding in program.bindings]
    choices = {
        n.name: [n.low, n.high, *(rng.randint(n.low, n.high) for _ in range(6))] for n in names
    }
    return fit_sizes(program, {name: rng.choice(sizes) for name, sizes in choices.items()})


def random_inputs(program, seed, sizes=None):
    """An input's name says what kind of values the program was built to take."""
    sizes = random_sizes(program, seed) if sizes is None else sizes
    rng = np.random.default_rng(seed)
    return {
        name: _data(rng, name.split("_")[0], [dims.evaluate(d, sizes) for d in x.shape], x.dtype)
        for name, x in program.inputs.items()
    }


def _data(rng, kind, shape, dtype):
    if dtype is DType.BOOL:
        data = rng.random(shape) < 0.5
    elif kind == "grid":
        data = rng.integers(-8, 9, shape) / 4 if dtype.is_float else rng.integers(-9, 10, shape)
    elif kind == "special":
        data = rng.choice([math.nan, math.inf, -math.inf, 0, -1, 0.5, 1, 2, -2.5, 3], shape)
    elif dtype.is_float:
        data = rng.uniform(-1, 1, shape)
    else:
        low, high = dtype.finite_range
        edges = np.array([low, high, 0, 1, low + 1, high - 1, dtype.scalar(-1)], dtype.numpy)
        anything = rng.integers(low, high, shape, dtype.numpy, endpoint=True)
        data = np.where(rng.random(shape) < 0.3, rng.choice(edges, shape), anything)
    return np.asarray(data).astype(dtype.numpy)


class _UnsuitableError(Exception):
    """This step does not fit the value that it was given."""


def _require(condition):
    if not condition:
        raise _UnsuitableError


class _Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.data = np.random.default_rng(seed)
        self.names = [
            dims.dim(name, self.rng.choice([0, 1, 1, 2]), self.rng.choice([5, 9, 20, 40, 70]))
            for name in "nm"[: self.rng.choice([0, 1, 1, 1, 2])]
        ]
        self.inputs, self.states, self.values, self.finals = [], [], [], []

    def program(self):
        shape = [*self.names, *(self.size() for _ in range(self.rng.randint(0, 2)))]
        if self.chance(0.3):
            self.rng.shuffle(shape)
        shape = shape if _small(shape) else self.names
        first = self.input(tuple(shape), self.rng.choice(FLOATS if self.chance(0.75) else OTHERS))
        self.values.append(first)
        for _ in range(self.rng.randint(3, 14)):
            while not self.attempt():
                pass
        roots = [x.node for x in self.values] + self.finals
        read = {source for node in toposort(roots) for source in node.sources}
        outputs = [self.shown(x) for x in self.values if x.node not in read or self.chance(0.1)]
        outputs = outputs + self.finals or [self.values[-1].node]
        states = {state.node.arg: state for state in self.states}
        used = {first.node, *toposort([*outputs, *(state.update for state in self.states)])}
        inputs = {node.arg: node for node in self.inputs if node in used}
        return Program(inputs, {f"y{i}": node for i, node in enumerate(outputs)}, states)

    def attempt(self):
        x = self.values[-1] if self.chance(0.7) else self.rng.choice(self.values)
        (step,) = self.rng.choices(list(_STEPS), list(_STEPS.values()))
        try:
            result = step(self, x)
        except _UnsuitableError:
            return False
        if not (result.comparable and _small(result.shape) and result.node.rank <= 5):
            return False
        self.values.append(result)
        return True

    def shown(self, x):
        """An exact 16-bit float can be held to the tolerance of float32."""
        widen = x.dtype.is_float and x.dtype.itemsize == 2 and x.error == 0 and self.chance(0.5)
        return p.cast(x.node, DType.FLOAT32) if widen else x.node

    # Choices

    def chance(self, probability):
        return self.rng.random() < probability

    def size(self):
        dynamic = self.names and self.chance(0.08)
        return self.rng.choice(self.names if dynamic else SIZES)

    def axis(self, x):
        _require(x.shape)
        return x.node.rank - 1 if self.chance(0.4) else self.rng.randrange(x.node.rank)

    def input(self, shape, dtype):
        kind = self.rng.choice(["grid", "any"])
        self.inputs.append(p.input(f"{kind}_{len(self.inputs)}", shape, dtype))
        return _leaf(self.inputs[-1], kind)

    def operand(self, shape, dtype, exact=False):
        """An earlier value, an input or a constant, perhaps broadcast."""
        _require(_small(shape))
        alike = [x for x in self.values if (x.shape, x.dtype) == (shape, dtype)]
        alike = [x for x in alike if x.error == 0 or not exact]
        if alike and self.chance(0.5):
            return self.rng.choice(alike)
        repeated = self.rng.choice([0, 0, 0.5, 0.5, 1])
        stored = tuple(1 if self.chance(repeated) else size for size in shape)
        if self.chance(0.5):
            return self.input(stored, dtype).moved(p.expand, shape)
        stored = [size if isinstance(size, int) else 1 for size in stored]
        kind = self.rng.choice(["grid", "any"])
        leaf = _leaf(p.constant(_data(self.data, kind, stored, dtype)), kind)
        return leaf.moved(p.expand, shape)

    def matrix(self, rows, columns, dtype):
        if self.chance(0.5):
            return self.operand((rows, columns), dtype)
        return self.operand((columns, rows), dtype).moved(p.permute, (1, 0))

    def indices(self, x):
        """Indices into the leading axes of `x`, all in range."""
        count = self.rng.randint(1, min(x.node.rank, 2))
        _require(all(dims.bounds(size)[0] > 0 for size in x.shape[:count]))
        if count == 2 and self.chance(0.6):  # As torch.gather has them.
            shape = (x.shape[0], self.size())
            return [_along(p.iota(x.shape[0]), 0, shape), self.index(shape, x.shape[1])]
        shape = tuple(self.size() for _ in range(self.rng.randint(0, 2)))
        return [self.index(shape, size) for size in x.shape[:count]]

    def index(self, shape, size):
        dtype = self.rng.choice([DType.INT32, DType.INT64])
        raw = b.with_scalar(Op.AND, self.operand(shape, dtype), 127).node
        limit = p.expand(p.reshape(p.iota(1, size, dtype=dtype), (1,) * len(shape)), shape)
        index = p.elementwise(Op.MOD, raw, limit)
        return p.cast(index, self.rng.choice(OTHERS[1:])) if self.chance(0.2) else index

    # Views

    def reshape(self, x):
        shape, axis = list(x.shape), self.rng.randint(0, x.node.rank)
        size = dims.product(shape[axis : axis + self.rng.choice([0, 1, 1, 2, 2, 3])])
        span = next(n for n in range(4) if dims.product(shape[axis : axis + n]) == size)
        parts = [d for d in (*range(2, 9), *self.names) if dims.bounds(d)[0] > 0 and size % d == 0]
        pieces = [size] if size != 1 or span == 0 else []
        if parts and (span == 1 or self.chance(0.4)):
            part = self.rng.choice(parts)
            pieces = self.rng.sample([part, size // part], 2)
        shape[axis : axis + span] = pieces
        _require(tuple(shape) != x.shape)
        return x.moved(p.reshape, tuple(shape))

    def permute(self, x):
        _require(x.node.rank > 1)
        return x.moved(p.permute, self.rng.sample(range(x.node.rank), x.node.rank))

    def expand(self, x):
        return _inserted(x, self.rng.randint(0, x.node.rank), self.size())

    def slice(self, x):
        axis = self.axis(x)
        size, step = x.shape[axis], self.rng.choice([1, 1, 1, 2, 3, -1, -1, -2])
        skipped = dims.minimum(self.rng.randint(0, 3), size)
        count = dims.ceil_div(size - skipped, abs(step))
        count = dims.minimum(count, self.size()) if self.chance(0.3) else count
        return x.moved(p.slice, axis, skipped if step > 0 else size - 1 - skipped, count, step)

    def pad(self, x):
        before = self.size() if self.chance(0.2) else self.rng.randint(0, 3)
        return x.moved(p.pad, self.axis(x), before, self.rng.randint(0, 3))

    def window(self, x, axis=None):
        axis = self.axis(x) if axis is None else axis
        size, step, dilation = (self.rng.choice(c) for c in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2]))
        missing = max(dilation * (size - 1) + 1 - dims.bounds(x.shape[axis])[0], 0)
        padded = x.moved(p.pad, axis, missing // 2 + self.rng.randint(0, 1), (missing + 1) // 2)
        return padded.moved(p.window, axis, size, step, dilation)

    def contiguous(self, x):
        return x.moved(p.contiguous)

    # Single elements

    def arithmetic(self, x):
        ops = [op for op, row in ELEMENTWISE.items() if x.dtype.kind in row.kinds]
        op = self.rng.choice(
            [Op.ADD, Op.ADD, Op.MUL, Op.MUL, Op.MAX, Op.MIN] if x.dtype.is_float else ops
        )
        other = self.operand(x.shape, x.dtype)
        return b.binary(op, *self.rng.sample([b.shrunk(x, 4), other], 2))

    def function(self, x):
        _require(x.dtype.is_float)
        op = self.rng.choice([*SMOOTH, *POSITIVE, Op.DIV, Op.POW])
        if op in SMOOTH:
            x = x if op in (Op.SIN, Op.COS, Op.TANH, Op.ERF) and x.bound < 300 else b.shrunk(x)
            return b.smooth(op, [x], *SMOOTH[op])
        positive = b.with_scalar(Op.ADD, b.shrunk(x), 2)
        if op in POSITIVE:
            return b.smooth(op, [positive], *POSITIVE[op])
        other = b.shrunk(self.operand(x.shape, x.dtype))
        if op is Op.DIV:
            return b.smooth(op, [other, positive], 1, 1)
        return b.smooth(op, [positive, other], 3, 3.3)

    def jump(self, x):
        _require(x.dtype.is_float and x.error == 0)
        op = self.rng.choice([Op.FLOOR, Op.ROUND, Op.MOD])
        if op is Op.MOD:
            divisor = b.scalar(x, self.rng.choice([0.5, -1, 3]))
            node = p.elementwise(op, x.node, divisor.node)
            return Value(node, divisor.bound, 0.0, min(x.grid, 0.5))
        return Value(p.elementwise(op, x.node), x.bound + 1, 0.0, 1.0)

    def compare(self, x):
        _require(x.error == 0)
        op = self.rng.choice([Op.LESS_THAN, Op.LESS_THAN, Op.EQUAL])
        return b.binary(op, x, self.operand(x.shape, x.dtype, exact=True))

    def select(self, x):
        if x.dtype is DType.BOOL:
            condition, x = x, self.operand(x.shape, self.rng.choice(FLOATS + OTHERS))
        elif self.chance(0.5):
            condition = self.compare(x)
        else:
            condition = self.operand(x.shape, DType.BOOL)
        options = self.rng.sample([x, self.operand(x.shape, x.dtype)], 2)
        return b.chosen(p.select(condition.node, *(option.node for option in options)), *options)

    def cast(self, x):
        dtype = self.rng.choice(FLOATS + OTHERS if x.error == 0 else FLOATS)
        _require(dtype is not x.dtype)
        if x.dtype.is_integer and dtype.is_float and self.chance(0.8):
            return replace(b.cast(b.with_scalar(Op.MOD, x, 5), dtype), bound=4)
        if x.dtype.is_float and dtype.is_integer and x.bound < 8:  # Far enough to saturate.
            power = self.rng.choice([3, 7] if x.dtype is DType.FLOAT16 else [3, 7, 31, 63])
            x = replace(b.with_scalar(Op.MUL, x, 2.0**power), error=0.0)
        return b.cast(x, dtype)

    def iota(self, x):
        axis, dtype = self.axis(x), self.rng.choice([DType.INT32, DType.INT64])
        start, step = self.size(), self.rng.choice([1, 1, -1, 3, 0])
        node = p.cast(_along(p.iota(x.shape[axis], start, step, dtype), axis, x.shape), x.dtype)
        ramp = Value(node, b.largest(start) + abs(step) * b.largest(x.shape[axis]), 0.0, 1.0)
        return b.binary(Op.XOR if x.dtype is DType.BOOL else Op.ADD, x, b.shrunk(ramp, 4))

    def special(self, x):
        """NaN and infinities, through one operation and straight to an output."""
        _require(x.dtype.is_float and x.shape)
        pair = [p.input(f"special_{len(self.inputs) + i}", x.shape, x.dtype) for i in range(2)]
        self.inputs += pair
        op = self.rng.choice([op for op, row in ELEMENTWISE.items() if "float" in row.kinds])
        options = [
            *[p.elementwise(op, *pair[: ELEMENTWISE[op].arity])] * 4,
            p.cast(pair[0], self.rng.choice(list(DType))),
            p.reduce(Op.MAX_REDUCE, pair[0], [self.axis(x)]),
            p.sort(pair[0], descending=self.chance(0.5)),
        ]
        self.finals.append(self.rng.choice(options))
        return x

    # Reductions

    def reduce(self, x):
        axes = sorted({self.axis(x) for _ in range(self.rng.choice([1, 1, 2, 3]))})
        op = self.rng.choice([*[Op.SUM_REDUCE] * 3, *[Op.MAX_REDUCE] * 2, Op.PRODUCT_REDUCE])
        if op is Op.MAX_REDUCE or x.dtype is DType.BOOL:
            top = x.moved(lambda node: p.reduce(Op.MAX_REDUCE, node, axes))
            maybe_empty = any(dims.bounds(x.shape[axis])[0] <= 0 for axis in axes)
            return b.with_scalar(Op.MAX, top, -4) if maybe_empty and x.dtype.is_float else top
        if op is Op.SUM_REDUCE:
            return b.shrunk(b.summed(x, axes), 8)
        if not x.dtype.is_float:
            return Value(p.reduce(op, x.node, axes))
        count = math.prod(b.largest(x.shape[axis]) for axis in axes)
        factors = b.with_scalar(Op.ADD, b.shrunk(x, 1 / count), 1)
        error = 3 * count * factors.error
        return b.rounded(p.reduce(op, factors.node, axes), 3, error, ulps=count)

    def matmul(self, x):
        _require(x.shape and x.dtype is not DType.BOOL)
        *batch, inner = x.shape
        if len(batch) > 1 and self.chance(0.4):
            other = self.operand((*batch[:-1], inner, self.size()), x.dtype)
        else:
            other = self.matrix(inner, self.size(), x.dtype)
        return b.shrunk(_matmul(b.shrunk(x, 2), other), 8)

    def convolution(self, x):
        """`x` is (..., channels, length) or (..., channels, height, width)."""
        _require(x.node.rank >= 2 and x.dtype is not DType.BOOL)
        rank = x.node.rank
        channel = rank - 1 - self.rng.randint(1, min(rank - 1, 2))
        for axis in range(channel + 1, rank):
            x = self.window(x, axis)
        axes = list(range(rank, x.node.rank))
        if self.chance(0.2):
            return x.moved(lambda node: p.reduce(Op.MAX_REDUCE, node, axes))
        kept = [channel]
        if self.chance(0.7):  # Otherwise depthwise.
            x = _inserted(x, channel, self.size())
            axes = [channel + 1, *(axis + 1 for axis in axes)]
        stored = tuple(size if axis in kept + axes else 1 for axis, size in enumerate(x.shape))
        _require(_small(x.shape, 20))
        weights = self.operand(stored, x.dtype).moved(p.expand, x.shape)
        return b.shrunk(b.summed(b.binary(Op.MUL, b.shrunk(x, 2), weights), axes), 8)

    def normalise(self, x):
        _require(x.dtype.is_float and x.shape)
        last, x = x.node.rank - 1, b.shrunk(x)

        def average(y):
            return _inserted(b.shrunk(b.summed(y, [last]), y.bound), last, x.shape[last])

        centred = b.binary(Op.ADD, x, b.with_scalar(Op.MUL, average(x), -1))
        variance = b.with_scalar(Op.ADD, average(b.binary(Op.MUL, centred, centred)), 1)
        scale = b.smooth(Op.RECIP, [b.smooth(Op.SQRT, [variance], 3, 0.5)], 1, 1)
        return b.binary(Op.MUL, centred, scale)

    def softmax(self, x):
        """Over the last axis, perhaps masked, perhaps as attention's weights."""
        _require(x.dtype in (DType.FLOAT32, DType.FLOAT64) and x.shape)
        last, count = x.node.rank - 1, x.shape[-1]
        _require(dims.bounds(count)[0] > 0)
        x = b.shrunk(x, 4)
        scores = p.select(self.mask(x.shape), x.node, p.full(x.shape, -math.inf, x.dtype))
        scores = scores if last > 0 and self.chance(0.6) else x.node
        top = p.reduce(Op.MAX_REDUCE, scores, [last])
        if self.chance(0.5):
            top = p.elementwise(Op.MAX, top, p.full(top.shape, x.dtype.finite_range[0], x.dtype))
        shift = b.with_scalar(Op.MUL, _inserted(Value(top), last, count), -1)
        weights = Value(p.elementwise(Op.EXP, p.elementwise(Op.ADD, scores, shift.node)))
        scale = Value(p.elementwise(Op.RECIP, p.reduce(Op.SUM_REDUCE, weights.node, [last])))
        # The weights sum to 1 and each has about this relative error.
        error = 4 * x.error + (32 + math.sqrt(b.largest(count))) * b.epsilon(x.dtype)
        normalised = b.binary(Op.MUL, weights, _inserted(scale, last, count))
        if self.chance(0.3):
            return Value(normalised.node, 1, error)
        values = b.shrunk(self.operand((*x.shape[:-2], count, self.size()), x.dtype))
        if self.chance(0.5):
            mixed = _matmul(normalised, values)
        else:
            mixed = _matmul(weights, values)
            mixed = b.binary(Op.MUL, mixed, _inserted(scale, last, mixed.shape[-1]))
        return Value(mixed.node, 1, 2 * error + values.error)

    def attention(self, x):
        _require(x.node.rank >= 2 and x.dtype.is_float)
        count = x.shape[-2] if self.chance(0.6) else self.size()
        keys = self.operand((*x.shape[:-2], count, x.shape[-1]), x.dtype)
        order = [*range(x.node.rank - 2), x.node.rank - 1, x.node.rank - 2]
        return self.softmax(_matmul(b.shrunk(x, 2), keys.moved(p.permute, order)))

    def mask(self, shape):
        """Causal, or a sliding window. It lets at least one column of each row through."""
        row_axis, last = max(len(shape) - 2, 0), len(shape) - 1
        row = _along(p.iota(shape[row_axis]), row_axis, shape)
        final = p.expand(p.reshape(p.iota(1, shape[last] - 1), (1,) * len(shape)), shape)
        diagonal, column = (
            p.elementwise(Op.MIN, row, final),
            _along(p.iota(shape[last]), last, shape),
        )

        def before(a, end, slack):
            return p.elementwise(Op.LESS_THAN, a, b.with_scalar(Op.ADD, Value(end), slack).node)

        causal = before(column, diagonal, self.rng.choice([1, 1, 4]))
        recent = before(diagonal, column, self.rng.randint(1, 20))
        return causal if self.chance(0.6) else p.elementwise(Op.AND, causal, recent)

    # Movement by data, loops and state

    def gather(self, x):
        if x.dtype.is_integer and self.chance(0.6):
            rows = self.rng.choice(SIZES[1:])
            index = b.with_scalar(Op.MOD, b.with_scalar(Op.AND, x, 127), rows)
            return self.matrix(rows, self.size(), self.rng.choice(FLOATS)).moved(
                p.gather, [index.node]
            )
        _require(x.shape)
        return x.moved(p.gather, self.indices(x))

    def scatter(self, x):
        _require(x.shape)
        indices = self.indices(x)
        updates = self.operand((*indices[0].shape, *x.shape[len(indices) :]), x.dtype)
        barred = {"bool": (Op.ADD, Op.MUL), "float": (Op.MUL,)}.get(x.dtype.kind, ())
        combine = self.rng.choice([op for op in p.SCATTER_COMBINERS if op not in barred])
        node = p.scatter(x.node, updates.node, indices, combine)
        if combine is not Op.ADD:
            return b.chosen(node, x, updates)
        count = b.largest(indices[0].size)
        bound, error = x.bound + count * updates.bound, x.error + count * updates.error
        total = b.rounded(node, bound, error, min(x.grid, updates.grid))
        return replace(total, error=total.error * math.sqrt(count))

    def sort(self, x):
        _require(x.shape and x.error == 0)
        order = p.sort(x.node, descending=self.chance(0.5))
        if self.chance(0.4):
            return Value(order)
        others = [_along(p.iota(size), axis, x.shape) for axis, size in enumerate(x.shape[:-1])]
        return x.moved(p.gather, [*others, order])

    def scan(self, x):
        axis = self.axis(x)
        x = b.shrunk(x).moved(p.permute, [axis, *(i for i in range(x.node.rank) if i != axis)])
        initial = b.shrunk(self.operand(x.shape[1:], x.dtype))
        scanned, error = self.loop(initial.node, x.node)
        error = 2 * (x.error + error) + initial.error
        if self.chance(0.3):
            self.finals.append(p.result(scanned, 1))
        return Value(p.result(scanned, self.rng.choice([0, 0, 2])), 1 if error else 0, error)

    def loop(self, initial, steps, nested=False):
        """A scan down `steps` that gives its last state, a sum of step numbers, and all states."""
        sources = (initial, p.full((), 0, DType.INT64), steps)
        step, state, counter, whole = parameters = (
            p.parameter(0, (), DType.INT64),
            *(p.parameter(i + 1, node.shape, node.dtype) for i, node in enumerate(sources)),
        )
        item, error = p.gather(whole, [step]), 0.0
        if not nested and state.rank and not state.dtype.is_float and self.chance(0.4):
            inner, _ = self.loop(p.full(state.shape[1:], 1, state.dtype), item, nested=True)
            item = p.result(inner, 2)
        if state.dtype.is_float:  # Each step halves the error so far.
            recurrent = Value(state, 1)
            if state.rank and b.largest(width := state.shape[-1]) < 40 and isinstance(width, int):
                weights = _data(self.data, "grid", (width, width), state.dtype)
                recurrent = b.shrunk(_matmul(recurrent, _leaf(p.constant(weights), "grid")))
            total = b.binary(Op.ADD, b.with_scalar(Op.MUL, recurrent, 0.5), Value(item, 1))
            following = b.smooth(Op.TANH, [total], 1, 1)
            state, error = following.node, following.error
        else:
            ops = [Op.MAX, Op.XOR, *([Op.ADD] * 2 if state.dtype.is_integer else [])]
            state = p.elementwise(self.rng.choice(ops), state, item)
        results = (state, p.elementwise(Op.ADD, counter, step), state)
        return p.scan(Loop(steps.shape[0], 2, parameters, results), sources), error

    def state(self, x):
        _require(not dims.names(*x.shape) and x.error == 0)
        _require(not x.dtype.is_float or (x.grid >= 0.25 and x.bound <= 8))
        kept = _leaf(p.input(f"state_{len(self.states)}", x.shape, x.dtype), "grid")
        total = b.binary(Op.XOR if x.dtype is DType.BOOL else Op.ADD, x, kept)
        update = total.node
        if x.dtype.is_float:  # It must stay on its grid and within its bound, call after call.
            update = p.elementwise(Op.MOD, update, b.scalar(x, 2).node)
        self.states.append(State(kept.node, _data(self.data, "grid", x.shape, x.dtype), update))
        return total


_STEPS = {
    getattr(_Generator, name): weight
    for weight, names in {
        12: "arithmetic",
        7: "function reshape reduce matmul",
        4: "permute slice cast select gather attention convolution",
        3: "pad window softmax scatter jump state",
        2: "expand compare iota normalise sort scan",
        1: "contiguous special",
    }.items()
    for name in names.split()
}


def _small(shape, times=1):
    return math.prod(map(b.largest, shape)) <= times * MAX_ELEMENTS


def _leaf(node, kind):
    if not node.dtype.is_float:
        return Value(node)
    return Value(node, 2.0, 0.0, 0.25) if kind == "grid" else Value(node, 1.0)


def _along(vector, axis, shape):
    stored = tuple(size if i == axis else 1 for i, size in enumerate(shape))
    return p.expand(p.reshape(vector, stored), shape)


def _inserted(x, axis, size):
    before, after = x.shape[:axis], x.shape[axis:]
    return x.moved(p.reshape, (*before, 1, *after)).moved(p.expand, (*before, size, *after))


def _matmul(left, right):
    shape = (*left.shape, right.shape[-1])
    _require(_small(shape, 20))
    batch = right.shape[:-2]
    stored = (*batch, *[1] * (len(shape) - len(batch) - 2), *right.shape[-2:])
    right = right.moved(p.reshape, stored).moved(p.expand, shape)
    product = b.binary(Op.MUL, _inserted(left, left.node.rank, shape[-1]), right)
    return b.summed(product, [len(shape) - 2])
