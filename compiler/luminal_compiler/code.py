"""C and CUDA text: nested blocks that name each distinct expression once, and integers."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from luminal.ir import dims
from luminal.ir.dims import Dim, Name

_CALLS = {"//": "floor_div", "%": "floor_mod", "min": "least", "max": "greatest"}
_NATURAL_CALLS = _CALLS | {"//": "quot", "%": "rem"}


class Code:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._defined: ChainMap[str, str] = ChainMap()
        self._numbers = itertools.count()

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"

    def line(self, *texts: str) -> None:
        self._lines += filter(None, texts)

    def fresh(self) -> str:
        return f"x{next(self._numbers)}"

    def define(self, kind: str, expression: str) -> str:
        """A variable that holds `expression`. Memory that it reads must not change meanwhile."""
        if expression not in self._defined:
            self._defined[expression] = name = self.fresh()
            self.line(f"{kind} {name} = {expression};")
        return self._defined[expression]

    @contextmanager
    def block(self, header: str = "", end: str = "}") -> Iterator[Code]:
        """Lines that are added to this code while the block is open come before the block."""
        inner = Code()
        inner._defined, inner._numbers = self._defined.new_child(), self._numbers
        yield inner
        lines = inner._lines
        if lines[:1] != ["{"] or not all(line.startswith(" ") for line in lines[1:-1]):
            lines = ["", *(f"  {line}" for line in lines), ""]  # Or else its one scope will do.
        self._lines += [*f"{header} {{".strip().split("\n"), *lines[1:-1], end]

    def sizes(self, names: Iterable[str], source: str) -> None:
        for number, name in enumerate(names):
            self.line(f"const int64_t {name} = {source}[{number}];")


def integer(value: Dim) -> str:
    """`value` as an expression that needs no brackets around it."""
    match dims.terms(value):
        case () | (((), _),) | (((_,), 1),):
            return _bare(value)
    return f"({_bare(value)})"


def _number(value: int) -> str:
    return str(value) if abs(value) < 2**31 else f"(long long){value % 2**64}ull"


def _factor(factor: Name | dims.Call) -> str:
    if isinstance(factor, Name):
        return factor.name
    natural = dims.bounds(factor.left)[0] >= 0 and dims.bounds(factor.right)[0] > 0
    function = (_NATURAL_CALLS if natural else _CALLS)[factor.op]
    return f"{function}({_bare(factor.left)}, {_bare(factor.right)})"


def _bare(value: Dim) -> str:
    summands = []
    for monomial, coefficient in dims.terms(value):
        factors = [*map(_factor, monomial)]
        if coefficient != 1 or not factors:
            factors.append(_number(coefficient))
        summands.append(" * ".join(factors))
    return " + ".join(summands).replace("+ -", "- ") or "0"
