"""Whatever the search may choose for a GPU, the CUDA source gives the interpreter's results."""

import pytest

from tests.compiler.building import assert_matches_interpreter
from tests.cuda.building import build
from tests.random_graphs import random_inputs, random_program

IN_CI = 12
# What only large graphs would get otherwise.
EAGER = {
    "lowering.partition._WORTH_STREAMING_ON_A_GPU": 2,
    "lowering.partition._ROWS_TO_REUSE_A_WEIGHT": 0,
    "lowering.pieces._WORTH_A_LAUNCH": 1,
    "cuda.steps._LONG": 1,
    "cuda.steps._BANK_EVERY": 2,
    "cuda.methods._LONG": 2,
    "cuda.products._BANK_EVERY": 2,
    "cuda.schedule._LEAST_PART": 1,
    "cuda.indices._HEADROOM": 1 << 31,
}


def check(seed, folder, monkeypatch):
    for name, threshold in EAGER.items() if seed % 5 < 3 else ():
        monkeypatch.setattr(f"luminal_compiler.{name}", threshold)
    program, extraction = random_program(seed), seed if seed % 3 == 0 else None
    gpu = "t4" if seed % 4 == 0 else "h100"
    built = build(program, folder, seed, gpu=gpu, extraction=extraction, nvrtc=seed % 10 == 0)
    assert_matches_interpreter(built, program, [random_inputs(program, call) for call in range(4)])


@pytest.mark.parametrize("seed", range(IN_CI))
def test_a_random_graph_is_right_under_a_random_schedule(seed, tmp_path, monkeypatch):
    check(seed, tmp_path, monkeypatch)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(IN_CI, 1000))
def test_many_more_random_graphs_are_right(seed, tmp_path, monkeypatch):
    check(seed, tmp_path, monkeypatch)
