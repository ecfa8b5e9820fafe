"""Requests in the Open Inference Protocol: tensors as JSON, as bytes, or mixed."""

import math
from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from luminal.client.tensors import DTYPES, HEADER_LENGTH
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node
from luminal_gateway.bodies import parse_json
from luminal_gateway.tensor_replies import NOT_FINITE, Form
from luminal_infra.errors import BadRequestError


class Parameters(BaseModel):
    """Those of a request, an input and an output. The protocol has others ignored."""

    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: NonNegativeInt = 0
    shared_memory_region: Any = None


_NO_PARAMETERS = Parameters()


class Output(BaseModel):
    name: str
    parameters: Parameters | None = None


class Input(Output):
    shape: list[NonNegativeInt] = Field(max_length=32)
    datatype: str
    data: Any = None


class InferRequest(BaseModel):
    id: str | None = Field(None, max_length=1000)
    inputs: list[Input] = Field(fail_fast=True)
    outputs: Annotated[list[Output], Field(fail_fast=True)] | None = None
    parameters: Parameters | None = None

    def wanted_outputs(self, offered: Mapping[str, Node]) -> dict[str, Form]:
        default = (self.parameters or _NO_PARAMETERS).binary_data_output
        wanted = {}
        for output in self.outputs or ():
            if output.name not in offered or output.name in wanted:
                raise BadRequestError(
                    f"Output {output.name!r:.100} is unknown or repeated; "
                    f"there are {list(offered)}."
                )
            asked, shape = _supported(output), offered[output.name].shape
            wanted[output.name] = Form(
                binary=default if asked.binary_data is None else asked.binary_data,
                classes=asked.classification,
                by_row=len(shape) > 1 and not isinstance(shape[0], int),
            )
        return wanted or dict.fromkeys(offered, Form(default))


def decode_request(body: bytes, header_length: str | None) -> tuple[InferRequest, dict[str, Array]]:
    length = len(body) if header_length is None else _header_length(header_length, len(body))
    request = parse_json(InferRequest, body[:length], allow_nan=True)
    rest = memoryview(body)[length:]
    inputs: dict[str, Array] = {}
    for given in request.inputs:
        if given.name in inputs:
            raise _fault(given, "is repeated; send it once")
        if (dtype := DTYPES.get(given.datatype)) is None:
            raise _fault(given, f"has the datatype {given.datatype!r}; use one of {list(DTYPES)}")
        if (size := _supported(given).binary_data_size) is None:
            flat = _from_json(given, dtype)
        else:
            flat, rest = _from_bytes(given, dtype, size, rest), rest[size:]
        try:
            inputs[given.name] = flat.reshape(given.shape)
        except ValueError:
            raise _fault(given, f"has the shape {given.shape}, which is too large") from None
    if rest:
        raise BadRequestError(f"{len(rest)} bytes follow the last input; check binary_data_size.")
    return request, inputs


def _header_length(text: str, body_length: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= body_length):
        raise BadRequestError(
            f"{HEADER_LENGTH} is {text!r:.40}, but the body has {body_length} bytes."
        )
    return int(text)


def _supported(tensor: Output) -> Parameters:
    parameters = tensor.parameters or _NO_PARAMETERS
    if parameters.shared_memory_region:
        raise BadRequestError(f"{tensor.name!r:.100} is in shared memory; send it in the body.")
    return parameters


def _from_bytes(given: Input, dtype: DType, size: int, rest: memoryview) -> Array:
    if given.data is not None:
        raise _fault(given, "has both data and binary_data_size; send one")
    if size != (needed := math.prod(given.shape) * dtype.itemsize):
        raise _fault(given, f"has binary_data_size {size}, but its shape and type take {needed}")
    if size > len(rest):
        raise _fault(given, f"has binary_data_size {size}, but only {len(rest)} bytes are left")
    if dtype is DType.BOOL and np.frombuffer(rest[:size], np.uint8).max(initial=0) > 1:
        raise _fault(given, "is BOOL, but has bytes other than 0 and 1")
    return np.require(np.frombuffer(rest[:size], dtype.numpy), requirements="A")


def _from_json(given: Input, dtype: DType) -> Array:
    values = _flat(given)
    kinds = set(map(type, values))
    if type(None) in kinds:
        raise _fault(given, "has null in its data; send NaN and infinities as binary data")
    if dtype.is_float and str in kinds:
        values = [float(v) if v in NOT_FINITE.values() else v for v in values]
        kinds = set(map(type, values))
    if not kinds <= ({int, float} if dtype.is_float else {int} if dtype.is_integer else {bool}):
        raise _fault(given, f"has data that are not {given.datatype} values")
    try:
        with np.errstate(over="raise"):
            exact = np.array(values, np.float64 if dtype.is_float else dtype.numpy)
            return exact.astype(dtype.numpy, copy=False)
    except (OverflowError, FloatingPointError):
        raise _fault(given, f"has a value outside the range of {given.datatype}") from None


def _flat(given: Input) -> list[Any]:
    values = given.data
    if not isinstance(values, list):
        raise _fault(given, "needs a list as its data, or parameters.binary_data_size")
    if values and isinstance(values[0], list):
        for size in given.shape[1:]:
            if not all(isinstance(row, list) and len(row) == size for row in values):
                raise _fault(given, f"has nested data that do not have its shape, {given.shape}")
            values = list(chain.from_iterable(values))
    if len(values) != (needed := math.prod(given.shape)):
        raise _fault(given, f"has {len(values)} values, but its shape {given.shape} takes {needed}")
    return values


def _fault(given: Input, wording: str) -> BadRequestError:
    return BadRequestError(f"Input {given.name!r:.100} {wording}.")
