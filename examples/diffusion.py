"""A picture from a prompt, by Stable Diffusion 1 or 2 with all three networks compiled.

python examples/diffusion.py stable-diffusion-v1-5/stable-diffusion-v1-5 "a lighthouse at dusk"
"""

from collections.abc import Callable
from pathlib import Path

import torch
import typer
from diffusers import StableDiffusionPipeline
from PIL import Image
from rich.progress import track
from torch import Tensor, nn

import luminal as lm


class Reader(nn.Module):
    """From tokens to the states that the UNet attends to."""

    def __init__(self, text_encoder: nn.Module) -> None:
        super().__init__()
        self.text_encoder = text_encoder

    def forward(self, ids: Tensor) -> Tensor:
        return self.text_encoder(ids).last_hidden_state


class Denoiser(nn.Module):
    """Classifier-free guidance: predict without the prompt and with it, and stretch the gap."""

    def __init__(self, unet: nn.Module) -> None:
        super().__init__()
        self.unet = unet

    def forward(self, latents: Tensor, time: Tensor, texts: Tensor, guidance: Tensor) -> Tensor:
        plain, prompted = self.unet(latents.expand(2, -1, -1, -1), time, texts).sample.chunk(2)
        return plain + guidance * (prompted - plain)


class Painter(nn.Module):
    """From latents to rows of RGB bytes."""

    def __init__(self, vae: nn.Module) -> None:
        super().__init__()
        self.vae = vae

    def forward(self, latents: Tensor) -> Tensor:
        picture = self.vae.decode(latents / self.vae.config.scaling_factor).sample[0]
        return ((picture / 2 + 0.5).clamp(0, 1) * 255).round().byte().permute(1, 2, 0)


def compiled(module: nn.Module, budget: float, *examples: Tensor) -> Callable[..., Tensor]:
    """`module` as native code, for arguments with the shapes of `examples`."""
    graph = lm.from_torch(module, examples)
    model, names = lm.compile(graph, budget=budget), list(graph.inputs)

    def call(*tensors: Tensor) -> Tensor:
        inputs = {name: x.numpy() for name, x in zip(names, tensors, strict=True)}
        return torch.from_numpy(model(inputs)["output"])

    return call


def main(
    checkpoint: str,
    prompt: str,
    output: Path = Path("picture.png"),
    negative_prompt: str = "",
    steps: int = 25,
    guidance: float = 7.5,
    seed: int = 0,
    size: int | None = None,
    budget: float = 0,
) -> None:
    """CHECKPOINT is a diffusers folder or a hub name. Each network is searched for --budget s."""
    parts = StableDiffusionPipeline.from_pretrained(
        checkpoint, dtype=torch.float32, safety_checker=None
    )
    scheduler, config = parts.scheduler, parts.unet.config
    prompts = [negative_prompt, prompt]
    ids = parts.tokenizer(prompts, padding="max_length", truncation=True, return_tensors="pt")
    texts = compiled(Reader(parts.text_encoder), budget, ids.input_ids)(ids.input_ids)

    torch.manual_seed(seed)
    scheduler.set_timesteps(steps)
    side = size // parts.vae_scale_factor if size else config.sample_size
    latents = torch.randn(1, config.in_channels, side, side) * scheduler.init_noise_sigma
    scale = torch.tensor(max(guidance, 1.0))  # As in diffusers, 1 or less is the prompt alone.
    denoise = compiled(Denoiser(parts.unet), budget, latents, torch.zeros(()), texts, scale)
    for time in track(scheduler.timesteps, "Denoising"):
        noise = denoise(scheduler.scale_model_input(latents, time), time.float(), texts, scale)
        latents = scheduler.step(noise, time, latents).prev_sample

    pixels = compiled(Painter(parts.vae), budget, latents)(latents)
    Image.fromarray(pixels.numpy()).save(output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    typer.run(main)
