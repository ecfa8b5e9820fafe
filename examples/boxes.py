"""Draw what a detector found."""

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont


def report(
    image: Image.Image, boxes: np.ndarray, labels: Sequence[str], scores: np.ndarray, output: Path
) -> None:
    """List what was found, and write the picture with its boxes."""
    for label, score, box in zip(labels, scores, boxes, strict=True):
        print(f"{label}: {score:.3f} at", *(f"{x:.1f}" for x in box))
    draw(image, boxes, labels, scores).save(output)
    print(f"Wrote {output}")


def draw(
    image: Image.Image,
    boxes_xyxy: Iterable[Sequence[float]],
    labels: Iterable[str],
    scores: Iterable[float],
) -> Image.Image:
    """A copy of `image`. A box is its left, top, right and bottom, in the image's pixels."""
    picture = image.convert("RGB")
    pen, stroke = ImageDraw.Draw(picture), max(2, max(picture.size) // 320)
    font = ImageFont.load_default(7 * stroke)
    for (left, top, right, bottom), label, score in zip(boxes_xyxy, labels, scores, strict=True):
        colour = ImageColor.getrgb(f"hsl({zlib.crc32(label.encode()) % 360}, 85%, 40%)")
        pen.rectangle((left, top, right, bottom), outline=colour, width=stroke)
        corner, caption = (max(left, 0) + stroke, max(top, 0) + stroke), f"{label} {score:.2f}"
        pen.rectangle(pen.textbbox(corner, caption, font, "lt", stroke_width=stroke), colour)
        pen.text(corner, caption, "white", font, "lt")
    return picture
