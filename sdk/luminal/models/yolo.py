"""YOLO v8 for detection, with its weights under their published names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from luminal import nn
from luminal.errors import FormatError, GraphError, ShapeError, UnsupportedError
from luminal.graph import Graph
from luminal.ir import dims
from luminal.ir.dtypes import Array, DType
from luminal.lmg.schema import MANIFEST_KEY
from luminal.models.storage import stored_as
from luminal.tensor.joining import cat, stack
from luminal.tensor.tensor import Tensor
from luminal.tensorfile import read_tensors

STRIDES = (8, 16, 32)
_BINS = 16
_BIN_VALUES = "model.22.dfl.conv.weight"


@dataclass(frozen=True)
class Architecture:
    widths: tuple[int, ...]
    """The channels at 1/2 of the picture's size, at 1/4, and so on to 1/32."""
    depth: int
    """The bottlenecks in a block. The two middle blocks of the backbone have twice as many."""
    classes: int
    box_width: int
    class_width: int
    fused: bool
    """Whether each batch norm was folded into its convolution."""

    @classmethod
    def of(cls, weights: Mapping[str, Array]) -> Architecture:
        def filters(layer: str) -> int:
            if (weight := weights.get(name := f"model.{layer}.weight")) is None or not weight.ndim:
                raise GraphError(f"The weights lack {name!r}.")
            return len(weight)

        return cls(
            widths=tuple(filters(f"{layer}.conv") for layer in (0, 1, 3, 5, 7)),
            depth=next(n for n in count() if f"model.2.m.{n}.cv1.conv.weight" not in weights),
            classes=filters("22.cv3.0.2"),
            box_width=filters("22.cv2.0.0.conv"),
            class_width=filters("22.cv3.0.0.conv"),
            fused="model.0.bn.weight" not in weights,
        )


