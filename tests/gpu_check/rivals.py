"""PyTorch's times for the same calls, eager and compiled, in each form that may be its best."""

import fcntl
import signal
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch

from luminal_executors.distances import of_norm
from tests.gpu_check import bundle
from tests.gpu_check.twins import TWINS, Form, allow_tf32
from tests.gpu_check.weights import draw_all

_TURN_SECONDS = 150
_WARMING_CALLS = 3  # A compiled model tunes itself, then records its graph, and then replays it.


def forms(model, case, capability):
    """All are as precise as the model, or less. Q8 is also tried widened, which cuBLAS can take."""
    dtype = "float32" if not model["fast"] else "bfloat16" if capability >= 80 else "float16"
    match model["family"]:
        case "decoder" if case["sizes"]["tokens"] > 1:
            return []
        case "decoder":
            return [Form(dtype, quantised=True), Form(dtype)]
        case "convnet":  # Without tensor cores, cuDNN may prefer either layout.
            return [Form(dtype, channels_last=True), *([] if model["fast"] else [Form(dtype)])]
    return [Form(dtype)]


@contextmanager
def turn(bench):
    """Gives a function that waits until no other process uses the GPU, and then keeps it."""
    with (bench.scratch / "turn").open("w") as file:
        yield lambda: fcntl.flock(file, fcntl.LOCK_EX)


def eager(bench, name, number, form):
    with torch.inference_mode():
        twin, given = _primed(bench, name, number, form)
        yield _measured(bench, name, number, twin, twin.forward, given)


def compiled(bench, name, number, form):
    """All of these compile at once. Each then waits for the GPU before it first runs, since that
    is when Inductor and cuDNN time their kernels and choose among them."""
    from torch import _dynamo, _inductor

    with torch.no_grad(), turn(bench) as wait:
        twin, given = _primed(bench, name, number, form)
        for tensor in twin.tensors.values():  # Or each call would copy them into its CUDA graph.
            _dynamo.mark_static_address(tensor)
        options = dict(_inductor.list_mode_options("reduce-overhead"))
        # This is what makes PyTorch's own products with one row fast, as in gpt-fast.
        options["coordinate_descent_tuning"] = form.quantised
        yield {"options": options}

        @cache
        def take_turn():
            wait()
            signal.alarm(_TURN_SECONDS)

        _dynamo.on_compile_end(lambda *_: take_turn())
        forward = torch.compile(twin.forward, options=options, fullgraph=True, dynamic=False)
        forward(twin.to_device(given))
        take_turn()
        skips = _dynamo.utils.counters["inductor"]
        found = _measured(bench, name, number, twin, forward, given)
        yield found | {"cuda_graph_skips": skips["cudagraph_skips"]}


def _primed(bench, name, number, form):
    model = bundle.model(bench.bundle, name)
    allow_tf32(model["fast"])
    torch.backends.cudnn.benchmark = True
    twin = TWINS[model["family"]](model["settings"], draw_all(model, bench.device), form)
    given = twin.prime(twin.calls(model["settings"], model["cases"][number]["sizes"], 0))
    torch.cuda.empty_cache()
    return twin, given


def _measured(bench, name, number, twin, forward, given):
    resident = twin.to_device(given)
    for _ in range(_WARMING_CALLS):
        output = forward(resident).float().cpu().numpy()
    path = bench.reference_file(name, number)
    return {
        "distance": of_norm(output, np.load(path)) if path.exists() else None,
        "device_ns": bench.queued_ns(lambda: forward(resident)),
        "call_ns": bench.wall_ns(lambda: twin.answer(forward(twin.to_device(given))).cpu()),
    }
