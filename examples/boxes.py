"""Draw what a detector found."""

import zlib
from collections.abc import Iterable, Sequence

from PIL import Image, ImageColor, ImageDraw, ImageFont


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
