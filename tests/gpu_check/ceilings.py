"""What this GPU can really do, by a large copy and by its own library's large products."""

from functools import partial

import torch

from tests.gpu_check.twins import allow_tf32


def measure(bench):
    side = 8192 if bench.device == "cuda" else 64
    source = torch.randn(4, side, side, device=bench.device)  # Zeros would run faster.
    ns = bench.queued_ns(partial(torch.empty_like(source).copy_, source))
    yield {"torch": torch.__version__, "copy_bytes_per_ns": 2 * source.nbytes / ns}
    for name, dtype in (("half", torch.float16), ("tf32", torch.float32), ("f32", torch.float32)):
        allow_tf32(name == "tf32")
        ns = bench.queued_ns(partial(torch.mm, source[0].to(dtype), source[1].to(dtype).T))
        yield {f"{name}_tflops": 2 * side**3 / ns / 1e3}
