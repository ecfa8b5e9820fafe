"""The Open Inference Protocol's bodies, byte for byte."""

import json

import numpy as np
import pytest

from luminal_gateway.tensor_replies import Form, encode_response
from luminal_gateway.tensor_requests import decode_request
from luminal_infra.errors import BadRequestError


def decode(*inputs, binary=None):
    described = [{"name": "x", "datatype": "FP32", "shape": [2]} | given for given in inputs]
    header = json.dumps({"inputs": described}).encode()
    return decode_request(header + (binary or b""), None if binary is None else str(len(header)))[1]


def sized(size):
    return {"parameters": {"binary_data_size": size}}


def test_json_and_binary_inputs_mix():
    inputs = decode(
        {"name": "a", "datatype": "UINT8", "shape": [1], **sized(1)},
        {"name": "b", "datatype": "UINT64", "shape": [], "data": [2**64 - 1]},
        {"name": "c", **sized(8)},
        binary=bytes.fromhex("07 0000803f 000000c0"),
    )
    assert {name: x.tolist() for name, x in inputs.items()} == {
        "a": [7],
        "b": 2**64 - 1,
        "c": [1, -2],
    }
    assert inputs["c"].flags.aligned


@pytest.mark.parametrize(
    ("datatype", "shape", "data", "digits"),
    [
        ("FP32", [1, 2], [1, 2], "0000803f 00000040"),
        ("FP16", [1, 2], [1, 2], "003c 0040"),
        ("BF16", [1, 2], [1, 2], "803f 0040"),
        ("BOOL", [2], [True, False], "01 00"),
        ("INT64", [1], [9007199254740993], "0100000000002000"),
        ("FP32", [], [3], "00004040"),
        ("FP32", [0, 2], [], ""),
    ],
)
def test_a_tensor_is_the_same_as_json_and_as_bytes(datatype, shape, data, digits):
    kind, raw = {"name": "x", "datatype": datatype, "shape": shape}, bytes.fromhex(digits)
    for inputs in (decode(kind | {"data": data}), decode(kind | sized(len(raw)), binary=raw)):
        body, length = encode_response({}, inputs, {"x": Form(binary=False)})
        assert (json.loads(body)["outputs"], length) == ([kind | {"data": data}], None)
        body, length = encode_response({}, inputs, {"x": Form(binary=True)})
        assert json.loads(body[:length])["outputs"] == [kind | sized(len(raw))]
        assert body[length:] == raw


def test_a_repeated_input_is_refused():
    with pytest.raises(BadRequestError, match="'x' is repeated"):
        decode({"data": [1, 2]}, {"data": [3, 4]})


@pytest.mark.parametrize("data", [[np.nan, -np.inf], ["NaN", "-Infinity"]])
def test_values_that_are_not_finite_come_in_and_leave_as_valid_json(data):
    body, _ = encode_response({}, decode({"data": data}), {"x": Form(binary=False)})
    assert json.loads(body)["outputs"][0]["data"] == ["NaN", "-Infinity"]


def test_without_a_batch_axis_classes_come_from_the_whole_tensor():
    scores = {"y": np.float32([[1, np.nan, 7, 7]])}
    (output,) = json.loads(encode_response({}, scores, {"y": Form(False, classes=2)})[0])["outputs"]
    assert (output["shape"], output["data"]) == ([2], ["7.000000:2", "7.000000:3"])


@pytest.mark.parametrize(
    ("given", "binary", "fault"),
    [
        ({}, None, "needs a list"),
        ({"data": [1]}, None, "has 1 values"),
        ({"data": [1, None]}, None, "null.*binary"),
        ({"data": [1, "2"]}, None, "not FP32"),
        ({"data": [1, 1e39]}, None, "outside the range"),
        ({"data": [1, 10**400]}, None, "outside the range"),
        ({"data": [1, [2]]}, None, "not FP32"),
        ({"data": [[1, 2, 3], [4]], "shape": [2, 2]}, None, "nested"),
        ({"data": [1, 1.5], "datatype": "INT32"}, None, "not INT32"),
        ({"data": [1, True], "datatype": "INT32"}, None, "not INT32"),
        ({"data": [1, 128], "datatype": "INT8"}, None, "outside the range"),
        ({"data": [1, -1], "datatype": "UINT8"}, None, "outside the range"),
        ({"data": ["a", "b"], "datatype": "BYTES"}, None, "datatype 'BYTES'"),
        ({"data": [], "shape": [-1]}, None, "shape"),
        ({"data": [], "shape": ["-1"]}, None, "shape"),
        ({"data": [], "shape": [0, 2**62, 2**62]}, None, "too large"),
        ({"parameters": {"shared_memory_region": "r"}}, None, "shared memory"),
        (sized(4), bytes(4), "take 8"),
        (sized(8), bytes(7), "only 7 bytes"),
        (sized(8), bytes(9), "1 bytes follow"),
        (sized(8) | {"data": [1, 2]}, bytes(8), "both"),
        (sized(2) | {"datatype": "BOOL"}, b"\1\2", "other than 0 and 1"),
    ],
)
def test_a_malformed_tensor_is_named(given, binary, fault):
    with pytest.raises(BadRequestError, match=fault):
        decode(given, binary=binary)


@pytest.mark.parametrize("length", ["-1", "3", "two", "²"])
def test_a_header_length_must_lie_within_the_body(length):
    with pytest.raises(BadRequestError, match="Inference-Header-Content-Length"):
        decode_request(b"{}", length)
