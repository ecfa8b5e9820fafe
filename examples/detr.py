"""Find objects in a photograph with DETR, imported from PyTorch and compiled.

python examples/detr.py examples/coffee.jpg

That photograph is by Rachel Michetti, courtesy of Pikolo Espresso Bar, and is CC0.
"""

from pathlib import Path

import torch
import typer
from boxes import report
from PIL import Image, ImageOps
from transformers import DetrForObjectDetection, DetrImageProcessorPil, ResNetConfig, logging

import luminal as lm

CHECKPOINT = "facebook/detr-resnet-50"


def pretrained() -> DetrForObjectDetection:
    """The checkpoint's backbone is timm's. Renamed, it fits the ResNet that transformers has."""
    names = {r"\.model\.conv1\.": ".model.embedder.embedder.convolution."}
    names[r"\.model\.bn1\."] = ".model.embedder.embedder.normalization."
    names |= {rf"\.layer{n + 1}\.": f".encoder.stages.{n}.layers." for n in range(4)}
    for n, (theirs, ours) in enumerate([("conv", "convolution"), ("bn", "normalization")]):
        names |= {rf"\.{theirs}{k + 1}\.": f".layer.{k}.{ours}." for k in range(3)}
        names[rf"\.downsample\.{n}\."] = f".shortcut.{ours}."
    backbone = ResNetConfig(out_features=["stage4"])
    return DetrForObjectDetection.from_pretrained(
        CHECKPOINT, backbone_config=backbone, key_mapping=names
    )


class Detector(torch.nn.Module):
    """Each of DETR's guesses: its likeliest class, and its corners as shares of the picture."""

    def __init__(self, detr: DetrForObjectDetection) -> None:
        super().__init__()
        self.detr = detr

    def forward(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        found = self.detr(pixels)
        scores, classes = found.logits.softmax(-1)[..., :-1].max(-1)  # The last class is "nothing".
        centres, sizes = found.pred_boxes.chunk(2, -1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
        return {"scores": scores, "classes": classes, "corners": corners}


def main(
    photograph: Path, output: Path = Path("found.png"), threshold: float = 0.9, budget: float = 0
) -> None:
    """Draws what scores above --threshold. The compiler searches for --budget seconds."""
    logging.set_verbosity_error()  # It would report the batch norms' counters as unused.
    image = ImageOps.exif_transpose(Image.open(photograph)).convert("RGB")
    processor = DetrImageProcessorPil.from_pretrained(CHECKPOINT)
    pixels, detr = processor(image, return_tensors="pt").pixel_values, pretrained()
    model = lm.compile(lm.from_torch(Detector(detr), pixels), budget=budget)

    guesses = model({"pixels": pixels.numpy()})
    scores, classes, corners = (x[guesses["scores"] > threshold] for x in guesses.values())
    labels, boxes = [detr.config.id2label[n] for n in classes], corners * (image.size * 2)
    report(image, boxes, labels, scores, output)


if __name__ == "__main__":
    typer.run(main)
