"""Print a dot as a pipeline: panels of its operands pass through shared memory, and warps multiply
them, on tensor cores where the format allows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.ops import identity
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.methods import WARP, Panels
from luminal_compiler.cuda.panels import Feed, Route
from luminal_compiler.cuda.steps import accumulated, print_store
from luminal_compiler.cuda.values import constant, element, register
from luminal_compiler.cuda.walks import Place, Tile, counter, repeat, where
from luminal_compiler.tiles import Step

_BANK_EVERY = 2048


def print_product(code: Code, step: Step, panels: Panels, tile: Tile) -> None:
    rows, columns = (
        dims.ceil_div(tile.walk(side.operand.axes).count, side.length) for side in panels.sides
    )
    with (
        tile.walk(panels.product.batch).shared(code, 0, 1) as (code, batch),
        where(code, *batch.tests) as code,
        repeat(code, rows, 1) as (code, down),
        repeat(code, columns, 1) as (code, along),
    ):
        firsts = down * panels.rows.length, along * panels.columns.length
        printer = _Product(step, panels, tile, Place(batch.offsets), firsts)
        printer.pipeline(code)
        printer.finish(code)


class _Product:
    """A buffer holds the rows' panel, the columns' panel, and then a table for each factor."""

    def __init__(
        self, step: Step, panels: Panels, tile: Tile, batch: Place, firsts: tuple[Dim, Dim]
    ) -> None:
        self.step, self.panels, self.tile, self.batch = step, panels, tile, batch
        self.firsts, warp = firsts, tile.thread // WARP
        # Where this warp's rows and columns start.
        self.own = (
            warp // panels.columns.warps * panels.rows.each,
            warp % panels.columns.warps * panels.columns.each,
        )
        self.feeds: list[Feed] = []
        end = 0
        for side, first in zip(panels.sides, firsts, strict=True):
            route = Route.TURNED if side.operand.wide else Route.DEEP
            route = Route.TRANSPOSED if side is panels.columns and panels.transposed else route
            self.feeds.append(
                Feed(tile, panels, side, first, batch, side.operand.source, route, end)
            )
            end += side.length * panels.nbytes
        for side, first in zip(panels.sides, firsts, strict=True):
            for factor in side.operand.factors:
                self.feeds.append(Feed(tile, panels, side, first, batch, factor, Route.FACTOR, end))
                end += panels.table_bytes(side, factor)

    def pipeline(self, code: Code) -> None:
        panels, reduce = self.panels, self.step.reduce
        assert reduce is not None
        count, ahead = self.tile.walk(self.step.depth).count, panels.stages - 1
        start = constant(identity(reduce.combine, reduce.dtype), reduce.dtype)
        code.line(f"const Index turns = {integer(dims.ceil_div(count, panels.depth))};")
        code.line(f"{register(reduce.dtype)} sums{self._shape};")
        code.line(f"fill(sums, {start});", f"f32 bank{self._shape} = {{}};" * panels.banks)
        with self._stage(code, "fetch") as body:
            held = [feed for feed in self.feeds if feed.fetch(code, body)]
        if held:
            with self._stage(code, "deposit") as body:
                for feed in held:
                    with body.block() as scope:
                        feed.deposit(scope)
        copies, fetch = len(held) < len(self.feeds), "if (next < turns) fetch(next);"
        commit, deposit = (
            "commit_copies();" * copies,
            "if (next < turns) deposit(next);" * bool(held),
        )
        with code.block(f"#pragma unroll\nfor (Index next = 0; next < {ahead}; next++)") as body:
            body.line(fetch, commit, deposit)
        loop = f"for (Index turn = 0, next = {ahead}; turn < turns; turn++, next++)"
        with code.block(f"#pragma unroll 1\n{loop}") as body:
            body.line(f"await_copies<{ahead - 1}>();" * copies, "__syncthreads();")
            body.line(fetch, commit, self._buffer("turn"))
            if self.step.nested:
                self._blocks(body)
            else:
                self._multiply(body, "sums", panels.nbytes, 0)
            every = max(_BANK_EVERY // panels.depth, 1)
            body.line(deposit, f"if (next % {every} == 0) set_aside(bank, sums);" * panels.banks)
        code.line("__syncthreads();", "set_aside(sums, bank);" * panels.banks)

    def finish(self, code: Code) -> None:
        panels, tile, width = self.panels, self.tile, self.panels.width
        vector = panels.columns.operand.axes[-1]
        with self._results(code, width) as (body, row, column, total):
            down = tile.walk(panels.rows.operand.axes).place(body, self.firsts[0] + row)
            walk = tile.walk(panels.columns.operand.axes, {vector: width})
            place = self.batch | down | walk.place(body, (self.firsts[1] + column) // width)
            print_store(body, self.step, tile, place, vector, width, f"sums{total}")

    def _blocks(self, code: Code) -> None:
        """Each block of a nested dot is summed apart, and then scaled."""
        step, panels = self.step, self.panels
        assert step.reduce is not None and step.nested is not None
        outer, nbytes = self.tile.walk(step.over), panels.nbytes // panels.blocks
        first = counter("turn", dims.ceil_div(outer.most, panels.blocks)) * panels.blocks
        with (
            repeat(code, panels.blocks, 2) as (code, block),
            where(code, *outer.place(code, first + block).tests) as code,
        ):
            code.line(f"{register(step.nested.dtype)} block{self._shape} = {{}};")
            self._multiply(code, "block", nbytes, block * nbytes)
            with self._results(code, 1) as (body, row, column, total):
                thread = self.tile.at(body, Place())
                thread.assume(step.nested, f"block{total}")
                for feed in self.feeds[2:]:
                    at = row if feed.side is panels.rows else column
                    thread.assume(feed.value, f"*{feed.address(at, block)}")
                body.line(f"sums{total} = {accumulated(step.reduce, thread, f'sums{total}')};")

    def _multiply(self, code: Code, sums: str, length: int, start: Dim) -> None:
        panels, arguments = self.panels, [sums]
        for feed, own in zip(self.feeds, self.own, strict=False):
            transposed = feed.route is Route.TRANSPOSED
            kind = (
                f"Transposed<{2 * feed.side.length}>" if transposed else f"Panel<{panels.nbytes}>"
            )
            arguments.append(f"{kind}{{buffer + {feed.offset}, (u32){integer(own)}}}")
        how = f"{length}, {panels.product.instruction}" if panels.product.instruction else length
        code.line(f"multiply<{how}>({', '.join(arguments)}, {integer(start)});")

    @contextmanager
    def _results(self, code: Code, width: int) -> Iterator[tuple[Code, Dim, Dim, str]]:
        """Each `width` of a thread's neighbouring sums: their row, their column, their index."""
        (rows, columns), run, lane = self.panels.sides, self.panels.run, self.tile.thread % WARP
        with (
            repeat(code, rows.each // 8) as (code, m),
            repeat(code, columns.each // (4 * width)) as (code, n),
        ):
            first = n * width
            row = self.own[0] + 8 * m + lane // 4
            column = self.own[1] + (first // run * 4 + lane % 4) * run + first % run
            n = first + element(width)
            total = "".join(f"[{integer(x)}]" for x in (m // 2, n // 2, m % 2 * 2 + n % 2))
            yield code, row, column, total

    @contextmanager
    def _stage(self, code: Code, name: str) -> Iterator[Code]:
        with code.block(f"const auto {name} = [&](Index next)", "};") as body:
            body.line(self._buffer("next"))
            yield body

    def _buffer(self, turn: str) -> str:
        panels = self.panels
        return (
            f"char *const buffer = shared + rem({turn}, {panels.stages}) * {panels.buffer_bytes};"
        )

    @property
    def _shape(self) -> str:
        return f"[{self.panels.rows.each // 16}][{self.panels.columns.each // 8}][4]"
