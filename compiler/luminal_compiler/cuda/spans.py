"""Print the ranges of axes that only a run can tell: a tile's end, bounds, sequences and parts."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.accesses import RUN
from luminal_compiler.cuda.methods import WARP, divisor
from luminal_compiler.cuda.walks import Place, Span, Tile, variable, where
from luminal_compiler.terms import Axis, extent
from luminal_compiler.tiles import Bound, Kernel


def left(code: Code, name: str, whole: Dim, done: Dim, length: int) -> Dim:
    """How much of the `length` from `done` on lies within `whole`. Some of it does."""
    if whole % length == 0:
        return length
    unit = math.gcd(RUN, length, *(c for x in (whole, done) for _, c in dims.terms(x)))
    rest = dims.minimum((whole - done) // unit, length // unit)
    return unit * variable(code, name, rest, low=1)


def bounded(code: Code, axis: Axis, bounds: list[Bound], tile: Tile) -> Tile:
    """Every warp works the range out for itself, which takes no barrier."""
    start, end = f"{axis}_start", f"{axis}_end"
    code.line(f"i64 {start} = 0, {end} = {integer(extent(axis))};")
    for bound in bounds:
        outer, inner = ("least", "greatest") if bound.below else ("greatest", "least")
        name, walk = start if bound.below else end, tile.walk(bound.axes)
        with where(code, *["presuming"] * bound.presumed) as scope:
            scope.line(f"i64 edge = {end if bound.below else start};")
            lanes = (0, 1) if walk.most == 1 else (tile.thread % WARP, WARP)
            with walk.shared(scope, *lanes) as (body, place):
                body.line(f"edge = {outer}(edge, {tile.at(body, place).value(bound.edge)});")
            edge = "edge" if walk.most == 1 else f"{outer}_in_warp(edge)"
            scope.line(f"{name} = {inner}({name}, {edge});")
    most = dims.bounds(extent(axis))[1]
    code.line(f"const Index {axis}_at = {start} / {RUN};")
    code.line(f"const Index {axis}_real = {start} < {end} ? {end} - {axis}_at * {RUN} : 0;")
    at, real = (dims.lift(dims.Name(f"{axis}_{x}", 0, most)) for x in ("at", "real"))
    runs = variable(code, f"{axis}_runs", dims.ceil_div(real, RUN))
    return tile.with_span(axis, Span(RUN * at, RUN * runs, real))


def part_of(code: Code, axis: Axis, part: Dim, parts: int, tile: Tile) -> Tile:
    whole = tile.span(axis)
    runs = variable(code, f"{axis}_share", dims.ceil_div(whole.real, RUN * parts))
    done = RUN * variable(code, f"{axis}_skipped", part * runs)
    real: Dim = RUN * runs
    if whole.real != real * parts:
        unit = divisor(axis) if whole.real == extent(axis) else 1
        rest = dims.maximum(dims.minimum(whole.real - done, real) // unit, 0)
        real = unit * variable(code, f"{axis}_own", rest)
    return tile.with_span(axis, Span(whole.first + done, RUN * runs, real))


@contextmanager
def sequences(code: Code, kernel: Kernel, axis: Axis, tile: Tile) -> Iterator[tuple[Code, Tile]]:
    """Go through the tile in runs of rows whose ranges overlap: others have nothing to share."""
    upper, lower = sorted(kernel.bounds, key=lambda bound: bound.below)
    span, walk = tile.span(axis), tile.walk([axis])
    real = integer(span.real)
    with code.block(f"for (Index begun = 0, ended; begun < {real}; begun = ended)") as run:
        run.line(f"ended = {real};")
        with walk.shared(run, tile.thread % WARP, WARP) as (body, place):
            row = place.offsets[axis]
            before = variable(body, body.fresh(), dims.maximum(row - 1, 0))
            start = tile.at(body, place).value(lower.edge)
            reach = tile.at(body, Place({axis: before})).value(upper.edge)
            gap = f"{integer(row)} > begun && {start} >= {reach}"
            body.line(f"if ({gap}) ended = least(ended, {integer(row)});")
        run.line("ended = least_in_warp(ended);")
        run.line("const Index rows = ended - begun;")
        begun, rows = (
            dims.lift(dims.Name(x, n, span.length)) for n, x in enumerate(["begun", "rows"])
        )
        yield run, tile.with_span(axis, Span(span.first + begun, span.length, rows))
