"""`Tensor`: a node of a graph with PyTorch's methods, each defined in the module of its kind."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NoReturn, overload

from luminal.errors import GraphError
from luminal.ir import primitives as p
from luminal.ir.dims import Dim, Shape
from luminal.ir.dtypes import Array, DType
from luminal.ir.marks import Mark, marked
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal.tensor import (
    arithmetic,
    contraction,
    functions,
    gathering,
    indexing,
    joining,
    logic,
    movement,
    ordering,
    reductions,
    running,
)
from luminal.tensor.promotion import DTypeLike, Number, Operand
from luminal.tensor.shapes import as_shape, axis_of

if TYPE_CHECKING:
    from luminal.graph import Graph


def _reflected(
    function: Callable[[Operand, Operand], Tensor],
) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: function(other, self)


def _conversion(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda self: self.to(dtype)


class Tensor:
    """A value in a `Graph`. It never changes: each method adds to the graph and gives a new one."""

    __slots__ = ("graph", "node")
    __array_ufunc__ = None  # So that `array + tensor` comes here.

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph = graph
        self.node = node

    def wrap(self, node: Node) -> Tensor:
        """A tensor of the same graph for a node built with `luminal.ir.primitives`."""
        return Tensor(self.graph, node)

    def set(self, data: object) -> Tensor:
        """Give an input the data that `Graph.execute` runs on."""
        self.graph._feed(self, data)
        return self

    def retrieve(self, name: str | None = None) -> Tensor:
        """Make this an output of the graph."""
        self.graph._retrieve(self, name)
        return self

    def update(self, value: Operand) -> None:
        """Say what replaces this state after each call."""
        self.graph._update(self, arithmetic.as_tensor(value, self, self.dtype).expand(self.shape))

    def numpy(self) -> Array:
        """The value that the last `Graph.execute` gave this output, or that `set` gave it."""
        return self.graph._value(self)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def ndim(self) -> builtins.int:
        return self.node.rank

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    def dim(self) -> builtins.int:
        return self.ndim

    def numel(self) -> Dim:
        return self.node.size

    @overload
    def size(self, dim: None = None) -> Shape: ...
    @overload
    def size(self, dim: builtins.int) -> Dim: ...
    def size(self, dim: builtins.int | None = None) -> Shape | Dim:
        return self.shape if dim is None else self.shape[axis_of(self.shape, dim)]

    def to(self, dtype: DTypeLike) -> Tensor:
        return self.wrap(p.cast(self.node, DType.of(dtype)))

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other.dtype)

    def new_full(self, size: Sequence[Dim], fill_value: Number) -> Tensor:
        return self.graph.full(size, fill_value, self.dtype)

    def new_zeros(self, *size: Dim | Sequence[Dim]) -> Tensor:
        return self.new_full(as_shape(size), 0)

    def new_ones(self, *size: Dim | Sequence[Dim]) -> Tensor:
        return self.new_full(as_shape(size), 1)

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        return arithmetic.where(condition, self, other)

    def relu(self) -> Tensor:
        return arithmetic.extreme(Op.MAX, self, 0, Mark.LAST)

    def detach(self) -> Tensor:
        return self.wrap(marked(self.node, Mark.DETACHED))

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    def __hash__(self) -> builtins.int:
        return id(self)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.unbind())

    def __bool__(self) -> NoReturn:
        raise GraphError("A tensor has no value while its graph is built; choose with where().")

    def __setitem__(self, index: indexing.Index, value: Operand) -> NoReturn:
        raise GraphError("A tensor never changes; write x = x.index_put(index, value).")

    bool = _conversion(DType.BOOL)
    int = _conversion(DType.INT32)
    long = _conversion(DType.INT64)
    half = _conversion(DType.FLOAT16)
    bfloat16 = _conversion(DType.BFLOAT16)
    float = _conversion(DType.FLOAT32)
    double = _conversion(DType.FLOAT64)

    add = __add__ = __radd__ = arithmetic.add
    sub = __sub__ = arithmetic.sub
    mul = __mul__ = __rmul__ = arithmetic.mul
    div = __truediv__ = arithmetic.div
    floor_divide = __floordiv__ = arithmetic.floor_divide
    remainder = __mod__ = arithmetic.remainder
    pow = __pow__ = arithmetic.power
    neg = __neg__ = arithmetic.neg
    __rsub__ = _reflected(arithmetic.sub)
    __rtruediv__ = _reflected(arithmetic.div)
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __rmod__ = _reflected(arithmetic.remainder)
    __rpow__ = _reflected(arithmetic.power)
    fmod = arithmetic.fmod
    fmax = arithmetic.fmax
    fmin = arithmetic.fmin
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clamp = clip = arithmetic.clamp
    clamp_min = arithmetic.clamp_min
    clamp_max = arithmetic.clamp_max
    lerp = arithmetic.lerp
    masked_fill = arithmetic.masked_fill

    eq = __eq__ = logic.eq  # type: ignore[assignment]
    ne = __ne__ = logic.ne  # type: ignore[assignment]
    lt = __lt__ = logic.lt
    le = __le__ = logic.le
    gt = __gt__ = logic.gt
    ge = __ge__ = logic.ge
    isnan = logic.isnan
    isclose = logic.isclose
    isinf = logic.isinf
    isfinite = logic.isfinite
    logical_not = logic.logical_not
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    bitwise_not = __invert__ = logic.bitwise_not
    bitwise_and = __and__ = __rand__ = logic.bitwise_and
    bitwise_or = __or__ = __ror__ = logic.bitwise_or
    bitwise_xor = __xor__ = __rxor__ = logic.bitwise_xor
    bitwise_left_shift = __lshift__ = logic.bitwise_left_shift
    bitwise_right_shift = __rshift__ = logic.bitwise_right_shift
    __rlshift__ = _reflected(logic.bitwise_left_shift)
    __rrshift__ = _reflected(logic.bitwise_right_shift)

    abs = __abs__ = functions.absolute
    round = functions.nearest
    sign = functions.sign
    signbit = functions.signbit
    copysign = functions.copysign
    hypot = functions.hypot
    square = functions.square
    floor = functions.floor
    ceil = functions.ceil
    trunc = functions.trunc
    frac = functions.frac
    nan_to_num = functions.nan_to_num
    reciprocal = functions.reciprocal
    sqrt = functions.sqrt
    rsqrt = functions.rsqrt
    exp = functions.exp
    exp2 = functions.exp2
    expm1 = functions.expm1
    log = functions.log
    log2 = functions.log2
    log10 = functions.log10
    log1p = functions.log1p
    logaddexp = functions.logaddexp
    sin = functions.sin
    cos = functions.cos
    tan = functions.tan
    asin = functions.asin
    acos = functions.acos
    atan = functions.atan
    atan2 = functions.atan2
    sinh = functions.sinh
    cosh = functions.cosh
    tanh = functions.tanh
    asinh = functions.asinh
    acosh = functions.acosh
    atanh = functions.atanh
    erf = functions.erf
    erfc = functions.erfc
    sigmoid = functions.sigmoid
    logit = functions.logit

    reshape = view = movement.reshape
    reshape_as = view_as = movement.reshape_as
    expand = broadcast_to = movement.expand
    expand_as = movement.expand_as
    flatten = movement.flatten
    unflatten = movement.unflatten
    squeeze = movement.squeeze
    unsqueeze = movement.unsqueeze
    permute = movement.permute
    transpose = swapaxes = movement.transpose
    t = movement.t
    movedim = moveaxis = movement.movedim
    repeat = movement.repeat
    tile = movement.tile
    repeat_interleave = movement.repeat_interleave
    narrow = movement.narrow
    select = movement.select
    flip = movement.flip
    unfold = movement.unfold
    diagonal = movement.diagonal
    contiguous = clone = movement.contiguous

    split = joining.split
    chunk = joining.chunk
    unbind = joining.unbind
    roll = joining.roll
    tril = joining.tril
    triu = joining.triu
    diag = joining.diag

    __getitem__ = indexing.getitem
    index_put = indexing.index_put
    slice_scatter = indexing.slice_scatter
    select_scatter = indexing.select_scatter
    index_copy = index_fill = gathering.index_copy
    index_select = gathering.index_select
    index_add = gathering.index_add
    gather = gathering.gather
    take_along_dim = gathering.take_along_dim
    scatter = gathering.scatter
    scatter_add = gathering.scatter_add
    scatter_reduce = gathering.scatter_reduce
    masked_scatter = gathering.masked_scatter

    sum = reductions.total
    any = reductions.any_true
    all = reductions.all_true
    prod = reductions.prod
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    amax = reductions.amax
    amin = reductions.amin
    count_nonzero = reductions.count_nonzero
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax
    logsumexp = reductions.logsumexp
    cumsum = running.cumsum
    cumprod = running.cumprod
    cummax = running.cummax
    cummin = running.cummin
    logcumsumexp = running.logcumsumexp

    max = ordering.greatest
    min = ordering.least
    median = ordering.median
    argmax = ordering.argmax
    argmin = ordering.argmin
    argsort = ordering.argsort
    sort = ordering.sort
    topk = ordering.topk

    matmul = mm = bmm = mv = dot = __matmul__ = contraction.matmul
    __rmatmul__ = _reflected(contraction.matmul)
    outer = contraction.outer
    addmm = baddbmm = contraction.addmm
