"""Steps of training are right on the emulated GPU, on random schedules."""

import pytest

from tests.compiler.building import assert_matches_interpreter
from tests.compiler.graphs import normal
from tests.compiler.test_training import training_step
from tests.cuda.building import build


@pytest.mark.long
@pytest.mark.parametrize("seed", [None, 0, 1])
def test_weights_change_as_the_interpreters_do(seed, tmp_path):
    program = training_step(("rows",), 20, 40)
    built = build(program, tmp_path, seed, sizes={"rows": 64})
    assert_matches_interpreter(built, program, [{"x": normal(n, 20)} for n in (37, 1, 64)])
