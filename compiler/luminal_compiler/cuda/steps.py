"""Print the steps whose threads read straight from memory: maps, and reductions by teams."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op, identity
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.accesses import loads
from luminal_compiler.cuda.methods import Spread, Teams
from luminal_compiler.cuda.values import Thread, constant, element, register
from luminal_compiler.cuda.walks import Place, Tile, Walk, repeat, where
from luminal_compiler.terms import Axis
from luminal_compiler.tiles import Reduce, Step

_BANK_EVERY, _LONG = 1024, 16384


def print_map(code: Code, step: Step, spread: Spread, tile: Tile, unfenced: bool) -> None:
    """If `unfenced`, what it reads may be written by a step that no barrier keeps apart from it."""
    axes = _last(spread.vector, [axis for axis in step.axes if axis not in step.ordered])
    walk = tile.walk(axes, {spread.vector: spread.width})
    with (
        walk.shared(code, tile.thread, tile.threads, spread.unroll) as (turn, place),
        tile.walk(step.ordered).shared(turn, 0, 1) as (body, update),
    ):
        place |= update
        with where(body, *place.tests * unfenced) as body:
            place = Place(place.offsets) if unfenced else place
            print_store(body, step, tile, place, spread.vector, spread.width)


def print_store(
    code: Code, step: Step, tile: Tile, at: Place, vector: Axis | None, width: int, total: str = ""
) -> None:
    """A thread with nothing to store computes all the same, since a branch would hold up its loads.

    That will not do for an update, whose element another thread is changing.
    """
    updates = any(x.arg == step.target.arg for x in loads([step.value]))
    with where(code, *at.tests * updates) as body:
        thread = tile.at(body, at, vector, width)
        thread.total = total
        write = thread.add if step.atomic else thread.store
        write(step.target, step.value, None if updates else at.live)


def print_teams(code: Code, step: Step, teams: Teams, tile: Tile) -> None:
    assert step.reduce is not None
    count = tile.threads // teams.size
    apart = 1 if teams.across else count
    member = tile.thread // apart % teams.size
    team = tile.thread // teams.size if teams.across else tile.thread % count
    results = tile.walk(_last(teams.vector, step.axes), teams.units)
    kind, combine = register(step.reduce.dtype), f"op_{step.reduce.combine}"
    with results.shared(code, team, count) as (code, place):
        printer = _Team(step, step.reduce, teams, tile, place)
        printer.start(code, "totals")
        printer.reduce(code, member)
        if teams.size > 1:
            combined = f"[]({kind} a, {kind} b) {{ return {combine}(a, b); }}"
            arguments = f"totals, ({kind} *)shared, {combined}"
            code.line(f"gather_totals<{teams.size}, {apart}>({arguments});")
        first = [f"{integer(member)} == 0"] if teams.size > 1 else []
        with where(code, *first, *place.tests) as code:
            printer.finish(code)


def accumulated(reduce: Reduce, thread: Thread, total: str) -> str:
    """`total` with one more term."""
    function = "op_fma" if len(reduce.operands) == 2 else f"op_{reduce.combine}"
    function = f"dot_{reduce.words}" if reduce.words else function
    return f"{function}({', '.join(map(thread.value, reduce.operands))}, {total})"


class _Team:
    def __init__(self, step: Step, outer: Reduce, teams: Teams, tile: Tile, place: Place) -> None:
        self.step, self.outer, self.teams, self.tile = step, outer, teams, tile
        self.place = Place(place.offsets)

    def start(self, code: Code, name: str) -> None:
        dtype, count = self.outer.dtype, self.teams.totals
        start = constant(identity(self.outer.combine, dtype), dtype)
        code.line(f"{register(dtype)} {name}[{count}];")
        code.line(f"fill({name}, {start});")

    def reduce(self, code: Code, member: Dim) -> None:
        walk, size = self.tile.walk(self.outer.over, self.teams.units), self.teams.size
        turns = dims.ceil_div(walk.count, size)
        inexact = (self.outer.combine, self.outer.dtype) == (Op.ADD, DType.FLOAT32)
        if not inexact or dims.bounds(turns)[1] <= _LONG:
            with walk.shared(code, member, size, self.teams.unroll) as (body, depth):
                self._terms(body, depth, "totals")
            return
        with repeat(code, dims.ceil_div(turns, _BANK_EVERY), 1) as (outer, run):
            self.start(outer, "run")
            left = dims.minimum(turns - run * _BANK_EVERY, _BANK_EVERY)
            with repeat(outer, left, self.teams.unroll) as (body, turn):
                number = (run * _BANK_EVERY + turn) * size + member
                self._terms(body, walk.place(body, number), "run")
            outer.line("set_aside(totals, run);")

    def finish(self, code: Code) -> None:
        teams = self.teams
        with self._cells(code) as (body, place, number):
            vector = teams.vector, 1 if teams.across else teams.width
            print_store(body, self.step, self.tile, place, *vector, f"totals[{integer(number)}]")

    def _terms(self, code: Code, depth: Place, totals: str) -> None:
        """Past the end, a thread loads the last terms again: a branch would hold up its loads."""
        with self._cells(code) as (body, place, number):
            total, place = f"{totals}[{integer(number)}]", Place(place.offsets) | depth
            if self.step.nested is None:
                self._add(body, self.outer, place, total)
                return
            dot = self.step.innermost
            assert dot is not None
            body.line(f"{register(dot.dtype)} block = 0;")
            walk: Walk = self.tile.walk(dot.over, self.teams.units)
            with walk.shared(body, 0, 1, unroll=None) as (inner, within):
                self._add(inner, dot, Place(place.offsets) | within, "block")
            thread = self.tile.at(body, place)
            thread.assume(self.step.nested, "block")
            _update(body, total, accumulated(self.outer, thread, total), place.live)

    def _add(self, code: Code, reduce: Reduce, place: Place, total: str) -> None:
        teams = self.teams
        thread = self.tile.at(code, place, teams.vector, teams.width)
        live = thread.test((), place.live, thread.real if teams.across else None)
        with thread.each(reduce.operands) as body:
            _update(body, total, accumulated(reduce, thread, total), live)

    @contextmanager
    def _cells(self, code: Code) -> Iterator[tuple[Code, Place, Dim]]:
        """Each result of the team's block, with its number among the totals."""
        place, teams = self.place, self.teams
        number: Dim = 0
        with ExitStack() as stack:
            for axis, count in teams.block:
                code, at = stack.enter_context(repeat(code, count))
                place, number = self.tile.moved(code, place, axis, at, count), number * count + at
            yield (
                code,
                place,
                number if teams.across else number * teams.width + element(teams.width),
            )


def _update(code: Code, total: str, new: str, live: str) -> None:
    code.line(f"if ({live}) {total} = {new};" if live else f"{total} = {new};")


def _last(vector: Axis | None, axes: list[Axis] | tuple[Axis, ...]) -> list[Axis]:
    return sorted(axes, key=lambda axis: axis == vector)