class _Conv(nn.Module):
    def __init__(self, fused: bool, inputs: int, outputs: int, side: int, stride: int = 1) -> None:
        self.conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=fused)
        self.bn = nn.Identity() if fused else nn.BatchNorm2d(outputs, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.silu(self.bn(self.conv(x)))


class _Bottleneck(nn.Module):
    def __init__(self, fused: bool, width: int, residual: bool) -> None:
        self.cv1, self.cv2 = (_Conv(fused, width, width, 3) for _ in range(2))
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.residual else y


class _Block(nn.Module):
    """Half of the channels go through a chain of bottlenecks, and every link's result is kept."""

    def __init__(self, fused: bool, inputs: int, outputs: int, depth: int, residual: bool) -> None:
        half = outputs // 2
        self.cv1 = _Conv(fused, inputs, 2 * half, 1)
        self.m = nn.ModuleList(_Bottleneck(fused, half, residual) for _ in range(depth))
        self.cv2 = _Conv(fused, (2 + depth) * half, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        kept = list(self.cv1(x).chunk(2, 1))
        for bottleneck in self.m:
            kept.append(bottleneck(kept[-1]))
        return self.cv2(cat(kept, 1))


class _Pyramid(nn.Module):
    """Maxima over 5, 9 and 13 places, each found from the one before."""

    def __init__(self, fused: bool, width: int) -> None:
        self.cv1 = _Conv(fused, width, width // 2, 1)
        self.cv2 = _Conv(fused, 4 * (width // 2), width, 1)

    def forward(self, x: Tensor) -> Tensor:
        pooled, pool = [self.cv1(x)], nn.MaxPool2d(5, 1, 2)
        for _ in range(3):
            greatest = pool(pooled[-1])
            assert isinstance(greatest, Tensor)  # No indices were asked for.
            pooled.append(greatest)
        return self.cv2(cat(pooled, 1))


class _Expectation(nn.Module):
    """Each of a box's four distances comes as the logits of a distribution over bins."""

    def __init__(self) -> None:
        self.conv = nn.Conv2d(_BINS, 1, 1, bias=False)

    def forward(self, logits: Tensor) -> Tensor:
        chances = logits.flatten(2).unflatten(1, (4, _BINS)).softmax(2)
        return self.conv(chances.transpose(1, 2)).squeeze(1)


class _Head(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        def branches(hidden: int, outputs: int) -> nn.ModuleList[nn.Sequential]:
            return nn.ModuleList(
                nn.Sequential(
                    _Conv(shape.fused, width, hidden, 3),
                    _Conv(shape.fused, hidden, hidden, 3),
                    nn.Conv2d(hidden, outputs, 1),
                )
                for width in shape.widths[2:]
            )

        self.cv2 = branches(shape.box_width, 4 * _BINS)
        self.cv3 = branches(shape.class_width, shape.classes)
        self.dfl = _Expectation()

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        found = []
        for x, box, classify, stride in zip(levels, self.cv2, self.cv3, STRIDES, strict=True):
            before, after = self.dfl(box(x)).chunk(2, 1)
            centre, size = _cell_centres(x) + (after - before) / 2, before + after
            scores = classify(x).flatten(2).sigmoid()
            found.append(cat([centre * stride, size * stride, scores], 1))
        return cat(found, 2)


def _cell_centres(x: Tensor) -> Tensor:
    rows, columns = x.shape[2:]
    cells = x.graph.arange(rows * columns)
    return stack([cells % columns, cells // columns]).to(x.dtype) + 0.5


class _Layers(nn.Module):
    """Numbered as published, where resizing and joining take numbers too."""

    def __init__(self, shape: Architecture) -> None:
        fused, depth, (a, b, c, d, e) = shape.fused, shape.depth, shape.widths

        def halving(inputs: int, outputs: int) -> _Conv:
            return _Conv(fused, inputs, outputs, 3, stride=2)

        def merging(inputs: int, outputs: int) -> _Block:
            return _Block(fused, inputs, outputs, depth, residual=False)

        self.backbone = nn.Sequential(
            halving(3, a),
            *(halving(a, b), _Block(fused, b, b, depth, residual=True)),
            *(halving(b, c), _Block(fused, c, c, 2 * depth, residual=True)),
            *(halving(c, d), _Block(fused, d, d, 2 * depth, residual=True)),
            *(halving(d, e), _Block(fused, e, e, depth, residual=True)),
            _Pyramid(fused, e),
        )
        self.neck: dict[int, _Conv | _Block] = {
            12: merging(e + d, d),
            15: merging(d + c, c),
            16: halving(c, c),
            18: merging(c + d, d),
            19: halving(d, d),
            21: merging(d + e, e),
        }
        self.head = _Head(shape)

    def forward(self, x: Tensor) -> Tensor:
        maps, neck, double = [], self.neck, nn.Upsample(scale_factor=2)
        for layer in self.backbone:
            maps.append(x := layer(x))
        between = neck[12](cat([double(x), maps[6]], 1))
        fine = neck[15](cat([double(between), maps[4]], 1))
        middle = neck[18](cat([neck[16](fine), between], 1))
        coarse = neck[21](cat([neck[19](middle), x], 1))
        return self.head([fine, middle, coarse])

    def _members(self) -> Mapping[str, object]:
        layers = {**dict(enumerate(self.backbone)), **self.neck, 22: self.head}
        return {str(number): layer for number, layer in layers.items()}


class Yolo(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        self.model = _Layers(shape)

    def forward(self, images: Tensor) -> Tensor:
        """From `(batch, 3, height, width)`, RGB in 0..1, to `(batch, 4 + classes, cells)`.

        Each cell has a box's centre, width and height in pixels, and then a score for each class.
        """
        if images.ndim != 4 or any(side % STRIDES[-1] != 0 for side in images.shape[2:]):
            raise ShapeError(
                f"YOLO takes (batch, 3, height, width) with sides that are multiples of "
                f"{STRIDES[-1]}, not {list(images.shape)}; resize or pad the pictures."
            )
        return self.model(images)


def is_yolo(path: Path) -> bool:
    tensors, metadata = read_tensors(path)
    return _BIN_VALUES in tensors and MANIFEST_KEY not in metadata


def yolo(weights: Mapping[str, Array]) -> Yolo:
    """Its size, its classes and whether it has batch norms are found from the weights.

    Checkpoints come in float16. They are widened, so that the norms can fold into them.
    """
    if any(name.startswith("model.22.cv4.") for name in weights):
        raise UnsupportedError(
            "These weights are for masks, poses or turned boxes, and only detection is built in; "
            "export the model to ONNX and load that."
        )
    try:
        model = Yolo(Architecture.of(weights))
        floats = (name for name in weights if not name.endswith("num_batches_tracked"))
        model.load_state_dict({x: stored_as(x, weights[x], DType.FLOAT32) for x in floats})
    except GraphError as error:
        raise FormatError(
            f"This is not a YOLO v8 detector. {error} Export other versions to ONNX."
        ) from None
    return model


def read_yolo(path: str | Path, height: int = 640, width: int = 640) -> Graph:
    """From safetensors, with the names that the exported ONNX file has, and for any batch."""
    graph, (weights, _) = Graph(), read_tensors(path)
    images = graph.input("images", (dims.dim("batch", 1), 3, height, width))
    yolo(weights)(images).retrieve("output0")
    return graph
