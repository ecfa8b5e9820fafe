"""Stage 2, in the child process: run the rules over a graph's facts, and read the e-graph out."""

import csv
import tempfile
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

from luminal.errors import CompileError

Row: TypeAlias = tuple[Any, ...]
Tables: TypeAlias = Mapping[str, Sequence[Row]]

RULES = ("contraction", "hoisting", "weights", "masks", "one_pass", "fusion")
"""The files of `rules/`. Any of them may be left out, and the results stay the same."""

_CONSTRUCTORS = ("Id", "Binary", "Where", "Reduce", "Dot")
_RELATIONS = ("skips", "rescales", "weighs", "inlines", "feeds-dot", "finishes", "shares-tile")
_ROUNDS_BETWEEN_CHECKS = 8
_NODES_PER_TERM = 20


def saturate(facts: Tables, axis_sets: Sequence[Sequence[int]], rules: Sequence[str]) -> Tables:
    """The rows of the constructors, each with its class last, and of the derived relations."""
    from egglog import bindings  # Slow to import, and only the child needs it.

    egraph = bindings.EGraph()

    def run(program: str) -> list[Any]:
        try:
            return egraph.run_program(*egraph.parse_program(program))
        except bindings.EggSmolError as error:  # It cannot be sent to the parent as it is.
            raise CompileError(f"The rules failed: {error}. This is a bug in Luminal.") from None

    folder = resources.files(__package__) / "rules"
    program = "\n".join((folder / f"{name}.egg").read_text() for name in ("language", *rules))
    run(program)
    for number, axes in enumerate(axis_sets):
        run(f"(set (axis-set {number}) (set-of {' '.join(map(str, axes))}))")
    # Facts load in linear time from files, and in quadratic time as program text.
    with tempfile.TemporaryDirectory() as scratch:
        for name, rows in facts.items():
            if f"(relation {name} " in program:
                with (path := Path(scratch, name)).open("w", newline="") as file:
                    csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)
                egraph.run_program(bindings.Input(bindings.PanicSpan(), name, str(path)))
    run("(run load 1)")
    limit = _NODES_PER_TERM * len(facts["given-term"]) + 1000
    while run(f"(run {_ROUNDS_BETWEEN_CHECKS})")[0].report.iterations[-1].rule_set_report.changed:
        if sum(run(f"(print-size {name})")[0].size for name in _CONSTRUCTORS) > limit:
            raise CompileError(
                f"The rules made more than {limit} terms of this graph without settling. "
                "This is a bug in Luminal; please report it."
            )
    return _read_out(egraph)


def _read_out(egraph: Any) -> Tables:
    classes: dict[object, int] = {}
    readers = {
        "i64": egraph.value_to_i64,
        "f64": egraph.value_to_f64,
        "String": egraph.value_to_string,
        "Axes": lambda value: frozenset(map(egraph.value_to_i64, egraph.value_to_set(value))),
        "Term": lambda value: classes.setdefault(value, len(classes)),
    }
    functions = egraph.freeze().functions
    tables: dict[str, list[Row]] = {name: [] for name in (*_CONSTRUCTORS, *_RELATIONS)}
    for name in tables:
        if (table := functions.get(name)) is not None:
            sorts = [*table.input_sorts, *(["Term"] if name in _CONSTRUCTORS else [])]
            for row in table.rows:
                cells = zip(sorts, (*row.inputs, row.output), strict=False)
                tables[name].append(tuple(readers[sort](value) for sort, value in cells))
    return tables
