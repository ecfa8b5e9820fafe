"""Whatever the search may choose, compiled code gives the interpreter's results."""

import pytest

from tests.compiler.building import TARGETS, assert_matches_interpreter, build
from tests.random_graphs import random_inputs, random_program

IN_CI = 90


def check(seed, folder):
    program = random_program(seed)
    target = TARGETS[seed // 2 % len(TARGETS) if seed % 2 else 0]
    built = build(program, folder, seed, target=target, extraction=seed if seed % 3 == 0 else None)
    assert_matches_interpreter(built, program, [random_inputs(program, call) for call in range(4)])


@pytest.mark.parametrize("seed", range(IN_CI))
def test_a_random_graph_is_right_under_a_random_schedule(seed, tmp_path):
    check(seed, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(IN_CI, 1000))
def test_many_more_random_graphs_are_right(seed, tmp_path):
    check(seed, tmp_path)
