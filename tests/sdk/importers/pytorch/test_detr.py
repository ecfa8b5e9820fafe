"""The DETR example with the published weights, beside transformers on a photograph."""

import re

import numpy as np
import pytest
import torch
from PIL import Image

from tests.scripts import EXAMPLES, example, run_example

pytestmark = pytest.mark.long


def test_the_example_finds_and_draws_what_transformers_finds(tmp_path):
    photograph, output = EXAMPLES / "coffee.jpg", tmp_path / "found.png"
    printed = run_example("detr", photograph, "--output", output)
    rows = re.findall(r"^(.+): (\S+) at (.+)$", printed, re.MULTILINE)
    labels, scores, boxes = zip(*rows, strict=True)
    assert sorted(labels) == ["cup", "dining table", "spoon"]

    detr, image = example("detr"), Image.open(photograph)
    module = detr.pretrained()
    processor = detr.DetrImageProcessorPil.from_pretrained(detr.CHECKPOINT)
    with torch.no_grad():
        outputs = module(**processor(image, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0.9, [image.size[::-1]])
    assert list(labels) == [module.config.id2label[n] for n in expected["labels"].tolist()]
    np.testing.assert_allclose(np.array(scores, float), expected["scores"], atol=1e-3)
    corners = np.array([box.split() for box in boxes], float)
    np.testing.assert_allclose(corners, expected["boxes"], atol=0.1)

    drawn = (np.asarray(Image.open(output)) != np.asarray(image)).any(-1)
    left, top, right, bottom = corners[labels.index("cup")].astype(int)
    assert drawn[top + 1 : bottom, left + 1].all() and drawn[bottom - 1, left + 1 : right].all()
    assert drawn.mean() < 0.1
