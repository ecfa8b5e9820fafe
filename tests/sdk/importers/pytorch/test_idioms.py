"""Modules in the styles that people write by hand."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import luminal as lm
from tests.sdk.importers.pytorch.comparing import assert_batches, assert_matches


class CausalBlock(nn.Module):
    axes = (("batch", "length"),)

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(9, 8), nn.Parameter(torch.randn(1, 16, 8))
        self.qkv, self.register = nn.Linear(8, 24), torch.randn(8)
        self.register_buffer("allowed", torch.ones(16, 16).tril()[None, None])

    def forward(self, ids):
        batch, length = ids.shape
        x = self.words(ids) + self.places[:, :length] + self.register
        q, k, v = (y.view(batch, length, 2, 4).transpose(1, 2) for y in self.qkv(x).split(8, 2))
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
        scores = scores.masked_fill(self.allowed[:, :, :length, :length] == 0, -math.inf)
        return (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(batch, length, 8)[:, [-1]]

    def example(self, batch, size):
        return {"ids": torch.randint(9, (batch, size))}


class Reader(nn.Module):
    axes = (("batch", "length"), ("batch",))

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, batch_first=True, bidirectional=True)

    def forward(self, x, lengths):
        start = torch.zeros(2, x.size(0), 4)
        states, (hidden, _) = self.lstm(x, (start, start))
        kept = torch.arange(x.size(1))[None] < lengths[:, None]
        last = states[torch.arange(x.size(0)), lengths - 1]
        mean = (states * kept[..., None]).sum(1) / lengths[:, None]
        return torch.cat([last, mean, hidden[-2], hidden[-1], states[:, -1]], 1)

    def example(self, batch, size):
        return {"x": torch.randn(batch, size, 3), "lengths": torch.randint(1, size, (batch,))}


class UNet(nn.Module):
    axes = ({0: "batch", 2: "height", 3: "width"},)

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4)
        )
        self.up = nn.Sequential(nn.Conv2d(6, 2, 3, padding=1), nn.InstanceNorm2d(2))

    def forward(self, image):
        coarse = self.down(image)
        coarse = coarse * F.adaptive_avg_pool2d(coarse, 1).sigmoid()
        return self.up(
            torch.cat([image, F.interpolate(coarse, image.shape[2:], mode="bilinear")], 1)
        )

    def example(self, batch, size):
        return {"image": torch.randn(batch, 2, size, size + 3)}


class Recommender(nn.Module):
    axes = (("batch",), ("batch",))

    def __init__(self):
        super().__init__()
        self.history, self.dense = nn.EmbeddingBag(9, 4), nn.Linear(3, 4)

    def forward(self, ids, features):
        vectors = torch.stack([self.history(ids), *self.dense(features).unbind(1)], 1)
        rows, columns = torch.triu_indices(3, 3, 1)
        return torch.bmm(vectors, vectors.mT)[:, rows, columns].topk(2)

    def example(self, batch, _):
        return {"ids": torch.randint(9, (batch, 5)), "features": torch.randn(batch, 2, 3)}


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize("kind", [CausalBlock, Reader, UNet, Recommender])
def test_a_module_matches_at_other_sizes_and_batches(kind, compiled):
    torch.manual_seed(0)
    module = kind().eval()
    graph = lm.from_torch(module, module.example(3, 8), kind.axes)
    assert_matches(graph, module, module.example(1, 16), module.example(4, 7), compiled=compiled)
    assert_batches(graph)
