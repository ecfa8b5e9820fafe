"""Print a dot as a pipeline: panels of its operands pass through shared memory, and warps multiply
them, on tensor cores where the format allows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.ops import identity
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.methods import WARP, Panels, Side
from luminal_compiler.cuda.panels import Feed
from luminal_compiler.cuda.steps import accumulated, print_store
from luminal_compiler.cuda.values import constant, element, register
from luminal_compiler.cuda.walks import Place, Tile, repeat, where
from luminal_compiler.tiles import Step


def print_product(code: Code, step: Step, panels: Panels, tile: Tile, asynchronous: bool) -> None:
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
        printer.pipeline(code, asynchronous)
        printer.finish(code)


class _Product:
    def __init__(
        self, step: Step, panels: Panels, tile: Tile, batch: Place, firsts: tuple[Dim, Dim]
    ) -> None:
        self.step, self.panels, self.tile, self.batch = step, panels, tile, batch
        self.firsts = firsts
        warp, lane = tile.thread // WARP, tile.thread % WARP
        self.run = max(panels.width, 2)
        # Where the warp's rows and columns start, and where the thread's own do.
        self.warp = warp // panels.columns.warps, warp % panels.columns.warps
        self.own = lane // 4, lane % 4 * self.run
        self.offsets = (0, panels.rows.length * panels.nbytes)
        self.factors = {}
        end = (panels.rows.length + panels.columns.length) * panels.nbytes
        for number, side in enumerate(panels.sides):
            for factor in side.operand.factors:
                self.factors[factor] = number, f"(({register(factor.dtype)} *)(buffer + {end}))"
                end += panels.table_bytes(side, factor)

    def pipeline(self, code: Code, asynchronous: bool) -> None:
        panels, reduce = self.panels, self.step.reduce
        assert reduce is not None
        count, ahead = self.tile.walk(self.step.depth).count, panels.stages - 1
        turns = code.define("const Index", integer(dims.ceil_div(count, panels.depth)))
        start = constant(identity(reduce.combine, reduce.dtype), reduce.dtype)
        code.line(f"{register(reduce.dtype)} sums{self._shape};")
        code.line(f"fill(sums, {start});")
        feeds = [*self._feeds(asynchronous)]
        with self._stage(code, "fetch") as body:
            held = [feed for feed in feeds if feed.fetch(code, body)]
        if held:
            with self._stage(code, "deposit") as body:
                for feed in held:
                    feed.deposit(body)
        copies = len(held) < len(feeds)
        commit, deposit = "commit_copies();" * copies, " deposit(next);" * bool(held)
        with code.block(f"#pragma unroll\nfor (Index next = 0; next < {ahead}; next++)") as body:
            body.line(f"if (next < {turns}) {{ fetch(next);{deposit} }}")
            body.line(commit)
        loop = f"for (Index turn = 0, next = {ahead}; turn < {turns}; turn++, next++)"
        with code.block(f"#pragma unroll 1\n{loop}") as body:
            body.line(f"await_copies<{ahead - 1}>();" * copies)
            body.line("__syncthreads();")
            body.line(f"if (next < {turns}) fetch(next);")
            body.line(commit)
            body.line(self._buffer("turn"))
            self._blocks(body) if self.step.nested else self._multiply(body, "sums", panels.nbytes)
            body.line(f"if (next < {turns}){deposit}" * bool(held))
        code.line("__syncthreads();")

    def finish(self, code: Code) -> None:
        panels, tile, width = self.panels, self.tile, self.panels.width
        vector = panels.columns.operand.axes[-1]
        with self._results(code, width) as (body, row, column, total):
            down = tile.walk(panels.rows.operand.axes).place(body, self.firsts[0] + row)
            walk = tile.walk(panels.columns.operand.axes, {vector: width})
            place = self.batch | down | walk.place(body, (self.firsts[1] + column) // width)
            print_store(body, self.step, tile, place, vector, width, f"sums{total}")

    def _feeds(self, asynchronous: bool) -> Iterator[Feed]:
        panels, step, tile = self.panels, self.step, self.tile
        for n, (side, first) in enumerate(zip(panels.sides, self.firsts, strict=True)):

            def in_panel(row: str, depth: str, n: int = n) -> str:
                if n and panels.transposed:
                    start, nbytes = f"buffer + {self.offsets[n]}", 2 * panels.columns.length
                    return f"in_panel<{nbytes}>({start}, {depth}, {row} * 2)"
                row = f"dealt<{self.run}>({row})" if n and self.run > 2 else row
                byte = f"{depth} * {panels.product.itemsize}"
                return f"in_panel<{panels.nbytes}>(buffer + {self.offsets[n]}, {row}, {byte})"

            copied = asynchronous and panels.is_copied(side)
            shape = step.depth, panels.depth, first, self.batch
            kind = {"asynchronous": copied, "transposed": n == 1 and panels.transposed}
            yield Feed(tile, side, side.operand.source, *shape, f"held{n}", in_panel, **kind)
        for m, (factor, (n, table)) in enumerate(self.factors.items()):
            side = panels.sides[n]

            def in_table(row: str, block: str, table: str = table, side: Side = side) -> str:
                return f"({table} + {block} * {side.pitch} + {row})"

            shape = step.over, panels.blocks, self.firsts[n], self.batch
            yield Feed(tile, side, factor, *shape, f"factor{m}", in_table, is_factor=True)

    def _blocks(self, code: Code) -> None:
        """Each block of a nested dot is summed apart, and then scaled."""
        step, panels = self.step, self.panels
        assert step.reduce is not None and step.nested is not None
        outer, nbytes = self.tile.walk(step.over), panels.nbytes // panels.blocks
        with repeat(code, panels.blocks, 2) as (code, block):
            turn = dims.lift(dims.Name("turn", 0, dims.bounds(outer.most)[1]))
            whole = outer.count == outer.most and outer.most % panels.blocks == 0
            tests = () if whole else outer.place(code, turn * panels.blocks + block).tests
            with where(code, *tests) as code:
                code.line(f"{register(step.nested.dtype)} block{self._shape} = {{}};")
                self._multiply(code, "block", nbytes, block * nbytes)
                with self._results(code, 1) as (body, *at, total):
                    thread = self.tile.at(body, Place())
                    thread.assume(step.nested, f"block{total}")
                    for factor, (n, table) in self.factors.items():
                        place = block * panels.sides[n].pitch + at[n]
                        thread.assume(factor, f"{table}[{integer(place)}]")
                    body.line(f"sums{total} = {accumulated(step.reduce, thread, f'sums{total}')};")

    def _multiply(self, code: Code, sums: str, length: int, start: Dim = 0) -> None:
        panels = self.panels
        shape, plain = (
            [length, *filter(None, [panels.product.instruction])],
            f"Panel<{panels.nbytes}>",
        )
        kinds = plain, f"Transposed<{2 * panels.columns.length}>" if panels.transposed else plain
        sides = zip(kinds, self.offsets, self.warp, panels.sides, strict=True)
        own = (f"{k}{{buffer + {at}, (u32){integer(n * x.each)}}}" for k, at, n, x in sides)
        arguments = ", ".join([sums, *own, integer(start)])
        code.line(f"multiply<{', '.join(map(str, shape))}>({arguments});")

    @contextmanager
    def _results(self, code: Code, width: int) -> Iterator[tuple[Code, Dim, Dim, str]]:
        """Each `width` of a thread's neighbouring sums: their row, their column, their index."""
        rows, columns = self.panels.sides
        with (
            repeat(code, rows.each // 8) as (code, m),
            repeat(code, columns.each // (4 * width)) as (code, n),
        ):
            first = n * width
            row = self.warp[0] * rows.each + 8 * m + self.own[0]
            column = first // self.run * 4 * self.run + first % self.run
            column += self.warp[1] * columns.each + self.own[1]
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
        offset = f"rem({turn}, {panels.stages}) * {panels.buffer_bytes}"
        return f"char *const buffer = shared + {offset};"

    @property
    def _shape(self) -> str:
        return f"[{self.panels.rows.each // 16}][{self.panels.columns.each // 8}][4]"
