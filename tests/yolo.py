"""YOLO v8 in PyTorch with random weights, written from its published layout, and its ONNX file."""

import math
import warnings
from copy import deepcopy

import torch
from safetensors.torch import save_file
from torch import nn

# The share of the full depth and of the full width, and the most channels.
SCALES = {
    "n": (1 / 3, 0.25, 1024),
    "s": (1 / 3, 0.5, 1024),
    "m": (2 / 3, 0.75, 768),
    "l": (1, 1, 512),
    "x": (1, 1.25, 512),
}


class Unit(nn.Module):
    def __init__(self, inputs, outputs, side=1, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3, momentum=None)

    def forward(self, x):
        return nn.functional.silu(self.bn(self.conv(x)))


class Pair(nn.Module):
    def __init__(self, width, skip):
        super().__init__()
        self.cv1, self.cv2, self.skip = Unit(width, width, 3), Unit(width, width, 3), skip

    def forward(self, x):
        return x + self.cv2(self.cv1(x)) if self.skip else self.cv2(self.cv1(x))


class Stage(nn.Module):
    def __init__(self, inputs, outputs, pairs, skip=False):
        super().__init__()
        self.share = outputs // 2
        self.cv1, self.cv2 = Unit(inputs, outputs), Unit((2 + pairs) * self.share, outputs)
        self.m = nn.ModuleList(Pair(self.share, skip) for _ in range(pairs))

    def forward(self, x):
        parts = self.cv1(x).split(self.share, 1)
        for pair in self.m:
            parts = (*parts, pair(parts[-1]))
        return self.cv2(torch.cat(parts, 1))


class Pools(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.cv1, self.cv2 = Unit(width, width // 2), Unit(2 * width, width)

    def forward(self, x):
        parts = [self.cv1(x)]
        while len(parts) < 4:
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.cv2(torch.cat(parts, 1))


class Head(nn.Module):
    """Decodes as the exported files do: all levels are joined first."""

    def __init__(self, widths, classes):
        super().__init__()

        def towers(hidden, outputs):
            return nn.ModuleList(
                nn.Sequential(
                    Unit(n, hidden, 3), Unit(hidden, hidden, 3), nn.Conv2d(hidden, outputs, 1)
                )
                for n in widths
            )

        self.cv2 = towers(max(widths[0] // 4, 64), 64)
        self.cv3 = towers(max(widths[0], min(classes, 100)), classes)
        self.dfl = nn.ModuleDict({"conv": nn.Conv2d(16, 1, 1, bias=False)})
        self.dfl.conv.weight.data = torch.arange(16.0).reshape(1, 16, 1, 1)

    def forward(self, levels):
        towers = zip(levels, self.cv2, self.cv3, strict=True)
        joined = torch.cat([torch.cat([a(x), b(x)], 1).flatten(2) for x, a, b in towers], 2)
        bins, logits = joined.split([64, int(joined.shape[1]) - 64], 1)
        chances = bins.reshape(-1, 4, 16, int(bins.shape[2])).transpose(1, 2).softmax(1)
        near, far = self.dfl.conv(chances).flatten(1, 2).split(2, 1)
        cells = [
            (column + 0.5, row + 0.5, 8 << number)
            for number, x in enumerate(levels)
            for row in range(int(x.shape[2]))
            for column in range(int(x.shape[3]))
        ]
        anchors, strides = (
            torch.tensor(x) for x in ([c[:2] for c in cells], [c[2] for c in cells])
        )
        low, high = anchors.T - near, anchors.T + far
        boxes = torch.cat([(low + high) / 2, high - low], 1) * strides.float()
        return torch.cat([boxes, logits.sigmoid()], 1)


class Twin(nn.Module):
    def __init__(self, scale=SCALES["n"], classes=80):
        super().__init__()
        depth, width, most = scale
        a, b, c, d, e = (math.ceil(min(64 << n, most) * width / 8) * 8 for n in range(5))
        n, up, join = round(3 * depth), nn.Upsample(scale_factor=2), nn.Identity()
        layers = [Unit(3, a, 3, 2)]
        for inputs, outputs, pairs in ((a, b, n), (b, c, 2 * n), (c, d, 2 * n), (d, e, n)):
            layers += [Unit(inputs, outputs, 3, 2), Stage(outputs, outputs, pairs, skip=True)]
        layers += [Pools(e), up, join, Stage(e + d, d, n), up, join, Stage(d + c, c, n)]
        layers += [Unit(c, c, 3, 2), join, Stage(c + d, d, n)]
        layers += [Unit(d, d, 3, 2), join, Stage(d + e, e, n), Head((c, d, e), classes)]
        self.model = nn.ModuleList(layers)

    def forward(self, x):
        joined_with, results = {11: 6, 14: 4, 17: 12, 20: 9}, []
        for number, layer in enumerate(self.model[:-1]):
            x = torch.cat([x, results[joined_with[number]]], 1) if number in joined_with else x
            results.append(x := layer(x))
        return self.model[-1]([results[n] for n in (15, 18, 21)])


@torch.no_grad()
def random_twin(scale=SCALES["n"], classes=80):
    """Its norms are fitted to noise, or the picture would fade out long before the head."""
    torch.manual_seed(0)
    twin = Twin(scale, classes)
    for norm in (x for x in twin.modules() if isinstance(x, nn.BatchNorm2d)):
        norm.weight.uniform_(0.4, 0.8)
        norm.bias.normal_(0.2, 0.3)
    twin.train()(torch.rand(2, 3, 128, 128))
    return twin.eval()


def fused(twin):
    twin = deepcopy(twin)
    for unit in [x for x in twin.modules() if isinstance(x, Unit)]:
        unit.conv, unit.bn = nn.utils.fuse_conv_bn_eval(unit.conv, unit.bn), nn.Identity()
    return twin


def save(twin, path):
    save_file(twin.state_dict(), path)
    return path


def export(twin, path, height=640, width=640):
    """By tracing, for one picture, with its norms folded: as such files are published."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            fused(twin),
            (torch.zeros(1, 3, height, width),),
            path,
            input_names=["images"],
            output_names=["output0"],
            opset_version=17,
            dynamo=False,
        )
    return path
