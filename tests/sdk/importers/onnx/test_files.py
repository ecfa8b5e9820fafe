import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import luminal as lm
from tests.sdk.importers.onnx.models import parse, run

ONES = {"x": np.ones(2, np.float32)}


def adding():
    return parse("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.float32([1, 2]))


def save_apart(folder, location="m.data"):
    """The weight is in m.data, after some other bytes, and the model says it is at `location`."""
    folder.mkdir(exist_ok=True)
    model = adding()
    weight = model.graph.initializer[0]
    (folder / "m.data").write_bytes(b"abc" + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": "3", "length": "8"}.items():
        weight.external_data.add(key=key, value=value)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_is_found_beside_the_model_from_any_working_directory(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    onnx.save(adding(), tmp_path / "model/m.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    assert run(lm.load("model/m.onnx"), ONES)[0].tolist() == [2, 3]


def test_external_data_at_an_odd_offset_compiles_and_saves(tmp_path):
    graph = lm.from_onnx(save_apart(tmp_path))
    graph.save(tmp_path / "m.lmg")
    assert run(graph, ONES, compiled=True)[0].tolist() == [2, 3]
    assert run(lm.load(tmp_path / "m.lmg"), ONES)[0].tolist() == [2, 3]


def test_a_missing_data_file_is_named(tmp_path):
    with pytest.raises(lm.FormatError, match=r"m\.onnx.*'gone\.data' cannot be opened"):
        lm.from_onnx(save_apart(tmp_path, "gone.data"))


def test_a_short_data_file_is_named(tmp_path):
    path = save_apart(tmp_path)
    (tmp_path / "m.data").write_bytes(bytes(10))
    with pytest.raises(lm.FormatError, match=r"'m\.data' is truncated"):
        lm.from_onnx(path)


@pytest.mark.parametrize("location", ["../m.data", "{outside}/m.data", "..\\m.data", "link"])
def test_data_outside_the_folder_of_the_model_is_not_read(tmp_path, location):
    save_apart(tmp_path)
    path = save_apart(tmp_path / "model", location.format(outside=tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "m.data")
    with pytest.raises(lm.FormatError, match="outside the model's folder"):
        lm.from_onnx(path)


def test_a_model_and_its_data_may_both_be_links_as_in_a_hub_cache(tmp_path):
    save_apart(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert run(tmp_path / "snapshot/m.onnx", ONES)[0].tolist() == [2, 3]


def test_a_proto_without_its_data_asks_for_the_path(tmp_path):
    with pytest.raises(lm.FormatError, match="give the model's path"):
        lm.from_onnx(onnx.load(save_apart(tmp_path), load_external_data=False))


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "no outputs"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (adding().SerializeToString()[:40], "truncated"),
    ],
)
def test_a_file_that_is_no_model_is_named(tmp_path, content, fault):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(lm.FormatError, match=rf"m\.onnx.*{fault}"):
        lm.from_onnx(tmp_path / "m.onnx")


def test_a_weight_whose_bytes_do_not_fit_its_shape_is_named():
    model = adding()
    model.graph.initializer[0].dims[0] = 3
    with pytest.raises(lm.FormatError, match="tensor 'w' does not fit"):
        lm.from_onnx(model)


@pytest.mark.parametrize("places", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_weights_are_filled_with_zeros(places):
    model = parse("(float[2] x) => (float[2,2] y) { y = Add(x, w) }")
    parts = (
        numpy_helper.from_array(np.float32([5, 7]), "w"),
        numpy_helper.from_array(np.int64(places)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert run(model, ONES)[0].tolist() == [[1, 6], [8, 1]]


def test_names_and_order_are_kept_and_a_listed_weight_is_no_input():
    model = parse(
        '(float[2] "b:0", float[2] w, float[2] unused) => (z, "a/b", "b:0")'
        '{ "a/b" = Add("b:0", w) z = Neg("a/b") }',
        w=np.float32([1, 2]),
    )
    graph = lm.from_onnx(model)
    assert (list(graph.inputs), list(graph.outputs)) == (["b:0", "unused"], ["z", "a/b", "b:0"])


def test_a_damaged_file_imports_or_gets_an_error_of_ours(tmp_path):
    content = parse(
        """(float[n,2,5] x) => (y) {
            c = Conv <pads = [1, 1], strides = [2]> (x, w)
            s = Shape <end = 1> (c)
            rest = Constant <value_ints = [-1]> ()
            t = Concat <axis = 0> (s, rest)
            r = Reshape(c, t)
            y = local.Soft <along = 1> (r)
        }
        <domain: "local", opset_import: ["": 21]>
        Soft <along> (a) => (b) { b = Softmax <axis: int = @along> (a) }""",
        w=np.ones((1, 2, 2), np.float32),
    ).SerializeToString()
    rng, refused = random.Random(0), 0
    for _ in range(600):
        damaged = bytearray(content)
        damaged[rng.randrange(len(content))] = rng.choice([0, 1, 2, 8, 255, rng.randrange(256)])
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            lm.from_onnx(tmp_path / "m.onnx").program()
        except lm.LuminalError:
            refused += 1
    assert 200 < refused < 600
