"""Print how one operand of a product gets from memory into its panel.

A plain operand is copied asynchronously. Any other is fetched into registers before the warps
multiply the last panel, and is computed and deposited afterwards: neither waits for memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from luminal.ir.dims import Dim, ceil_div
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.accesses import loads
from luminal_compiler.cuda.methods import Side
from luminal_compiler.cuda.values import Thread, element, narrowed, register, stored
from luminal_compiler.cuda.walks import Place, Tile, counter, repeat, where
from luminal_compiler.terms import Axis
from luminal_compiler.tiles import Value

_SECTOR = 32


@dataclass(frozen=True)
class _Item:
    """What a thread fetches at once."""

    code: Code
    number: Dim
    thread: Thread
    row: Dim
    depth: Dim
    place: Place
    real: str
    """Whether an element lies within the depth. Those that do not must add nothing."""


@dataclass(frozen=True)
class Feed:
    """Brings `value` for `side.length` rows, and for `depth` places along the axes `over`."""

    tile: Tile
    side: Side
    value: Value
    over: tuple[Axis, ...]
    depth: int
    first_row: Dim
    batch: Place
    name: str
    address: Callable[[str, str], str]
    """Of a row and a place in its depth, within `buffer`."""
    is_factor: bool = False
    asynchronous: bool = False
    transposed: bool = False

    def fetch(self, declarations: Code, code: Code) -> bool:
        """Start to read for the turn `next`. Returns whether `deposit` is needed."""
        with self._items(code) as item:
            source = self.asynchronous and (self.transposed or not item.thread.real)
            if source and (address := item.thread.whole_address(self.value)):
                target = self.address(integer(item.row), integer(item.depth))
                live = item.thread.test(self.value.guards, item.place.live) or "true"
                item.code.line(f"copy_async({target}, {address}, {live});")
                return False
            for n, load in enumerate(loads([self.value])):
                pack = f"Pack<{stored(load.dtype)}, {self._width}>"
                declarations.line(f"{pack} {self.name}_{n}[{self._turns}];")
                item.thread.hold(load, f"{self.name}_{n}[{integer(item.number)}]")
        return True

    def deposit(self, code: Code) -> None:
        dtype, e = self.value.dtype, integer(element(self._width))
        kind = register(dtype) if self.is_factor else stored(dtype)
        with self._items(code) as item:
            thread, code = item.thread, item.code
            for n, load in enumerate(loads([self.value])):
                thread.assume_loaded(load, f"{self.name}_{n}[{integer(item.number)}].at[{e}]")
            code.line(f"Pack<{kind}, {self._width}> pack;")
            with thread.each([self.value]) as body:
                text = thread.value(self.value)
                text = text if self.is_factor else narrowed(text, dtype)
                body.line(f"pack.at[{e}] = {f'{item.real} ? {text} : 0' if item.real else text};")
            row, depth = integer(item.row), integer(item.depth)
            if self.transposed or not self._is_wide:
                code.line(f"store(({kind} *){self.address(row, depth)}, pack);")
                return
            with repeat(code, self._width) as (body, n):
                target = self.address(integer(item.row + n), depth)
                body.line(f"*({kind} *){target} = pack.at[{integer(n)}];")

    @property
    def _is_wide(self) -> bool:
        return self.side.operand.wide is not None and not self.is_factor

    @property
    def _width(self) -> int:
        return 1 if self.is_factor else self.side.width

    @property
    def _turns(self) -> int:
        return -(-self.side.length * self.depth // (self._width * self.tile.threads))

    @contextmanager
    def _items(self, code: Code) -> Iterator[_Item]:
        tile, width, axes = self.tile, self._width, self.side.operand.axes
        count = self.side.length * self.depth // width
        with repeat(code, self._turns) as (code, turn):
            within = [f"thread < {count}"] if count < tile.threads else []
            number = turn * tile.threads + (counter("thread", count) if within else tile.thread)
            if self._is_wide:
                # A few neighbours read a whole sector, and the rest write to different banks.
                itemsize = loads([self.value])[0].dtype.itemsize
                near = self.side.length if self.transposed else _SECTOR // itemsize
                near = max(min(near, self.side.length) // width, 1)
                row = (number // (near * self.depth) * near + number % near) * width
                vector, depth, units = axes[-1], number // near % self.depth, (width, 1)
            else:
                row, depth = number // (self.depth // width), number % (self.depth // width) * width
                vector, units = self.over[-1], (1, width)
            with where(code, *within) as body:
                rows = tile.walk(axes, {vector: width})
                deep = tile.walk(self.over, {vector: width})
                start = (
                    counter("next", ceil_div(tile.walk(self.over).most, self.depth)) * self.depth
                )
                along = deep.place(body, (start + depth) // units[1])
                place = self.batch | rows.place(body, (self.first_row + row) // units[0]) | along
                thread = tile.at(body, place, vector, width)
                real = [*along.tests, *filter(None, [not self._is_wide and thread.real])]
                yield _Item(body, turn, thread, row, depth, place, " && ".join(real))
