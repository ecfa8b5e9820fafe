"""Graphs written the naive way, for the compiler to find the fast way."""

import math

import numpy as np

import luminal as lm

LOWEST = float(np.finfo(np.float32).min)

MASKS = {
    "plain": lambda s, i, j, window: s,
    "causal": lambda s, i, j, window: lm.where(j <= i, s, -math.inf),
    "window": lambda s, i, j, window: lm.where((j <= i) & (j > i - window), s, -math.inf),
    "capped": lambda s, i, j, window: (s / 3).tanh() * 3,
    "capped causal": lambda s, i, j, window: ((s / 3).tanh() * 3).masked_fill(j > i, -math.inf),
    "alibi": lambda s, i, j, window: lm.where(j <= i, s + (j - i) * 0.01, -math.inf),
    "filled": lambda s, i, j, window: s.masked_fill(j > i, -1e9),
    "added": lambda s, i, j, window: s + lm.where(j <= i, 0.0, LOWEST),
    "ones below": lambda s, i, j, window: s.masked_fill((j <= i).float() == 0, -math.inf),
    "one minus": lambda s, i, j, window: s + (1 - (j <= i).float()) * -1e9,
    # Its first row is masked whole, which the finite fill turns into an even mean of all values.
    "filled strictly": lambda s, i, j, window: s.masked_fill(j >= i, -1e9),
}


def attention(mask="plain", *, heads=2, width=20, length="length", window=45):
    graph = lm.Graph()
    q, k, v = (graph.input(name, (heads, length, width)) for name in "qkv")
    places = graph.arange(q.shape[1])
    scores = MASKS[mask](q @ k.mT / math.sqrt(width), places[:, None], places[None, :], window)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    (weights / weights.sum(-1, keepdim=True) @ v).retrieve("y")
    return graph.bundle().main


def attention_inputs(length, *, heads=2, width=20):
    rng = np.random.default_rng(length)
    return {name: rng.standard_normal((heads, length, width), np.float32) for name in "qkv"}


def weight(graph, *shape, seed=0):
    data = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
    return graph.constant(data / np.float32(math.sqrt(math.prod(shape[1:]))))


def feed_forward(width=96, hidden=200, layers=2, seed=0):
    graph = lm.Graph()
    x = graph.input("x", (lm.dim("rows", 1, 64), width))
    for layer in range(seed, seed + layers):
        inner = x @ weight(graph, hidden, width, seed=layer).mT + weight(graph, hidden, seed=layer)
        x = x + inner.tanh() @ weight(graph, width, hidden, seed=layer).mT
    x.retrieve("y")
    return graph


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
