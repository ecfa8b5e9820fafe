"""Print formulas as C on vectors. A value that is the same in every lane is a vector too."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from itertools import permutations

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import DType, Scalar
from luminal.ir.node import postorder
from luminal.ir.ops import Op
from luminal_compiler.code import Code, integer
from luminal_compiler.slopes import slope
from luminal_compiler.terms import NONPOSITIVE
from luminal_compiler.tiles import Kind, Value, parts

_NARROW = {DType.BOOL: "bool", DType.FLOAT16: "f16", DType.BFLOAT16: "bf16"}
_EXACT = frozenset({Op.MAX, Op.MIN, Op.SELECT, Op.FLOOR, Op.ROUND})


def register(dtype: DType) -> str:
    """The runtime's name for the type that holds `dtype` in registers."""
    if dtype in _NARROW:
        return "bool" if dtype is DType.BOOL else "f32"
    return f"{dtype.kind[0]}{8 * dtype.itemsize}"


def stored(dtype: DType) -> str:
    return f"u{8 * dtype.itemsize}" if dtype in _NARROW else register(dtype)


def constant(number: Scalar, dtype: DType) -> str:
    if isinstance(number, float) and not math.isfinite(number):
        text = '__builtin_nanf("")' if math.isnan(number) else "INF" if number > 0 else "-INF"
    else:
        text = number.hex() if isinstance(number, float) else integer(int(number))
    return f"splat_{register(dtype)}({text})"


@dataclass
class Lanes:
    """Prints values at one place of a loop nest: `at` gives the axes, and may use `lane`."""

    code: Code
    at: Mapping[Name, Dim]
    lane: Name
    mask: str
    total: str = ""
    outside: Code | None = None
    """The code before a reduction's loops, which gets what does not depend on `moving`."""
    moving: Collection[Name] = ()
    guessing: bool = False
    """Whether a bad index is no fault, because the place is only to be prefetched."""
    _printed: dict[Value, str] = field(default_factory=dict)
    _lookups: dict[Name, Dim] = field(default_factory=dict)
    _varying: set[Name] = field(default_factory=set)

    def value(self, root: Value) -> str:
        for part in postorder([root], lambda x: () if x in self._printed else x.operands):
            if part not in self._printed:
                self._printed[part] = self._print(part)
        return self._printed[root]

    def assume(self, value: Value, text: str) -> None:
        self._printed[value] = text

    def hoist(self, roots: Iterable[Value], outside: Code, moving: Set[Name]) -> None:
        """Look up before the loops, which must run at least once, what stays the same in them."""
        inside, self.code = self.code, outside
        for part in parts(roots):
            if part.op is Kind.LOOKUP and moving.isdisjoint(part.names):
                self.value(part)
        self.code = inside

    def place(self, load: Value) -> str:
        for lookup in load.operands:
            self.value(lookup)
        return self.address(load, self._dim(load.index))

    def store(self, target: Value, value: Value) -> None:
        if (
            value.op is Op.CAST
            and value.dtype.is_float
            and value.operands[0].dtype is DType.FLOAT32
            and value.dtype in _NARROW
        ):
            (value,) = value.operands  # Storing it rounds it.
        text, kind = self.value(value), stored(target.dtype)
        if target.dtype in _NARROW:
            text = self.code.define(f"{kind}v", f"narrow_{_NARROW[target.dtype]}({text})")
        for lookup in target.operands:
            self.value(lookup)
        mask, offset = self._mask(target.guards), self._dim(target.index)
        match self._stride(offset):
            case 0:
                self.code.line(f"if ({mask}) *{self.address(target, offset)} = {text}[0];")
            case 1:
                self.code.line(f"store_{kind}({self.address(target, offset)}, {text}, {mask});")
            case _:
                self.code.line(f"SCATTER({mask}, {_base(target)}[{integer(offset)}], {text});")

    def address(self, load: Value, offset: Dim) -> str:
        """The address for the first lane."""
        offset, base = dims.substitute(offset, {self.lane: 0}), _base(load)
        if self.outside is not None:
            moving = {*self.moving, *dims.names(*self._lookups.values())}
            summands = (dims.Expr((term,)) for term in dims.terms(offset) if term[0])
            fixed = dims.total(x for x in summands if moving.isdisjoint(x.names))
            base = self.outside.define(f"{stored(load.dtype)} *", f"{base} + {integer(fixed)}")
            offset -= fixed
        return f"({base} + {integer(offset)})"

    def _print(self, value: Value) -> str:
        kind = register(value.dtype)
        operands = [self._printed[operand] for operand in value.operands]
        match value.op:
            case Kind.TOTAL:
                return self.total
            case Kind.LOOKUP:
                return self._look_up(value, operands[0])
            case Kind.LITERAL:
                return constant(value.arg, value.dtype)
            case Kind.INDEX:
                text = self._index(self._dim(value.index), kind)
            case Kind.LOAD:
                text = self._load(value)
            case Kind.GUARD:
                test = f"spread({self._mask(value.guards, 'ALL')})"
                text = f"select_{kind}({test}, {operands[0]}, {constant(0, value.dtype)})"
            case Op.CAST:
                text = _cast(operands[0], value.operands[0].dtype, value.dtype)
            case _:
                function, arguments = _instruction(value)
                listed = ", ".join(self._printed[argument] for argument in arguments)
                text = f"{function}_{register(value.operands[-1].dtype)}({listed})"
        rounds = isinstance(value.op, Op) and value.op not in _EXACT and kind == "f32"
        if rounds and (half := _NARROW.get(value.dtype)):
            text = f"widen_{half}(narrow_{half}({text}))"
        return self.code.define(f"{kind}v", text)

    def _index(self, index: Dim, kind: str) -> str:
        stride, start = self._stride(index), integer(dims.substitute(index, {self.lane: 0}))
        if stride is None:
            return f"LANEWISE({kind}, {integer(index)})"
        steps = f" + CONVERT({kind}, LANE_NUMBERS) * ({kind}){integer(stride)}" if stride else ""
        return f"splat_{kind}({start}){steps}"

    def _load(self, load: Value) -> str:
        kind, offset, mask = stored(load.dtype), self._dim(load.index), self._mask(load.guards)
        match self._stride(offset):
            case 0:
                element = f"*{self.address(load, offset)}"
                text = f"splat_{kind}({f'{mask} ? {element} : 0' if load.guards else element})"
            case 1:
                text = f"load_{kind}({self.address(load, offset)}, {mask})"
                if load.guards:  # CPUs are slow to load nothing from where nothing is mapped.
                    text = f"{mask} ? {text} : ({kind}v){{0}}"
            case _:
                element = f"{_base(load)}[{integer(offset)}]"
                some = f"GATHER({kind}, {mask}, {element})"
                text = f"GATHER_ALL({kind}, {element})" if mask == "ALL" else some
        return f"widen_{_NARROW[load.dtype]}({text})" if load.dtype in _NARROW else text

    def _look_up(self, lookup: Value, index: str) -> str:
        limit = integer(lookup.index)
        indices = (index for part in parts([lookup]) for index in (part.index, *part.guards))
        if all(self._stride(self._dim(index)) == 0 for index in indices):
            mask = self._mask(lookup.guards, "0" if self.guessing else "ALL")
            text = self.code.define("int64_t", f"checked(call, {index}[0], {limit}, {mask})")
            name = Name(text, 0, lookup.arg.high)
        else:
            mask = self._mask(lookup.guards)
            each = f"LANEWISE(i64, checked(call, {index}[lane], {limit}, {mask} >> lane & 1))"
            name = Name(f"{self.code.define('i64v', each)}[lane]", 0, lookup.arg.high)
            self._varying.add(name)
        self._lookups[lookup.arg] = dims.lift(name)
        return name.name

    def _mask(self, guards: tuple[Dim, ...], within: str | None = None) -> str:
        """The lanes in which no guard is negative."""
        masks = [within or self.mask]
        for guard in map(self._dim, guards):
            start = dims.substitute(guard, {self.lane: 0})
            match self._stride(guard):
                case 0:
                    masks.append(f"({integer(start)} >= 0 ? ALL : 0)")
                case 1:
                    masks.append(f"~first_lanes({integer(-start)})")
                case -1:
                    masks.append(f"first_lanes({integer(start + 1)})")
                case _:
                    masks.append(f"LANES_WHERE({integer(guard)} >= 0)")
        return self.code.define("mask", " & ".join(masks)) if guards else masks[0]

    def _dim(self, index: Dim) -> Dim:
        return dims.substitute(index, {**self.at, **self._lookups})

    def _stride(self, index: Dim) -> Dim | None:
        return None if self._varying & dims.names(index) else slope(index, self.lane)


