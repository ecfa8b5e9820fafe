"""The search, judged by made-up clocks where speed matters and by real code where safety does."""

import math
import random
import threading
from dataclasses import replace

import numpy as np
import pytest

from luminal.ir import interpreter
from luminal_compiler import Options, compile_program, explain
from luminal_compiler.cpu.estimate import Estimator
from luminal_compiler.cpu.kernels import Source
from luminal_compiler.cpu.schedule import Space
from luminal_compiler.tuning import bench, search
from luminal_compiler.tuning.learned import Correction
from luminal_compiler.tuning.tuner import Tuner
from luminal_compiler.workshop import Workshop
from luminal_executors import shared_cpu
from tests.bounded import assert_close
from tests.compiler import graphs
from tests.compiler.building import NATIVE, plan

PROGRAM = graphs.feed_forward(layers=1).bundle().main


def assert_works(artifact):
    inputs = {"x": graphs.normal(13, 96)}
    assert_close(shared_cpu(2).load(artifact).run(inputs).outputs, interpreter.run(PROGRAM, inputs))


def tuned_against_a_made_up_machine(seed, blind):
    """The best true time after 16 trials, as a share of the default's."""
    planned = plan(graphs.feed_forward(384, 1536).bundle().main)
    space = Space(planned.kernels[0], planned.sizes, NATIVE)
    estimator, rng, correction = Estimator(space, 2), random.Random(seed), Correction()
    tastes = [[rng.gauss(0, 0.06) for _ in options] for options in space.knobs.values()]

    def time(choice):
        taste = sum(knob[option] for knob, option in zip(tastes, choice, strict=True))
        return estimator.estimate(choice).cycles * math.exp(taste)

    tuner = Tuner(estimator, estimator.best(), correction)
    for _ in range(8):
        correction.fit()
        tuner.record({x: time(x) / time(tuner.best) for x in tuner.propose(2, rng, blind)})
    return time(tuner.best) / time(tuner.default)


def test_the_tree_search_beats_the_default_and_random_search_at_equal_trials():
    tree, blind = (
        np.mean([tuned_against_a_made_up_machine(n, blind) for n in range(6)])
        for blind in (False, True)
    )
    assert tree < 0.92
    assert tree < blind


def test_one_lucky_measurement_does_not_replace_the_best_schedule():
    planned = plan(PROGRAM)
    estimator = Estimator(Space(planned.kernels[0], planned.sizes, NATIVE), 2)
    tuner, rng = Tuner(estimator, estimator.best(), Correction()), random.Random(0)
    (lucky,) = tuner.propose(1, rng, blind=True)
    tuner.record({lucky: 0.8})
    assert tuner.propose(1, rng, blind=True) == [lucky]
    tuner.record({lucky: 1.05})
    assert tuner.best == tuner.default


def after_rounds(count, action):
    rounds = iter(range(1, 1000))
    return lambda step: action() if step.stage == "searching" and next(rounds) > count else None


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("how", ["stop", "ctrl-c"])
def test_an_interrupted_search_gives_its_best_so_far(how, tmp_path):
    stop = threading.Event()
    progress = after_rounds(1, stop.set if how == "stop" else interrupt)
    artifact = compile_program(
        PROGRAM, tmp_path, Options(budget=1e6, cache=None), progress=progress, stop=stop
    )
    assert 0 < explain(tmp_path).report.trials <= 12
    assert_works(artifact)


def test_the_search_starts_no_round_once_its_budget_is_spent(tmp_path, monkeypatch):
    rounds = []
    monkeypatch.setattr(search.Search, "elapsed", property(lambda _: 10.0 * len(rounds)))
    monkeypatch.setattr(search.Search, "_round", lambda self, course: rounds.append(course))
    compile_program(PROGRAM, tmp_path, Options(budget=50, cache=None))
    assert len(rounds) == 4


@pytest.mark.parametrize("fault", ["__builtin_trap();", 'for (;;) __asm__ volatile("");'])
def test_a_candidate_that_crashes_or_hangs_is_dropped(fault, tmp_path, monkeypatch):
    source, defaults, broken = Workshop.source, {}, []

    def sabotaged(workshop, space, choice):
        printed = source(workshop, space, choice)
        if defaults.setdefault(space, choice) != choice and not broken:
            broken.append((space, choice))
        if (space, choice) not in broken:
            return printed
        return Source(printed.name, printed.text.replace("dispatch(", f"{fault} dispatch("))

    monkeypatch.setattr(Workshop, "source", sabotaged)
    monkeypatch.setattr(bench, "_GRACE_SECONDS", 3)
    stop = threading.Event()
    options = Options(budget=1e6, cache=None)
    artifact = compile_program(
        PROGRAM, tmp_path, options, progress=after_rounds(1, stop.set), stop=stop
    )
    report = explain(tmp_path).report
    assert report.failed_trials >= 1
    assert report.trials >= 1
    assert_works(artifact)


@pytest.mark.long
def test_a_second_model_of_a_family_takes_its_schedules_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("luminal_compiler.tuning.tuner._PATIENCE", 2)
    options = Options(budget=1e6, cache=tmp_path / "cache")

    def trials(name, seed, options):
        program = graphs.feed_forward(layers=1, seed=seed).bundle().main
        compile_program(program, tmp_path / name, options)
        return explain(tmp_path / name).report.trials

    assert trials("first", 0, options) > 0
    assert trials("second", 1, options) == 0
    for entry in (tmp_path / "cache").iterdir():
        entry.write_text('{"knobs": {"block 0": "99×99"}, "budget": 1e9}')
    assert trials("damaged", 1, replace(options, budget=4)) > 0
