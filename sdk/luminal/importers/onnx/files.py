"""Reading an ONNX model, and its tensors wherever they are stored."""

import math
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, SparseTensorProto, TensorProto, helper, numpy_helper

from luminal.errors import FormatError, UnsupportedError
from luminal.ir.dtypes import Array, DType

_DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in DType}
_LFS_POINTER = b"version https://git-lfs"
_MOST_FILLED_BYTES = 2**30


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        listed = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if listed else code
        raise UnsupportedError(f"Luminal has no element type {name}.")
    return _DTYPES[code]


def weights_of(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    sparse = {x.values.name: x for x in graph.sparse_initializer}
    return {**{x.name: x for x in graph.initializer}, **sparse}


@dataclass(frozen=True)
class Source:
    proto: ModelProto
    path: Path | None = None
    _filled: dict[bytes, int] = field(default_factory=dict)
    """The bytes that each sparse tensor takes once its zeros are filled in."""

    @property
    def label(self) -> str:
        return "the ONNX model" if self.path is None else self.path.name

    def fault(self, what: str) -> FormatError:
        return FormatError(f"Cannot read {self.label}: {what}.")

    def array(self, tensor: TensorProto | SparseTensorProto) -> Array:
        """Read-only, so that a graph takes it without a copy."""
        name = tensor.values.name if isinstance(tensor, SparseTensorProto) else tensor.name
        try:
            data = self._data(tensor)
        except (IndexError, MemoryError, TypeError, ValueError) as error:
            raise self.fault(f"the data of tensor {name!r} does not fit it ({error})") from None
        data.flags.writeable = False
        return data

    def _data(self, tensor: TensorProto | SparseTensorProto) -> Array:
        shape = tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {list(shape)}")
        if isinstance(tensor, SparseTensorProto):
            values, places = self.array(tensor.values), self.array(tensor.indices)
            self._filled[tensor.SerializeToString()] = math.prod(shape) * values.itemsize
            if sum(self._filled.values()) > _MOST_FILLED_BYTES:
                raise self.fault(
                    f"its sparse tensors stand for over {_MOST_FILLED_BYTES:,} bytes, which is the "
                    "limit; store them dense, as external data"
                )
            dense = np.zeros(shape, values.dtype)
            dense.put(
                np.ravel_multi_index(tuple(places.T), shape) if places.ndim > 1 else places, values
            )
            return dense
        dtype = dtype_of(tensor.data_type)
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._mapped(tensor, math.prod(shape) * dtype.itemsize).view(dtype.numpy)
        else:
            data = numpy_helper.to_array(tensor)
        if dtype is DType.BOOL:  # Compiled code relies on a bool being 0 or 1.
            data = data.view(np.uint8) != 0
        return np.asarray(data).reshape(shape)

    def _mapped(self, tensor: TensorProto, length: int) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = fields.get("location", ""), int(fields.get("offset", 0))
        if offset < 0 or int(fields.get("length", length)) != length:
            raise ValueError(f"it needs {length} bytes")
        file = self._beside(tensor.name, location)
        try:
            if file.stat().st_size < offset + length:
                raise self.fault(f"its data file {location!r} is truncated; fetch it again")
            if not length:
                return np.empty(0, np.uint8)
            return np.asarray(np.memmap(file, np.uint8, "r", offset, length))
        except OSError as error:
            raise self.fault(
                f"its data file {location!r} cannot be opened ({error.strerror}); "
                "keep it beside the model"
            ) from None

    def _beside(self, name: str, location: str) -> Path:
        """A model must not be able to pull another of the user's files into an upload."""
        if self.path is None:
            raise self.fault(f"tensor {name!r} is in another file; give the model's path instead")
        file, written = (self.path.parent / location).resolve(), PureWindowsPath(location)
        # In a Hub cache the model and its data are both links, into one other folder.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        if written.anchor or ".." in written.parts or not any(map(file.is_relative_to, folders)):
            raise self.fault(f"tensor {name!r} is at {location!r}, outside the model's folder")
        return file


def read_model(model: str | Path | ModelProto) -> Source:
    if isinstance(model, ModelProto):
        source = Source(model)
    elif isinstance(model, str | Path):
        source = Source(ModelProto(), Path(model).absolute())
        try:
            content = Path(model).read_bytes()
            if content.startswith(_LFS_POINTER):
                raise source.fault(
                    "it is a git-LFS pointer, not the file itself; run `git lfs pull`"
                )
            source.proto.ParseFromString(content)
        except OSError as error:
            raise FormatError(f"Cannot read {model}: {error.strerror}.") from None
        except DecodeError:
            raise source.fault("it is truncated, or is not an ONNX model") from None
    else:
        raise FormatError(f"Expected a path or a ModelProto, not a {type(model).__name__}.")
    if not source.proto.graph.output or not source.proto.opset_import:
        raise source.fault("it has no outputs or no opset, so it is truncated or is no ONNX model")
    return source
