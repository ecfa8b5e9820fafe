import asyncio
import errno
import socket
from dataclasses import replace

import numpy as np
import pytest

from luminal.errors import InputError
from luminal.ir.dtypes import DType
from luminal_scheduler.channel import Channel, answering, listen
from luminal_scheduler.executor import Execution
from luminal_scheduler.residency import Holdings

HELD = Holdings(4, [(7, "model")], 100)
FAULTS = {"bad input": InputError("Index 9."), "bug": KeyError("oops")}


def echo(org_id, artifact, inputs):
    if artifact in FAULTS:
        raise FAULTS[artifact]
    return Execution(inputs, load_ns=org_id, lease_ns=2, execution_ns=3)


@pytest.fixture(scope="module")
def invitation():
    return listen("127.0.0.1", answering(echo, lambda seen: HELD if seen < 4 else None))


def call(invitation, *batches):
    async def work():
        channel, results = await Channel.open(invitation), []
        for batch in batches:
            results += await asyncio.gather(channel.run(7, *batch), return_exceptions=True)
        channel.close()
        return results

    return asyncio.run(work())


def test_tensors_of_any_dtype_shape_and_layout_arrive_unchanged(invitation):
    tensors = {dtype.value: np.arange(3).astype(dtype.numpy) for dtype in DType}
    tensors |= {"scalar": np.array(1.5), "empty": np.ones((2, 0)), "é\n": np.tri(3)[::-1].T}
    tensors["large"] = np.arange(3_000_000)
    (ran,) = call(invitation, ("model", tensors))
    assert (ran.load_ns, ran.lease_ns, ran.execution_ns) == (7, 2, 3)
    assert list(ran.outputs) == list(tensors)
    for name, array in ran.outputs.items():
        np.testing.assert_array_equal(array, tensors[name], strict=True)
        assert array.flags.aligned


def test_an_answer_says_what_the_executor_holds_only_if_that_is_news(invitation):
    behind, current = call(invitation, ("model", {}, 3), ("model", {}, 4))
    assert (behind.holdings, current.holdings) == (HELD, None)


def test_a_fault_keeps_its_kind_and_leaves_the_channel_open(invitation):
    bad, bug, good = call(invitation, ("bad input", {}), ("bug", {}), ("model", {}))
    assert (type(bad), str(bad), type(bug)) == (InputError, "Index 9.", RuntimeError)
    assert good.execution_ns == 3


def test_an_executor_that_ran_out_of_descriptors_takes_connections_again(monkeypatch):
    accept, faults = socket.socket.accept, [OSError(errno.EMFILE, "Too many open files")]

    def flaky(listener):
        if faults:
            raise faults.pop()
        return accept(listener)

    monkeypatch.setattr(socket.socket, "accept", flaky)
    (ran,) = call(listen("127.0.0.1", answering(echo, lambda seen: None)), ("model", {}))
    assert ran.execution_ns == 3 and not faults


def test_a_caller_without_the_secret_gets_nothing(invitation):
    results = call(replace(invitation, secret=bytes(32)), ("model", {}), ("model", {}))
    assert all(isinstance(result, OSError) for result in results)
