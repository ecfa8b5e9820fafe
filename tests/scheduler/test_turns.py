import threading
import time

from luminal_scheduler.turns import Turns
from tests.platforms import eventually


def test_a_model_with_short_steps_takes_as_much_time_as_one_with_long_steps():
    now, steps = [0], []
    turns = Turns(lambda: now[0])

    def generate(org, step_ns):
        while now[0] < 600:
            with turns.take(org):
                while now[0] < 600:
                    while not turns._waiting:  # A real step lasts until the other is back.
                        time.sleep(0)
                    now[0] += step_ns
                    steps.append(org)
                    if turns.over():
                        break

    threads = [threading.Thread(target=generate, args=a, daemon=True) for a in ((1, 100), (2, 10))]
    with turns.take(3):
        for count, thread in enumerate(threads, 1):
            thread.start()
            eventually(lambda count=count: len(turns._waiting) == count)
    for thread in threads:
        thread.join()
    assert steps == ([1] + [2] * 10) * 3


def test_an_organisation_that_was_idle_goes_next_but_has_saved_up_nothing():
    now, second = [0], []
    turns = Turns(lambda: now[0])

    def newcomer():
        with turns.take(2):
            eventually(lambda: turns._waiting)
            now[0] += 1
            second.append(turns.over())

    with turns.take(1):
        now[0] += 10**9
        assert not turns.over()
        threading.Thread(target=newcomer, daemon=True).start()
        eventually(turns.over, 10)
    with turns.take(1):
        assert second == [True]


def test_an_organisation_that_comes_back_after_a_long_batch_waits_until_the_other_has_caught_up():
    now, over = [0], []
    turns = Turns(lambda: now[0])
    stepping = threading.Event()

    def generate():
        with turns.take(2):
            stepping.set()
            eventually(lambda: turns._waiting)
            for _ in range(4):
                now[0] += 25
                over.append(turns.over())

    with turns.take(1):
        threading.Thread(target=generate, daemon=True).start()
        eventually(lambda: turns._waiting)
        now[0] += 100
    stepping.wait()
    with turns.take(1):
        assert over == [False, False, False, True]


def test_nobody_makes_up_for_more_than_a_second_of_a_very_long_batch():
    now, done = [0], threading.Event()
    turns = Turns(lambda: now[0])

    def generate():
        with turns.take(2):
            done.set()
            eventually(lambda: turns._waiting)
            while not turns.over():
                now[0] += 10**8

    with turns.take(1):
        threading.Thread(target=generate, daemon=True).start()
        eventually(lambda: turns._waiting)
        now[0] += 250 * 10**9
    done.wait()
    with turns.take(1):
        assert now[0] == 251 * 10**9
