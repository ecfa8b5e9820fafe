"""The networks of the Stable Diffusion and DETR examples, with no search, beside PyTorch eager.

Stable Diffusion has the shapes of version 1.5 and random weights. It needs 16 GB of memory.
"""

import copy
import time

import numpy as np

import luminal as lm
from tests.benchmarks import ours, table
from tests.benchmarks.turns import take_turns, undisturbed
from tests.scripts import EXAMPLES, example


def diffusion(threads, pixels):
    _compare(diffusion_networks(pixels), threads)


def detr(threads):
    _compare(detr_networks(), threads)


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


def detr_networks():
    from PIL import Image

    script = example("detr")
    processor = script.DetrImageProcessorPil.from_pretrained(script.CHECKPOINT)
    pixels = processor(Image.open(EXAMPLES / "coffee.jpg"), return_tensors="pt").pixel_values
    yield "DETR, 800×1200", script.Detector(script.pretrained()), {"pixels": pixels}


def _compare(networks, threads):
    table.heading("ms", "Luminal", "PyTorch", "channels last", "speed-up", "import and compile, s")
    for label, module, inputs in networks:
        start = time.perf_counter()
        model = ours.compiled(lm.from_torch(module, inputs), 0, threads)
        seconds = time.perf_counter() - start
        with undisturbed():
            own, *peers = beside_eager(model, module, inputs, threads)
            table.row(label, own, *peers, table.times(min(peers) / own), f"{seconds:.0f}")


def beside_eager(model, module, inputs, threads):
    """Milliseconds for `model`, and for `module` in each of PyTorch's two layouts."""
    import torch

    torch.set_num_threads(threads)

    def eager(module):
        @torch.inference_mode()
        def call():
            result = module(**inputs)
            return (result["scores"] if isinstance(result, dict) else result).numpy()

        return call

    runners = {
        "ours": ours.runner(model, {name: x.numpy() for name, x in inputs.items()}),
        "plain": eager(module),
        "channels last": eager(copy.deepcopy(module).to(memory_format=torch.channels_last)),
    }
    actual, expected = runners["ours"](), runners["plain"]()
    step = 1 if expected.dtype == np.uint8 else 1e-3 * np.abs(expected).max()
    np.testing.assert_allclose(actual.astype(float), expected, atol=step)
    return take_turns(runners, rounds=4).values()
