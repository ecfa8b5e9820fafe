"""Time several runners so that the machine's moods meet them all alike."""

import statistics
import time

ROUNDS = 12
TURN_SECONDS = 0.2
# Long enough for the last runner's idle threads to stop spinning.
REST_SECONDS = 0.1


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


def _turn(run):
    """The first call refills the caches and wakes the threads. It counts only if it is long."""
    times = []
    while sum(times) < TURN_SECONDS or (len(times) < 3 and sum(times) < 8 * TURN_SECONDS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)
