"""Find objects in a photograph with YOLO v8, from its safetensors or its exported ONNX file.

python examples/detect.py yolov8n.onnx examples/coffee.jpg
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import typer
from boxes import report
from PIL import Image, ImageOps

import luminal as lm
from luminal.text import read_text

GREY = (114, 114, 114)  # What such models are trained to take for an empty border.


def distinct(corners: np.ndarray, classes: np.ndarray, overlap: float) -> Iterator[int]:
    """Of boxes in order of their scores, those that no better one of their class covers."""
    areas, left = (corners[:, 2:] - corners[:, :2]).prod(1), np.arange(len(corners))
    while len(left):
        best, rest = left[0], left[1:]
        yield best
        low = np.maximum(corners[best, :2], corners[rest, :2])
        high = np.minimum(corners[best, 2:], corners[rest, 2:])
        shared = (high - low).clip(0).prod(1)
        apart = shared <= overlap * (areas[best] + areas[rest] - shared)
        left = rest[apart | (classes[rest] != classes[best])]


def main(
    weights: Path,
    photograph: Path,
    output: Path = Path("found.png"),
    names: Path | None = None,
    threshold: float = 0.25,
    overlap: float = 0.45,
    budget: float = 0,
) -> None:
    """Draws what scores above --threshold. --names is a file with a line for each class."""
    graph = lm.load(weights)
    height, width = (n if isinstance(n, int) else 640 for n in graph.inputs["images"].shape[2:])
    model = lm.compile(graph, budget=budget)

    image = ImageOps.exif_transpose(Image.open(photograph)).convert("RGB")
    fitted = ImageOps.pad(image, (width, height), color=GREY, centering=(0, 0))
    pixels = np.asarray(fitted, np.float32).transpose(2, 0, 1)[None] / 255
    cells = model({"images": pixels})["output0"][0].T

    scores = cells[:, 4:].max(1)
    cells = cells[np.argsort(-scores)[: (scores > threshold).sum()]]
    centres, sizes, chances = np.split(cells, [2, 4], 1)
    scale = max(image.width / width, image.height / height)
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2]) * scale
    kept = list(distinct(corners, chances.argmax(1), overlap))

    known = dict(enumerate(read_text(names).splitlines() if names else ()))
    labels = [known.get(n, f"class {n}") for n in chances[kept].argmax(1)]
    boxes, scores = corners[kept].clip(0, image.size * 2), chances[kept].max(1)
    report(image, boxes, labels, scores, output)


if __name__ == "__main__":
    typer.run(main)
