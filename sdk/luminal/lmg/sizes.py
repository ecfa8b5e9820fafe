"""Dims as JSON: an integer, a name, or a list of an operator and its operands."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from luminal.errors import FormatError
from luminal.ir import dims
from luminal.ir.dims import Call, Dim, Factor, Name
from luminal.lmg.schema import MAX_DIM_DEPTH, MAX_DIM_SYMBOLS, check_limit, checked


def encode_dim(value: Dim) -> Any:
    def factor(part: Factor) -> Any:
        return part.name if isinstance(part, Name) else [part.op, *map(encode_dim, part.operands)]

    def joined(operator: str, operands: list[Any]) -> Any:
        return operands[0] if len(operands) == 1 else [operator, *operands]

    terms = [
        joined("*", [*([] if monomial and c == 1 else [int(c)]), *map(factor, monomial)])
        for monomial, c in dims.terms(value)
    ]
    return joined("+", terms or [0])


def decode_dim(data: object, names: Mapping[str, Dim]) -> Dim:
    """From an untrusted file, so its extent is checked before any algebra is done."""
    level, parts, depth = [data], 0, 0
    while level:
        check_limit(parts := parts + len(level), 2 * MAX_DIM_SYMBOLS, "parts in one size")
        check_limit(depth, 3 * MAX_DIM_DEPTH + 2, "levels in one size")
        level = [operand for part in level if isinstance(part, list) for operand in part[1:]]
        depth += 1
    return check_dim(parse_dim(data, names))


def parse_dim(data: object, names: Mapping[str, Dim]) -> Dim:
    match data:
        case str(name) if name in names:
            return names[name]
        case str(name):
            raise FormatError(f"the size {name!r:.80} is not declared")
        case ["+", *terms]:
            return dims.total(parse_dim(term, names) for term in terms)
        case ["*", *factors]:
            # Stored sizes are multiplied out already, so nothing here can swell.
            operands = [parse_dim(factor, names) for factor in factors]
            if any(len(dims.terms(operand)) > 1 for operand in operands):
                raise FormatError("a size multiplies a sum; store it multiplied out")
            return dims.product(operands)
        case ["//" | "%" | "min" | "max" as op, left, right]:
            # Not simplified again: it must equal the sizes that constructors derive.
            return dims.lift(Call(op, parse_dim(left, names), parse_dim(right, names)))
    return checked(data, int, "a size that is neither a name nor an expression")


def check_dim(value: Dim) -> Dim:
    """Also for derived sizes, which can grow from each node to the next."""
    check_limit(_depth(value), MAX_DIM_DEPTH, "levels in one size")
    check_limit(symbols(value), MAX_DIM_SYMBOLS, "parts in one size")
    return value


@lru_cache(maxsize=1 << 12)
def symbols(value: Dim) -> int:
    """The number of coefficients, names and calls in `value`."""
    return len(dims.terms(value)) + sum(
        1 if isinstance(factor, Name) else 1 + symbols(factor.left) + symbols(factor.right)
        for factor in dims.factors(value)
    )


@lru_cache(maxsize=1 << 12)
def _depth(value: Dim) -> int:
    calls = (factor for factor in dims.factors(value) if isinstance(factor, Call))
    return max((1 + _depth(operand) for call in calls for operand in call.operands), default=0)
