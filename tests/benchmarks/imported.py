"""The networks of the Stable Diffusion example, with no search, beside PyTorch eager.

They have the shapes of version 1.5 and random weights. This needs 16 GB of memory.
"""

import copy
import time

import numpy as np

import luminal as lm
from tests.benchmarks import ours, table
from tests.benchmarks.turns import take_turns, undisturbed
from tests.scripts import example


def diffusion(threads, pixels):
    table.heading("ms", "Luminal", "PyTorch", "channels last", "speed-up", "import and compile, s")
    for label, module, inputs in diffusion_networks(pixels):
        start = time.perf_counter()
        model = ours.compiled(lm.from_torch(module, inputs), 0, threads)
        seconds = time.perf_counter() - start
        with undisturbed():
            own, *peers = beside_eager(model, module, inputs, threads)
            table.row(label, own, *peers, table.times(min(peers) / own), f"{seconds:.0f}")


def diffusion_networks(pixels):
    import torch

    from tests import diffusion as published

    script, latents = example("diffusion"), torch.randn(1, 4, pixels // 8, pixels // 8)
    ids = torch.randint(49_000, (2, published.CONTEXT))
    step = {
        "latents": latents,
        "time": torch.tensor(500.0),
        "texts": torch.randn(*ids.shape, published.TEXT_WIDTH),
        "guidance": torch.tensor(7.5),
    }
    yield "text encoder", script.Reader(published.text_encoder()), {"ids": ids}
    yield "VAE decoder", script.Painter(published.vae()), {"latents": latents}
    yield "UNet, one guided step", script.Denoiser(published.unet()), step


def beside_eager(model, module, inputs, threads):
    """Milliseconds for `model`, and for `module` in each of PyTorch's two layouts."""
    import torch

    torch.set_num_threads(threads)

    def eager(module):
        @torch.inference_mode()
        def call():
            return module(**inputs).numpy()

        return call

    runners = {
        "ours": ours.runner(model, {name: x.numpy() for name, x in inputs.items()}),
        "plain": eager(module),
        "channels last": eager(copy.deepcopy(module).to(memory_format=torch.channels_last)),
    }
    actual, expected = runners["ours"](), runners["plain"]()
    step = 1 if expected.dtype == np.uint8 else 1e-3 * np.abs(expected).max()
    np.testing.assert_allclose(actual.astype(float), expected, atol=step)
    return take_turns(runners, rounds=2).values()
