"""What only a real GPU can show of the executor: CuPy's own graphs, events and errors."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from luminal_executors import BadInputError, DeviceLostError, OutOfMemoryError
from luminal_executors.cuda.driver import NULL
from tests.cuda.handmade import RealDevice, counter, expected, inputs

pytestmark = pytest.mark.gpu


def load(folder, **options):
    device = RealDevice()
    return device, device.load(counter(folder, **options))


def test_graphs_replay_with_new_sizes_from_any_thread_and_are_timed(tmp_path):
    _, model = load(tmp_path, repeats="d1")
    for calls, (size, doublings) in enumerate([(66, 0), (80, 3), (1, 2), (70, 1)]):
        kernel_ns = np.zeros(3, np.int64)
        with ThreadPoolExecutor(1) as thread:
            run = thread.submit(model.run, inputs(range(size), doublings), kernel_ns=kernel_ns)
        assert (run.result().outputs["y"] == expected(range(size), doublings, calls)).all()
        assert run.result().execution_ns > 0
        assert (kernel_ns > 0).tolist() == [True, doublings > 0, True]


def test_a_kernel_may_take_all_the_shared_memory_of_a_t4(tmp_path):
    device, _ = load(tmp_path)
    manifest = counter(tmp_path).manifest
    manifest["kernels"]["shift"]["shared_bytes"] = 64 << 10
    assert device.load_draft(tmp_path, manifest).run(inputs([3])).outputs["y"] == expected([3])


def test_the_device_works_on_after_a_bad_index_and_a_lack_of_memory(tmp_path):
    device, model = load(tmp_path)
    with pytest.raises(BadInputError, match="index 100"):
        model.run(inputs([100]))
    with pytest.raises(OutOfMemoryError):
        device.driver.allocate(2 * device.memory_bytes)
    assert model.run(inputs([3])).outputs["y"] == expected([3])


def call_with_null_pointers(folder):
    device, model = load(folder)
    launch = device.driver.launch
    device.driver.launch = lambda *rest: launch(*rest[:3], [NULL] * len(rest[3]))
    model.run(inputs([3]))


def test_a_kernel_that_strays_loses_the_device(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        assert (
            type(process.submit(call_with_null_pointers, tmp_path).exception()) is DeviceLostError
        )
