"""The check that goes with a proof: requests get the same outputs in a batch as they do alone."""

from luminal.ir import independence, interpreter, signature
from tests.bounded import assert_close


def assert_batches_safely(program, requests):
    batching = independence.prove(program)
    assert not isinstance(batching, independence.Refusal), batching.reason
    sizes = [signature.bind(program, request) for request in requests]
    assert batching.fits(sizes)
    together = interpreter.run(program, batching.merge(requests))
    for request, outputs in zip(requests, batching.split(together, sizes), strict=True):
        assert_close(outputs, interpreter.run(program, request))
