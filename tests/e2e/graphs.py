"""Small graphs whose results NumPy can give."""

import numpy as np

import luminal as lm

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)
WEIGHTS = np.array([[1, -2, 3], [0, 4, 1], [2, 2, -1], [-3, 1, 0]], np.float32)


def lookup():
    """rows = TABLE[ids]"""
    graph = lm.Graph()
    graph.constant(TABLE)[graph.input("ids", ("batch",), "int64")].retrieve("rows")
    return graph


def affine(bias=1.0, batch="batch"):
    """y = x @ WEIGHTS + bias, and total = y.sum(1)"""
    graph = lm.Graph()
    y = graph.input("x", (batch, 4)) @ graph.constant(WEIGHTS) + bias
    y.retrieve("y")
    y.sum(1).retrieve("total")
    return graph


def wide():
    """y = x, by way of a product that is large enough to be worth a search."""
    graph = lm.Graph()
    identity = graph.constant(np.eye(256, dtype=np.float32))
    (graph.input("x", ("batch", 256)) @ identity).retrieve("y")
    return graph
