"""Integer expressions over names with ranges: the sizes of tensors, and indices into them.

A `Dim` is a plain `int` whenever its value is known. Otherwise it is an `Expr`: a polynomial in
canonical form, so that `==` on two dims compares their meaning as far as the rewrites here reach.
Division and remainder round down as in Python, and take a positive divisor.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

from luminal.errors import ShapeError

LARGEST_DIM = 2**31 - 1
MAX_TERMS = 4096  # In one product. Multiplying sums out is exponential, and files are untrusted.
_PROOF_DEPTH = 4
_PROOF_STEPS = 256

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Factor: TypeAlias = "Name | Call"
Monomial: TypeAlias = "tuple[Factor, ...]"


@dataclass(frozen=True)
class Name:
    """An integer in `low..high`, both included. An index's `high` may depend on sizes."""

    name: str
    low: int
    high: Dim

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return self.low, max(self.low, bounds(self.high)[1])

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Call:
    """An operation that a polynomial cannot express."""

    op: Literal["//", "%", "min", "max"]
    left: Dim
    right: Dim

    @cached_property
    def bounds(self) -> tuple[int, int]:
        (a, b), (c, d) = bounds(self.left), bounds(self.right)
        if self.op == "min":
            return min(a, c), min(b, d)
        if self.op == "max":
            return max(a, c), max(b, d)
        c, d = max(c, 1), max(d, 1)
        if self.op == "%":
            return 0, min(b, d - 1) if a >= 0 else d - 1
        return min(a // c, a // d), max(b // c, b // d)

    @cached_property
    def _text(self) -> str:
        if self.op in ("min", "max"):
            return f"{self.op}({self.left}, {self.right})"
        left, right = (f"({d})" if " " in str(d) or "*" in str(d) else d for d in self.operands)
        return f"({left} {self.op} {right})"

    @property
    def operands(self) -> tuple[Dim, Dim]:
        return self.left, self.right

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Expr:
    """A sum of monomials with non-zero coefficients; the constant is the empty monomial."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in self.terms:
            a = b = coefficient
            for factor in monomial:
                corners = [x * y for x in (a, b) for y in factor.bounds]
                a, b = min(corners), max(corners)
            low, high = low + a, high + b
        return low, high

    @cached_property
    def names(self) -> frozenset[Name]:
        found: set[Name] = set()
        for factor in factors(self):
            found |= {factor} if isinstance(factor, Name) else names(*factor.operands)
        return frozenset(found)

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> dict[str, object]:
        return {"terms": self.terms}  # String hashes differ between processes.

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return self if other == 0 else _polynomial((*self.terms, *terms(other)))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        if isinstance(other, int) and other:  # That changes neither the terms nor their order.
            return self if other == 1 else Expr(tuple((m, c * other) for m, c in self.terms))
        if len(self.terms) * len(terms(other)) > MAX_TERMS:
            raise ShapeError(f"A product of sizes has over {MAX_TERMS} terms; use simpler sizes.")
        return _polynomial(
            (tuple(sorted(m + n, key=str)), a * b) for m, a in self.terms for n, b in terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divmod(self, other)[0] if isinstance(other, int | Expr) else NotImplemented

    def __rfloordiv__(self, other: int) -> Dim:
        return _divmod(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divmod(self, other)[1] if isinstance(other, int | Expr) else NotImplemented

    def __rmod__(self, other: int) -> Dim:
        return _divmod(other, self)[1]

    def __repr__(self) -> str:
        parts = (
            "*".join(map(str, m if m and abs(c) == 1 else (abs(c), *m))) for m, c in self.terms
        )
        signs = (" - " if c < 0 else " + " for _, c in self.terms)
        text = "".join(sign + part for sign, part in zip(signs, parts, strict=True))
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


def dim(name: str, low: int = 0, high: int = LARGEST_DIM) -> Expr:
    """A dynamic size that may take any value in `low..high`."""
    if not 0 <= low <= high <= LARGEST_DIM:
        raise ShapeError(
            f"Dimension {name!r} has the range {low}..{high}; give one within 0..{LARGEST_DIM}."
        )
    return lift(Name(name, low, high))


@lru_cache(maxsize=1 << 14)  # One object for each keeps what it has found out about itself.
def lift(factor: Factor) -> Expr:
    return Expr((((factor,), 1),))


def as_name(value: Dim) -> Name | None:
    """The name that `value` consists of, if it is nothing more."""
    match terms(value):
        case (((Name() as name,), 1),):
            return name
    return None


def terms(value: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(value, Expr):
        return value.terms
    return (((), value),) if value else ()


def factors(value: Dim) -> Iterator[Factor]:
    return (factor for monomial, _ in terms(value) for factor in monomial)


def bounds(value: Dim) -> tuple[int, int]:
    """The least and the greatest value, by interval arithmetic: safe, not always tight."""
    return value.bounds if isinstance(value, Expr) else (value, value)


def names(*values: Dim) -> frozenset[Name]:
    return frozenset().union(*(value.names for value in values if isinstance(value, Expr)))


def divisors(value: Dim) -> Iterator[Dim]:
    """Every divisor within `value`, innermost first. It has a meaning only if all are positive."""
    for factor in factors(value):
        if isinstance(factor, Call):
            yield from divisors(factor.left)
            yield from divisors(factor.right)
            if factor.op in ("//", "%"):
                yield factor.right


def intermediates(value: Dim) -> Iterator[Dim]:
    """Every term that is computed on the way to `value`, innermost first."""
    for monomial, coefficient in terms(value):
        for factor in monomial:
            for operand in factor.operands if isinstance(factor, Call) else ():
                yield from intermediates(operand)
        yield Expr(((monomial, coefficient),)) if monomial else coefficient


def product(values: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for value in values:
        result = result * value
    return result


def total(values: Iterable[Dim]) -> Dim:
    return _polynomial(term for value in values for term in terms(value))


def ceil_div(value: Dim, divisor: Dim) -> Dim:
    return (value + divisor - 1) // divisor


def exact_quotient(value: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `value` when multiplied by `divisor`, if there is one."""

    def degree(term: tuple[Monomial, int]) -> tuple[int, list[str]]:
        return len(term[0]), list(map(str, term[0]))

    if divisor == 0:
        return None
    leading, scale = max(terms(divisor), key=degree)
    quotient: Dim = 0
    for _ in range(4 * len(terms(value))):
        monomial, coefficient = max(terms(value), key=degree)
        if (remaining := _without(monomial, leading)) is None or coefficient % scale:
            return None
        step = _polynomial([(remaining, coefficient // scale)])
        quotient, value = quotient + step, value - step * divisor
        if value == 0:
            break
    return quotient if value == 0 else None


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else lift(Call("min", *sorted((a, b), key=str)))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else lift(Call("max", *sorted((a, b), key=str)))


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` is proved for all values of their names. False means unknown."""
    return _never_negative(b - a)


def _quotient(a: Dim, b: Dim) -> Dim:
    return _divmod(a, b)[0]


def _remainder(a: Dim, b: Dim) -> Dim:
    return _divmod(a, b)[1]


CALLS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "//": _quotient,
    "%": _remainder,
    "min": minimum,
    "max": maximum,
}


def substitute(value: Dim, values: Mapping[Name, Dim]) -> Dim:
    """Replace names, all at once, and simplify."""
    if not isinstance(value, Expr):
        return value
    changes = tuple((name, values[name]) for name in value.names if name in values)
    return _substituted(value, changes) if changes else value


@lru_cache(maxsize=1 << 14)  # The layers of a model repeat a few indices.
def _substituted(value: Expr, changes: tuple[tuple[Name, Dim], ...]) -> Dim:
    values = dict(changes)

    def replace(factor: Factor) -> Dim:
        if isinstance(factor, Name):
            return values[factor] if factor in values else lift(factor)
        return CALLS[factor.op](*(substitute(operand, values) for operand in factor.operands))

    return total(c * product(map(replace, monomial)) for monomial, c in value.terms)


def evaluate(value: Dim, sizes: Mapping[str, int]) -> int:
    """The value of `value`, given that of each of its names."""
    if not isinstance(value, Expr):
        return value
    result = 0
    for monomial, term in value.terms:
        for factor in monomial:
            term *= sizes[factor.name] if isinstance(factor, Name) else _call(factor, sizes)
        result += term
    return result


def _call(call: Call, sizes: Mapping[str, int]) -> int:
    a, b = evaluate(call.left, sizes), evaluate(call.right, sizes)
    if call.op in ("min", "max"):
        return min(a, b) if call.op == "min" else max(a, b)
    if b <= 0:
        raise ShapeError(f"A size is divided by {b}; a divisor must be positive.")
    return a // b if call.op == "//" else a % b


def _polynomial(summands: Iterable[tuple[Monomial, int]]) -> Dim:
    merged: dict[Monomial, int] = {}
    for monomial, coefficient in summands:
        merged[monomial] = merged.get(monomial, 0) + coefficient
    kept = {monomial: c for monomial, c in merged.items() if c}
    if not any(kept):
        return kept.get((), 0)
    rejoined = _rejoin(kept)
    if rejoined is not None:
        return rejoined
    return Expr(tuple(sorted(kept.items(), key=lambda t: (not t[0], *map(str, t[0])))))


def _rejoin(summands: dict[Monomial, int]) -> Dim | None:
    """Apply `(x // d) * d + x % d == x` once, if it fits. This is what undoes a reshape."""
    if len(summands) < 2:
        return None
    for monomial, coefficient in summands.items():
        for position, factor in enumerate(monomial):
            if isinstance(factor, Name) or factor.op != "%":
                continue
            rest = monomial[:position] + monomial[position + 1 :]
            scale = Expr(((rest, coefficient),)) if rest else coefficient
            partner = terms(scale * factor.right * (factor.left // factor.right))
            if partner and all(summands.get(m) == c for m, c in partner):
                used = {monomial, *(m for m, _ in partner)}
                others = ((m, c) for m, c in summands.items() if m not in used)
                return _polynomial((*others, *terms(scale * factor.left)))
    return None


@lru_cache(maxsize=1 << 16)
def _divmod(value: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    if bounds(divisor)[1] <= 0:
        raise ShapeError(f"A size is divided by {divisor}; a divisor must be positive.")
    if isinstance(value, int) and isinstance(divisor, int):
        return divmod(value, divisor)
    whole, rest = _split_multiples(value, divisor)
    if rest == 0:
        return whole, 0
    low, high = bounds(rest)
    if isinstance(divisor, int) and low // divisor == high // divisor:
        return whole + low // divisor, rest - low // divisor * divisor
    if low >= 0 and at_most(rest, divisor - 1):
        return whole, rest
    if isinstance(divisor, int):
        # (g·a + b) // (g·d) is a // d when 0 <= b < g.
        for common in sorted({math.gcd(c, divisor) for m, c in terms(rest) if m} - {1})[::-1]:
            coarse, fine = _split_multiples(rest, common)
            if bounds(fine)[0] >= 0 and bounds(fine)[1] < common:
                quotient, remainder = _divmod(coarse, divisor // common)
                return whole + quotient, remainder * common + fine
    quotient, remainder = lift(Call("//", rest, divisor)), lift(Call("%", rest, divisor))
    match terms(rest):
        case (((Call("//", inner, first),), 1),):
            quotient = inner // (first * divisor)
        case (((Call("%", inner, first),), 1),) if _split_multiples(first, divisor)[1] == 0:
            remainder = inner % divisor
    return whole + quotient, remainder


def _split_multiples(value: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """`(whole, rest)` with `value == whole * divisor + rest`, moving what plainly divides."""
    (leading, scale), *others = terms(divisor)
    if others and (exact := exact_quotient(value, divisor)) is not None:
        return exact, 0
    quotients = []
    for monomial, coefficient in terms(value):
        remaining = _without(monomial, leading)
        if remaining is not None and (coefficient % scale == 0 or not monomial):
            quotients.append((remaining, coefficient // scale))
    whole = _polynomial(quotients)
    rest = value - whole * divisor
    return (whole, rest) if len(terms(rest)) <= len(terms(value)) else (0, value)


def _without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in divisor:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


@lru_cache(maxsize=1 << 16)
def _never_negative(value: Dim) -> bool:
    attempts = itertools.islice(_lower_bounds(value, _PROOF_DEPTH, {}), _PROOF_STEPS)
    return any(bounds(attempt)[0] >= 0 for attempt in attempts)


def _lower_bounds(value: Dim, depth: int, tried: dict[Dim, int]) -> Iterator[Dim]:
    """`value`, then what it becomes as one factor after another gives way to a symbolic limit."""
    yield value
    if bounds(value)[1] < 0 or tried.get(value, 0) >= depth:
        return
    tried[value] = depth
    for monomial, coefficient in terms(value):
        for position, factor in enumerate(monomial):
            for limit in _limits(factor, upper=coefficient < 0):
                others = product(map(lift, monomial[:position] + monomial[position + 1 :]))
                if bounds(others)[0] >= 0:
                    lower = value + coefficient * others * (limit - lift(factor))
                    yield from _lower_bounds(lower, depth - 1, tried)


def _limits(factor: Factor, *, upper: bool) -> tuple[Dim, ...]:
    match factor:
        case Name(high=Expr() as high) if upper:
            return (high,)
        case Call("%", _, divisor) if upper:
            return (divisor - 1,)
        case Call("//", value, _) if upper and bounds(value)[0] >= 0:
            return (value,)
        case Call(op, left, right) if op == ("min" if upper else "max"):
            return left, right
    return ()
