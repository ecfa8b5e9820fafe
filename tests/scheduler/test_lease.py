import threading
import time
from concurrent.futures import ThreadPoolExecutor

from luminal_scheduler.lease import lease


def test_a_greedy_search_and_an_executor_take_turns(tmp_path):
    events, together = [], threading.Barrier(2)

    def use(name):
        together.wait()
        for _ in range(10):
            with lease(tmp_path, "cpu"):
                events.append(name)
                time.sleep(0.02)
                events.append(name)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(use, "se"))
    assert events[::2] == events[1::2]
    assert set(events[:10]) == {"s", "e"}
