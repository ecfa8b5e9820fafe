"""The Stable Diffusion example, beside diffusers' own pipeline on a tiny random checkpoint."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import luminal as lm
from tests.scripts import run_example
from tests.sdk.running import run

PROMPT = "a lighthouse at dusk"


def assert_paints_alike(pipeline, folder, options, heed=10, **settings):
    pipeline.save_pretrained(folder)
    output = folder / "picture.png"
    run_example("diffusion", folder, PROMPT, "--output", output, "--seed", 7, *options)

    def painted(prompt):
        (image,) = pipeline(prompt, generator=torch.manual_seed(7), **settings).images
        return np.asarray(image, int)

    actual = np.asarray(Image.open(output), int)
    np.testing.assert_allclose(actual, painted(PROMPT), atol=1)
    assert np.abs(actual - painted("a cat")).max() > heed  # Even random weights heed the prompt.


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_example_paints_what_diffusers_paints(tmp_path, monkeypatch, compiled):
    from tests.diffusion import tiny_pipeline

    if not compiled:  # Even tiny networks have a hundred kernels for the C compiler.
        monkeypatch.setattr(lm, "compile", lambda graph, budget: partial(run, graph))
    options = ["--steps", 4, "--negative-prompt", "fog"]
    settings = {"num_inference_steps": 4, "negative_prompt": "fog"}
    assert_paints_alike(tiny_pipeline(), tmp_path, options, **settings)


@pytest.mark.long
def test_so_does_version_2_with_a_noisy_sampler_no_guidance_and_an_odd_size(tmp_path):
    from diffusers import EulerAncestralDiscreteScheduler

    from tests.diffusion import tiny_pipeline

    pipeline = tiny_pipeline((8, 8, 16, 16), use_linear_projection=True, upcast_attention=True)
    pipeline.scheduler = EulerAncestralDiscreteScheduler.from_config(
        pipeline.scheduler.config, prediction_type="v_prediction"
    )
    options = ["--steps", 3, "--guidance", 0, "--size", 24]
    settings = {"num_inference_steps": 3, "guidance_scale": 0, "height": 24, "width": 24}
    assert_paints_alike(pipeline, tmp_path, options, heed=4, **settings)  # Less, when unguided.
