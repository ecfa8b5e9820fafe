"""Print formulas for one thread, which computes a few neighbouring elements at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import DType, Scalar
from luminal.ir.node import postorder
from luminal.ir.ops import Op
from luminal_compiler.code import Code, integer
from luminal_compiler.slopes import slope
from luminal_compiler.terms import fits
from luminal_compiler.tiles import Kind, Value

UNROLL = "#pragma unroll\n"

_HALVES = {DType.FLOAT16: "f16", DType.BFLOAT16: "bf16"}
_EXACT = frozenset({Op.MAX, Op.MIN, Op.SELECT, Op.FLOOR, Op.ROUND})


def register(dtype: DType) -> str:
    """The runtime's name for the type that holds `dtype` in registers."""
    if dtype is DType.BOOL:
        return "bool"
    return "f32" if dtype in _HALVES else stored(dtype)


def stored(dtype: DType) -> str:
    kind = "u" if dtype in _HALVES or dtype is DType.BOOL else dtype.kind[0]
    return f"{kind}{8 * dtype.itemsize}"


def constant(number: Scalar, dtype: DType) -> str:
    if not isinstance(number, float):
        text = integer(int(number))
    elif math.isfinite(number):
        text = repr(number)
    else:
        text = "NOT_A_NUMBER" if math.isnan(number) else "INF" if number > 0 else "-INF"
    return f"({register(dtype)}){text}"


def element(width: int) -> Dim:
    """Which of a thread's neighbours is meant."""
    return dims.lift(Name("e", 0, width - 1)) if width > 1 else 0


