"""YOLO v8 gives what its PyTorch twin gives, from safetensors and from an exported file."""

import re
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import luminal as lm
from luminal.ir.batching import Batching
from luminal.ir.independence import prove
from luminal.models.yolo import read_yolo
from tests import yolo
from tests.scripts import run_example
from tests.sdk.running import run

# As the model's authors publish them, for 80 classes.
PARAMETERS = {"n": 3_157_200, "s": 11_166_560, "m": 25_902_640, "l": 43_691_520, "x": 68_229_648}


@pytest.fixture(scope="module")
def twin():
    return yolo.random_twin((1 / 3, 1 / 16, 512), classes=3)


def assert_detects_alike(graph, twin, batch=1, compiled=False):
    images = np.random.default_rng(1).random((batch, *graph.inputs["images"].shape[1:]), np.float32)
    found = run(graph, {"images": images}, compiled=compiled)["output0"]
    with torch.no_grad():
        expected = twin(torch.from_numpy(images)).numpy()
    assert expected[:, 4:].std() > 0.05
    np.testing.assert_allclose(found[:, :4], expected[:, :4], atol=0.05)
    np.testing.assert_allclose(found[:, 4:], expected[:, 4:], atol=5e-4)


@pytest.mark.parametrize("prepare", [deepcopy, yolo.fused, lambda x: deepcopy(x).half()])
def test_a_checkpoint_gives_its_twins_boxes_and_scores(twin, tmp_path, prepare):
    path = yolo.save(twin := prepare(twin), tmp_path / "yolo.safetensors")
    assert_detects_alike(read_yolo(path, 32, 64), twin.float(), batch=2)


def test_a_checkpoint_is_a_source_whose_pictures_may_share_a_batch(twin, tmp_path):
    lm.load(yolo.save(twin, tmp_path / "yolo.safetensors")).save(tmp_path / "graph.safetensors")
    graph = lm.load(tmp_path / "graph.safetensors")
    assert graph.outputs["output0"].shape[1:] == (4 + 3, 80 * 80 + 40 * 40 + 20 * 20)
    assert isinstance(prove(graph.program()), Batching)


@pytest.mark.parametrize(
    ("lost", "added", "error", "message"),
    [
        ("model.3.conv.weight", None, lm.FormatError, "not a YOLO v8 .* lack 'model.3.conv.weight"),
        ("model.9.cv1.bn.bias", None, lm.FormatError, "lack 'model.9.cv1.bn.bias'"),
        (None, "model.4.cv1.conv.weight", lm.FormatError, r"has shape \[1\], but its layer"),
        (None, "model.22.cv4.0.2.bias", lm.UnsupportedError, "only detection is built in"),
    ],
)
def test_other_weights_are_refused(twin, tmp_path, lost, added, error, message):
    weights = {name: x for name, x in twin.state_dict().items() if name != lost}
    save_file(weights | ({added: torch.ones(1)} if added else {}), tmp_path / "x.safetensors")
    with pytest.raises(error, match=message):
        lm.load(tmp_path / "x.safetensors")


def test_sides_that_the_strides_do_not_divide_are_refused(twin, tmp_path):
    with pytest.raises(lm.ShapeError, match="multiples of 32"):
        read_yolo(yolo.save(twin, tmp_path / "yolo.safetensors"), 100, 64)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_example_draws_the_best_boxes_of_an_onnx_file(twin, tmp_path, monkeypatch, compiled):
    if not compiled:
        monkeypatch.setattr(lm, "compile", lambda graph, budget: partial(run, graph))
    monkeypatch.chdir(tmp_path)
    pixels = np.random.default_rng(2).integers(256, size=(32, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "picture.png")
    (tmp_path / "names").write_text("cat\ndog\nfox\n")
    bordered = np.pad(pixels, ((0, 32), (0, 0), (0, 0)), constant_values=114)
    with torch.no_grad():
        cells = twin(torch.from_numpy(bordered).permute(2, 0, 1)[None] / 255)[0].T.numpy()
    x, y, width, height, *chances = cells[cells[:, 4:].max(1).argmax()]
    corners = np.array([2 * x - width, 2 * y - height, 2 * x + width, 2 * y + height]) / 2

    file = yolo.export(twin, tmp_path / "yolo.onnx", 64, 64)
    printed = run_example("detect", file, "picture.png", "--names", "names")
    (label, score, box), *others = re.findall(r"(\w+): (\S+) at (.+)", printed)
    assert label == ("cat", "dog", "fox")[np.argmax(chances)]
    assert float(score) == pytest.approx(max(chances), abs=1e-3)
    np.testing.assert_allclose(np.float32(box.split()), corners.clip(0, (64, 32) * 2), atol=0.1)
    assert 0 < len(others) < (cells[:, 4:].max(1) > 0.25).sum() - 1
    assert (np.asarray(Image.open(tmp_path / "found.png")) != pixels).any()


@pytest.mark.long
@pytest.mark.parametrize("scale", yolo.SCALES)
def test_each_scale_has_its_published_size(scale, tmp_path):
    twin = yolo.random_twin(yolo.SCALES[scale])
    assert sum(weight.numel() for weight in twin.parameters()) == PARAMETERS[scale]
    assert_detects_alike(read_yolo(yolo.save(twin, tmp_path / "x.safetensors"), 64, 64), twin)


@pytest.mark.long
@pytest.mark.parametrize(
    ("write", "name", "batch"), [(yolo.save, "n.safetensors", 2), (yolo.export, "n.onnx", 1)]
)
def test_the_smallest_scale_compiles_at_full_size(tmp_path, write, name, batch):
    twin = yolo.random_twin()
    assert_detects_alike(lm.load(write(twin, tmp_path / name)), twin, batch, compiled=True)
