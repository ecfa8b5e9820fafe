"""Requests for a graph that doubles `x`, of shape (rows, width), with at most 8 rows."""

import numpy as np

import luminal as lm
from luminal.ir.independence import prove
from luminal_scheduler.queueing import Entry, Runnable

_graph = lm.Graph()
(_graph.input("x", (lm.dim("rows", 1, 8), "width")) * 2).retrieve("y")
BATCHING = prove(_graph.program())


def entry(org=1, rows=1, width=1, *, artifact="a", work=100, queued_ns=0, value=0.0):
    inputs = {"x": np.full((rows, width), value, np.float32)}
    runnable = Runnable(org, artifact, BATCHING, work)
    return Entry(runnable, inputs, {"rows": rows, "width": width}, queued_ns)
