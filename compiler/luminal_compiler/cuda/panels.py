"""Print how one operand of a product gets from memory into its panel.

A plain operand is copied asynchronously. Any other is fetched into registers before the warps
multiply the last panel, and is computed and deposited afterwards: neither waits for memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.accesses import loads
from luminal_compiler.cuda.methods import Panels, Side
from luminal_compiler.cuda.values import Thread, element, narrowed, register, stored
from luminal_compiler.cuda.walks import Place, Tile, counter, repeat, where
from luminal_compiler.tiles import Value

_SECTOR = 32


class Route(Enum):
    """How a thread's neighbouring elements lie, in memory and then in the panel."""

    DEEP = auto()  # Along the depth in both.
    TURNED = auto()  # Along the rows in memory, so they are stored one by one.
    TRANSPOSED = auto()  # Along the rows in both.
    FACTOR = auto()  # One at a time, into a table with a row for each block.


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
    """The test of whether an element lies within the depth. If not, it must add nothing."""


@dataclass(frozen=True)
class Feed:
    """Brings `value` to `offset` in the `buffer` of the turn `next`, for a side from `first` on."""

    tile: Tile
    panels: Panels
    side: Side
    first: Dim
    batch: Place
    value: Value
    route: Route
    offset: int

    def fetch(self, declarations: Code, code: Code) -> bool:
        """Start to read. Returns whether `deposit` must follow."""
        copies = self.route is not Route.FACTOR and self.panels.is_copied(self.side)
        with self._items(code) as item:
            whole = copies and (self.route is Route.TRANSPOSED or not item.thread.real)
            if whole and (source := item.thread.whole_address(self.value)):
                live = item.thread.test(self.value.guards, item.place.live) or "true"
                target = self.address(item.row, item.depth)
                item.code.line(f"copy_async({target}, {source}, {live});")
                return False
            for load, name in self._held().items():
                pack = f"Pack<{stored(load.dtype)}, {self._width}>"
                declarations.line(f"{pack} {name}[{self._count}];")
                item.thread.hold(load, f"{name}[{integer(item.number)}]")
        return True

    def deposit(self, code: Code) -> None:
        e = integer(element(self._width))
        with self._items(code) as item:
            thread, code = item.thread, item.code
            for load, name in self._held().items():
                thread.assume_loaded(load, f"{name}[{integer(item.number)}].at[{e}]")
            code.line(f"Pack<{self._kind}, {self._width}> pack;")
            with thread.each([self.value]) as body:
                text = thread.value(self.value)
                text = text if self.route is Route.FACTOR else narrowed(text, self.value.dtype)
                body.line(f"pack.at[{e}] = {f'{item.real} ? {text} : 0' if item.real else text};")
            if self.route is not Route.TURNED:
                code.line(f"store({self.address(item.row, item.depth)}, pack);")
                return
            with repeat(code, self._width) as (body, n):
                body.line(f"*{self.address(item.row + n, item.depth)} = pack.at[{integer(n)}];")

    def address(self, row: Dim, depth: Dim) -> str:
        panels, start = self.panels, f"buffer + {self.offset}"
        if self.route is Route.FACTOR:
            return f"(({self._kind} *)({start}) + {integer(depth * self.side.pitch + row)})"
        if self.route is Route.TRANSPOSED:
            nbytes, line, byte = 2 * self.side.length, integer(depth), 2 * row
        else:
            nbytes, line, byte = panels.nbytes, integer(row), depth * panels.product.itemsize
        if self.side is panels.columns and panels.run > 2:
            line = f"dealt<{panels.run}>({line})"
        return f"({self._kind} *)in_panel<{nbytes}>({start}, {line}, {integer(byte)})"

    @property
    def _kind(self) -> str:
        return (register if self.route is Route.FACTOR else stored)(self.value.dtype)

    @property
    def _width(self) -> int:
        return 1 if self.route is Route.FACTOR else self.side.width

    @property
    def _depth(self) -> int:
        return self.panels.blocks if self.route is Route.FACTOR else self.panels.depth

    @property
    def _count(self) -> int:
        """Of each thread's items."""
        return -(-self.side.length * self._depth // (self._width * self.tile.threads))

    def _held(self) -> dict[Value, str]:
        return {load: f"held{self.offset}_{n}" for n, load in enumerate(loads([self.value]))}

    @contextmanager
    def _items(self, code: Code) -> Iterator[_Item]:
        tile, width, step = self.tile, self._width, self.panels.product.step
        axes, over = self.side.operand.axes, step.over if self.route is Route.FACTOR else step.depth
        wide = self.route in (Route.TURNED, Route.TRANSPOSED)
        vector, wanted = axes[-1] if wide else over[-1], self.side.length * self._depth // width
        start = counter("next", dims.ceil_div(tile.walk(over).most, self._depth)) * self._depth
        with (
            repeat(code, self._count) as (code, turn),
            where(code, *[f"thread < {wanted}"] * (wanted < tile.threads)) as body,
        ):
            number = turn * tile.threads + counter("thread", min(wanted, tile.threads))
            row, depth = self._along_rows(number) if wide else self._along_depth(number)
            rows, deep = (tile.walk(x, {vector: width}) for x in (axes, over))
            down = rows.place(body, (self.first + row) // (width if wide else 1))
            along = deep.place(body, (start + depth) // (1 if wide else width))
            thread = tile.at(body, self.batch | down | along, vector, width)
            real = thread.test((), along.live, None if wide else thread.real)
            yield _Item(body, turn, thread, row, depth, down | along, real)

    def _along_depth(self, number: Dim) -> tuple[Dim, Dim]:
        runs = self._depth // self._width
        return number // runs, number % runs * self._width

    def _along_rows(self, number: Dim) -> tuple[Dim, Dim]:
        """To turn a panel, a few neighbours read one sector, and the rest write to other banks."""
        sector = _SECTOR // loads([self.value])[0].dtype.itemsize
        rows = min(sector, self.side.length) if self.route is Route.TURNED else self.side.length
        near = max(rows // self._width, 1)
        row = (number // (near * self._depth) * near + number % near) * self._width
        return row, number // near % self._depth