def _base(load: Value) -> str:
    memory: str = load.arg.name
    return memory if load.dtype is load.arg.dtype else f"(({stored(load.dtype)} *){memory})"


def _instruction(value: Value) -> tuple[str, tuple[Value, ...]]:
    """The runtime's function for an operation, and its operands. Some cases have a cheaper one."""
    if value.op is Op.EXP and value.arg == NONPOSITIVE and value.dtype is DType.FLOAT32:
        return "exp_nonpositive", value.operands
    for a, b in permutations(value.operands, 2) if value.dtype.is_float else ():
        is_bound = b.op is Kind.LITERAL and not math.isnan(b.arg) and register(b.dtype) == "f32"
        if value.op in (Op.MAX, Op.MIN) and is_bound:
            return "at_least" if value.op is Op.MAX else "at_most", (a, b)
        if value.op is Op.ADD and b.op is Op.MUL and b.operands[1].arg == -1:
            return "sub", (a, b.operands[0])
        if value.op is Op.MUL and b.op is Op.RECIP and _is_one_plus_exp(b.operands[0]):
            return "div", (a, b.operands[0])
        if a.op is Op.EXP and _is_one_plus_exp(value):
            return "one_plus_exp", a.operands
    return value.op, value.operands


def _is_one_plus_exp(x: Value) -> bool:
    pairs = permutations(x.operands) if (x.op, x.dtype) == (Op.ADD, DType.FLOAT32) else ()
    return any(a.op is Op.EXP and b.op is Kind.LITERAL and b.arg == 1 for a, b in pairs)


def _cast(text: str, old: DType, new: DType) -> str:
    source, kind = register(old), register(new)
    if old is DType.BOOL:
        return f"CONVERT({kind}, {text} & 1)"
    if new is DType.BOOL:
        return f"~equal_{source}({text}, {constant(0, old)})"
    if old.is_float and new.is_integer:
        return f"truncate_{source}_{kind}({text})"
    if old.is_integer and old.itemsize == 1 and new.itemsize >= 4:
        return f"CONVERT({kind}, widen_{source}({text}))"
    return f"CONVERT({kind}, {text})"
