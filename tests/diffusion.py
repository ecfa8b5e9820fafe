"""Stable Diffusion with random weights: a tiny checkpoint, and networks of the published shapes."""

import string

import torch
from diffusers import AutoencoderKL, PNDMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

CONTEXT, TEXT_WIDTH = 77, 768


def unet(widths=(320, 640, 1280, 1280), **settings):
    """By default that of version 1.5. Every level but the last attends."""
    attending = len(widths) - 1
    return UNet2DConditionModel(
        block_out_channels=widths,
        down_block_types=[*["CrossAttnDownBlock2D"] * attending, "DownBlock2D"],
        up_block_types=["UpBlock2D", *["CrossAttnUpBlock2D"] * attending],
        **{"cross_attention_dim": TEXT_WIDTH} | settings,
    ).eval()


def vae(widths=(128, 256, 512, 512), **settings):
    return AutoencoderKL(
        block_out_channels=widths,
        down_block_types=["DownEncoderBlock2D"] * len(widths),
        up_block_types=["UpDecoderBlock2D"] * len(widths),
        **{"layers_per_block": 2} | settings,
    ).eval()


def text_encoder(width=TEXT_WIDTH, layers=12, heads=12, **settings):
    config = CLIPTextConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        **settings,
    )
    return CLIPTextModel(config).eval()


def tiny_pipeline(widths=(8, 16), **unet_settings):
    """It paints 16×16 pixels, and reads a prompt letter by letter."""
    torch.manual_seed(0)
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    tokens = {x: n for n, x in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    small = {"layers_per_block": 1, "norm_num_groups": 4}
    attention = {"cross_attention_dim": 16, "attention_head_dim": 2}
    return StableDiffusionPipeline(
        vae=vae((8, 8), **small),
        text_encoder=text_encoder(16, 1, 2, vocab_size=len(tokens), bos_token_id=0, eos_token_id=1),
        tokenizer=CLIPTokenizer(tokens, merges=[], model_max_length=CONTEXT),
        unet=unet(widths, sample_size=8, **small | attention | unet_settings),
        scheduler=PNDMScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            skip_prk_steps=True,
            steps_offset=1,
        ),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
