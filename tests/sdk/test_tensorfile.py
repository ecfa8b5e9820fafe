"""Our reader and writer of safetensors, against the format's own library."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import luminal as lm
from luminal.tensorfile import read_tensors, write_tensors


def raw(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="U8", shape=(2,), offsets=(0, 2)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_every_dtype_goes_both_ways_between_us_and_the_library(tmp_path):
    values = torch.tensor([[0, 1, 2], [3, 0, 5]])
    theirs = {str(dtype): values.to(getattr(torch, dtype)).clone() for dtype in lm.DType}
    theirs |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}
    save_file(theirs, tmp_path / "theirs", {"note": "é"})
    ours, metadata = read_tensors(tmp_path / "theirs")
    assert metadata == {"note": "é"}
    assert all(ours[dtype].dtype == dtype.numpy for dtype in lm.DType)
    write_tensors(tmp_path / "ours", {name: x.T for name, x in ours.items()}, metadata)
    for name, tensor in load_file(tmp_path / "ours").items():
        assert (tensor.dtype, tensor.t().tolist()) == (theirs[name].dtype, theirs[name].tolist())


def test_bfloat16_is_not_misread_as_float16(tmp_path):
    words = np.uint16([0x3F80, 0x4780]).tobytes()
    (tmp_path / "m").write_bytes(raw({"w": entry("BF16", offsets=(0, 4))}, words))
    assert read_tensors(tmp_path / "m")[0]["w"].astype(float).tolist() == [1, 65536]


def test_tensors_of_mixed_widths_are_written_aligned(tmp_path):
    write_tensors(tmp_path / "m", {"odd": np.zeros(3, "b"), "wide": np.zeros(2)}, {})
    assert read_tensors(tmp_path / "m")[0]["wide"].ctypes.data % 8 == 0


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (raw({"w": entry()}, b"a"), "truncated within tensor 'w'"),
        (raw({"w": entry()}, b"abc"), "1 stray bytes"),
        (raw({"w": entry(), "v": entry()}, b"ab"), "does not start where"),
        (raw({"w": entry(shape=(3,))}, b"ab"), r"do not fit uint8\[3\]"),
        (raw({"w": entry(shape=(-1, -2))}, b"ab"), "impossible shape"),
        (raw({"w": entry(shape=(0, 2**70), offsets=(0, 0))}), "impossible shape"),
        (raw({"w": entry("F8_E4M3")}, b"ab"), "'F8_E4M3', not one of"),
        (raw({"w": entry("BOOL")}, b"\1\2"), "other than 0 and 1"),
        (raw({"w": 1}), "lacks a dtype"),
        (raw({"__metadata__": {"a": 1}}), "not a map of strings"),
        (b"PK\3\4 a zip archive", "not a safetensors file"),
        (b"\xff" * 8 + b"{", "the limit is"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(tmp_path, content, fault):
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(lm.FormatError, match=rf"model\.safetensors: .*{fault}"):
        read_tensors(tmp_path / "model.safetensors")


def test_a_path_that_cannot_be_used_is_an_error_of_ours(tmp_path):
    with pytest.raises(lm.FormatError, match=r"Cannot read .*No such file"):
        read_tensors(tmp_path / "missing")
    with pytest.raises(lm.FormatError, match=r"Cannot write .*No such file"):
        write_tensors(tmp_path / "missing" / "m", {}, {})
