"""Whatever the search may choose, compiled code gives the interpreter's results."""

import pytest

from tests.compiler.building import TARGETS, assert_matches_interpreter, build
from tests.random_graphs import random_inputs, random_program

IN_CI = 12
# What only large graphs would get otherwise.
EAGER = {
    "lowering.partition._WORTH_STREAMING": 2,
    "lowering.partition._ROWS_TO_REUSE_A_WEIGHT": 0,
    "lowering.pieces._WORTH_A_LAUNCH": 1,
    "lowering.loops._FAR_APART": 2,
    "lowering.loops._REUSE_TO_COPY": 2,
    "cpu.accumulators._LONG": 8,
    "cpu.accumulators._BANK_EVERY": 3,
}


def check(seed, folder, monkeypatch):
    for name, threshold in EAGER.items() if seed % 5 < 3 else ():
        monkeypatch.setattr(f"luminal_compiler.{name}", threshold)
    program = random_program(seed)
    target = TARGETS[seed // 2 % len(TARGETS) if seed % 2 else 0]
    built = build(program, folder, seed, target=target, extraction=seed if seed % 3 == 0 else None)
    assert_matches_interpreter(built, program, [random_inputs(program, call) for call in range(4)])


@pytest.mark.parametrize("seed", range(IN_CI))
def test_a_random_graph_is_right_under_a_random_schedule(seed, tmp_path, monkeypatch):
    check(seed, tmp_path, monkeypatch)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(IN_CI, 1000))
def test_many_more_random_graphs_are_right(seed, tmp_path, monkeypatch):
    check(seed, tmp_path, monkeypatch)
