"""Time several runners so that the machine's moods meet them all alike."""

import statistics
import time
from contextlib import contextmanager

import psutil

ROUNDS = 12
TURN_SECONDS = 0.2
# Long enough for the last runner's idle threads to stop spinning.
REST_SECONDS = 0.1
MOST_OTHER_CORES = 0.1


def take_turns(runners, rounds=ROUNDS):
    """Milliseconds for one call of each: the median within its fastest turn.

    A shared machine slows down for seconds at a time, and never speeds up.
    """
    turns = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(REST_SECONDS)
            turns[name].append(_turn(run))
    return {name: min(times) * 1e3 for name, times in turns.items()}


def take_long_turns(runners, rounds):
    """Seconds for the fastest call of each, where one call fills a turn.

    Each name has a list of ways to do its work. All run once; then the first and the fastest go on.
    """
    times = {name: {run: [] for run in ways} for name, ways in runners.items()}
    for number in range(rounds):
        for ways in times.values():
            for run in _finalists(ways) if number else ways:
                time.sleep(REST_SECONDS)
                ways[run].append(_seconds(run))
    return {name: min(map(min, ways.values())) for name, ways in times.items()}


@contextmanager
def undisturbed():
    """Says so if it was not. Threads that work in step lose far more than their share of a core."""
    start, before = time.perf_counter(), _others_seconds()
    yield
    cores = (_others_seconds() - before) / (time.perf_counter() - start)
    if cores > MOST_OTHER_CORES:
        print(f"\nDO NOT QUOTE THESE: other processes took {cores:.1f} cores meanwhile. Run again.")


def _others_seconds():
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - time.process_time()


def _finalists(ways):
    first, fastest = next(iter(ways)), min(ways, key=lambda run: min(ways[run]))
    return [first] if first is fastest else [first, fastest]


def _turn(run):
    """The first call refills the caches and wakes the threads. It counts only if it is long."""
    times = []
    while sum(times) < TURN_SECONDS or (len(times) < 3 and sum(times) < 8 * TURN_SECONDS):
        times.append(_seconds(run))
    return statistics.median(times[1:] or times)


def _seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