@dataclass
class Thread:
    """`at` gives the axes, and one of them may use `element(width)`."""

    code: Code
    at: Mapping[Name, Dim]
    width: int = 1
    real: str | None = None
    """The test of whether an element lies within its tile, if some may not."""
    overhangs: bool = False
    """Whether those may lie beyond their axis, where only local tiles have room."""
    total: str = ""
    _printed: dict[Value, str] = field(default_factory=dict)
    _packs: dict[Value, str] = field(default_factory=dict)
    _lookups: dict[Name, Dim] = field(default_factory=dict)
    _varying: set[Value] = field(default_factory=set)

    def value(self, root: Value) -> str:
        for part in self._unprinted([root]):
            self._printed[part] = self._print(part)
        return self._printed[root]

    def assume(self, value: Value, text: str, varies: bool = True) -> None:
        self._printed[value] = text
        self._varying.update([value] if varies else [])

    def assume_loaded(self, load: Value, raw: str) -> None:
        self.assume(load, _widened(raw, load.dtype))

    @contextmanager
    def each(self, roots: Iterable[Value]) -> Iterator[Code]:
        """The loop over the elements. What they share comes before it, and so do whole loads."""
        self._share(roots)
        outside, printed, lookups = self.code, dict(self._printed), dict(self._lookups)
        if self.width == 1:
            yield outside
            return
        with outside.block(f"{UNROLL}for (int e = 0; e < {self.width}; e++)") as self.code:
            yield self.code
        self.code, self._printed, self._lookups = outside, printed, lookups

    def store(self, target: Value, value: Value, live: str | None = None) -> None:
        if value.op is Op.CAST and value.dtype in _HALVES:
            (source,) = value.operands
            value = source if source.dtype is DType.FLOAT32 else value  # Storing it rounds it.
        if (address := self.whole_address(target)) is None:
            with self.each([value, *target.operands]) as body:
                text = narrowed(self.value(value), target.dtype)
                self._values(target.operands)
                test = self.test(target.guards, live, self.real)
                body.line(f"{f'if ({test}) ' * bool(test)}{self._element(target)} = {text};")
            return
        pack, test = self.code.fresh(), self.test(target.guards, live)
        self.code.line(f"Pack<{stored(target.dtype)}, {self.width}> {pack};")
        with self.each([value]) as body:
            body.line(f"{pack}.at[e] = {narrowed(self.value(value), target.dtype)};")
        self.code.line(f"{f'if ({test}) ' * bool(test)}store({address}, {pack});")

    def add(self, target: Value, value: Value, live: str | None = None) -> None:
        with self.each([value, *target.operands]) as body:
            text, *_ = self._values([value, *target.operands])
            test = self.test(target.guards, live, self.real) or "true"
            body.line(f"if ({test}) add_atomically(&{self._element(target)}, {text});")

    def hold(self, load: Value, pack: str) -> None:
        """Put the elements of `load`, as they are stored, into `pack`."""
        if whole := self._whole(load):
            self.code.line(f"{pack} = {whole};")
            return
        with self.each(load.operands) as body:
            self._values(load.operands)
            body.line(f"{pack}.at[{element(self.width)}] = {self._raw(load)};")

    def whole_address(self, load: Value) -> str | None:
        """Where all the elements lie, if they are neighbours there and aligned together."""
        which = dims.as_name(element(self.width))
        if which is None or (self.overhangs and load.arg.size is None):
            return None
        self._share(load.operands)
        offset = self._dim(load.index)
        start = dims.substitute(offset, {which: 0})
        if self._varying.intersection(load.operands) or self._differs(*load.guards):
            return None
        if slope(offset, which) != 1 or start % self.width != 0:
            return None
        return f"{_base(load)} + {integer(start)}"

    def test(self, guards: Iterable[Dim], *also: str | None) -> str:
        tests = [f"{integer(self._dim(guard))} >= 0" for guard in guards]
        return " && ".join([*tests, *filter(None, also)])

    def _share(self, roots: Iterable[Value]) -> None:
        for part in self._unprinted(roots) if self.width > 1 else ():
            within = part.op is Kind.TOTAL or self._varying.intersection(part.operands)
            if not within and not self._differs(part.index, *part.guards):
                self._printed[part] = self._print(part)
                continue
            self._varying.add(part)
            if part.op is Kind.LOAD and (whole := self._whole(part)):
                self._packs[part] = self.code.define("const auto", whole)

    def _unprinted(self, roots: Iterable[Value]) -> list[Value]:
        found = postorder(roots, lambda part: () if part in self._printed else part.operands)
        return [part for part in found if part not in self._printed]

    def _values(self, values: Iterable[Value]) -> list[str]:
        return [*map(self.value, values)]

    def _print(self, value: Value) -> str:
        operands = [self._printed[operand] for operand in value.operands]
        match value.op:
            case Kind.TOTAL:
                return self.total
            case Kind.LITERAL:
                return constant(value.arg, value.dtype)
            case Kind.LOOKUP:
                return self._look_up(value, operands[0])
            case Kind.INDEX:
                text = f"({register(value.dtype)}){self._number(value.index)}"
            case Kind.LOAD:
                raw = f"{self._packs[value]}.at[e]" if value in self._packs else self._raw(value)
                text = _widened(raw, value.dtype)
            case Kind.GUARD:
                test = self.test(value.guards) or "true"
                text = f"{test} ? {operands[0]} : {constant(0, value.dtype)}"
            case Op.CAST:
                text = _cast(operands[0], value.operands[0].dtype, value.dtype)
            case _:
                text = f"op_{value.op}({', '.join(operands)})"
        if isinstance(value.op, Op) and value.op not in _EXACT and value.dtype in _HALVES:
            text = _widened(narrowed(text, value.dtype), value.dtype)
        return self.code.define(f"const {register(value.dtype)}", text)

    def _whole(self, load: Value) -> str | None:
        if (address := self.whole_address(load)) is None:
            return None
        text, zeros = f"load<{self.width}>({address})", f"Pack<{stored(load.dtype)}, {self.width}>"
        return f"{self.test(load.guards)} ? {text} : {zeros}{{}}" if load.guards else text

    def _raw(self, load: Value) -> str:
        test = self.test(load.guards, self._real(load))
        return f"({test} ? {self._element(load)} : 0)" if test else self._element(load)

    def _element(self, load: Value) -> str:
        return f"{_base(load)}[{integer(self._dim(load.index))}]"

    def _look_up(self, lookup: Value, index: str) -> str:
        in_use = self.test(lookup.guards, self._real(lookup)) or "true"
        checked = f"checked(fault, {index}, {integer(self._dim(lookup.index))}, {in_use})"
        name = self.code.define("const Index", checked)
        self._lookups[lookup.arg] = dims.lift(Name(name, 0, lookup.arg.high))
        return name

    def _number(self, index: Dim) -> str:
        """An index as data, which may be larger than any that the kernel counts with."""
        index = self._dim(index)
        if all(fits(x, DType.INT32) for x in (index, *dims.intermediates(index))):
            return integer(index)
        return in_64_bits(index)

    def _real(self, value: Value) -> str | None:
        varies = self._varying.intersection([value, *value.operands])
        return self.real if varies or self._differs(value.index, *value.guards) else None

    def _differs(self, *indices: Dim) -> bool:
        return dims.as_name(element(self.width)) in dims.names(*map(self._dim, indices))

    def _dim(self, index: Dim) -> Dim:
        return dims.substitute(index, {**self.at, **self._lookups})


def in_64_bits(value: Dim) -> str:
    wide = {x: dims.lift(Name(f"(i64){x}", x.low, x.high)) for x in dims.names(value)}
    return integer(dims.substitute(value, wide))


def narrowed(text: str, dtype: DType) -> str:
    return f"narrow_{_HALVES[dtype]}({text})" if dtype in _HALVES else text


def _widened(text: str, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return f"({text} != 0)"
    return f"widen_{_HALVES[dtype]}({text})" if dtype in _HALVES else f"({stored(dtype)}){text}"


def _base(load: Value) -> str:
    memory: str = load.arg.name
    return memory if load.dtype is load.arg.dtype else f"((const {stored(load.dtype)} *){memory})"


def _cast(text: str, old: DType, new: DType) -> str:
    if old.is_float and new.is_integer:
        return f"truncated<{register(new)}>({text})"
    if old.is_integer and old.itemsize <= 2 and register(new) == "f32":
        return f"widen_small({text})"
    return f"({register(new)}){text}"
