"""What a gateway needs of a graph to serve it, in a file that is small and quick to read.

Checking a graph and proving that it batches takes longer than loading its model, and the file may
have gigabytes. So that is done once, at the upload, and requests meet only the outline.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from luminal.bundle import MAIN, Bundle
from luminal.ir import dims, primitives
from luminal.ir.batching import Batching, Cut
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import DType
from luminal.ir.node import Node
from luminal.ir.packing import Packing
from luminal.ir.paging import Paging
from luminal.ir.program import Program, State
from luminal.lmg.schema import Record
from luminal.lmg.sizes import encode_dim, parse_dim
from luminal.lmg.tasks import decode_task
from luminal.tensorfile import read_tensors, write_tensors
from luminal_scheduler.served import ServedGraph

FORMAT = 2
"""Raise it when the file or the batching proof changes. Outlines are then made again."""


class _Hollow(Program):
    """It takes the calls that its graph takes, and gives zeros in the same shapes."""

    @cached_property
    def guards(self) -> Mapping[Dim, str]:
        return self.requirements


def write(graph: ServedGraph, file: Path) -> None:
    bundle, program, batching = graph.bundle, graph.bundle.main, graph.batching
    packing = program.packing
    outline = {
        "task": asdict(bundle.task),
        "sizes": {each.name.name: each.name.bounds for each in program.bindings},
        "inputs": _ports(program.inputs),
        "outputs": _ports(program.outputs),
        "states": _ports({name: state.node for name, state in program.states.items()}),
        "guards": [(encode_dim(value), fault) for value, fault in program.guards.items()],
        "packing": packing and (packing.offsets.arg, encode_dim(packing.tokens), packing.longest),
        "paging": program.paging and asdict(program.paging),
        "batching": batching and _batching(batching),
        "not_batched_because": graph.not_batched_because,
        "operations": encode_dim(graph.operations),
    }
    assets = {name: np.frombuffer(content, np.uint8) for name, content in bundle.assets.items()}
    write_tensors(file, assets, {"outline": json.dumps(outline, default=int)})


def read(file: Path) -> ServedGraph:
    tensors, metadata = read_tensors(file)
    outline = json.loads(metadata["outline"])
    reader = _Reader(outline["sizes"])
    program = reader.program(outline)
    assets = {name: tensor.tobytes() for name, tensor in tensors.items()}
    return ServedGraph(
        Bundle({MAIN: program}, decode_task(Record(outline["task"])), assets=assets),
        outline["batching"] and reader.batching(program, **outline["batching"]),
        outline["not_batched_because"],
        reader.dim(outline["operations"]),
    )


def _ports(nodes: Mapping[str, Node]) -> dict[str, Any]:
    return {name: ([*map(encode_dim, node.shape)], node.dtype) for name, node in nodes.items()}


def _batching(batching: Batching) -> dict[str, Any]:
    def cuts(of: Mapping[str, Cut | None]) -> dict[str, Any]:
        return {name: c and (c.axis, c.unit.name, encode_dim(c.inner)) for name, c in of.items()}

    return {
        "rows": batching.rows.name,
        "tokens": batching.tokens and batching.tokens.name,
        "inputs": cuts(batching.inputs),
        "outputs": cuts(batching.outputs),
    }


class _Reader:
    def __init__(self, ranges: Mapping[str, list[int]]) -> None:
        self._sizes = {name: dims.dim(name, *bounds) for name, bounds in ranges.items()}

    def program(self, outline: Mapping[str, Any]) -> Program:
        inputs, states = (
            {name: primitives.input(name, *self._port(*port)) for name, port in ports.items()}
            for ports in (outline["inputs"], outline["states"])
        )
        packing = None
        if outline["packing"]:
            offsets, tokens, longest = outline["packing"]
            packing = Packing(inputs[offsets], self.dim(tokens), longest)
        return _Hollow(
            inputs,
            {name: self._zeros(*port) for name, port in outline["outputs"].items()},
            {name: State.blank(node, node) for name, node in states.items()},
            packing,
            {self.dim(value): fault for value, fault in outline["guards"]},
            outline["paging"] and Paging(**outline["paging"]),
        )

    def batching(
        self, program: Program, rows: str, tokens: str | None, inputs: Any, outputs: Any
    ) -> Batching:
        return Batching(
            program,
            self._name(rows),
            self._name(tokens) if tokens else None,
            {name: self._cut(*cut) for name, cut in inputs.items()},
            {name: cut and self._cut(*cut) for name, cut in outputs.items()},
        )

    def _cut(self, axis: int, unit: str, inner: object) -> Cut:
        return Cut(axis, self._name(unit), self.dim(inner))

    def _zeros(self, sizes: list[object], dtype: str) -> Node:
        shape, kind = self._port(sizes, dtype)
        return primitives.full(shape, 0, kind)

    def _port(self, sizes: list[object], dtype: str) -> tuple[dims.Shape, DType]:
        return tuple(map(self.dim, sizes)), DType.of(dtype)

    def _name(self, name: str) -> Name:
        (found,) = dims.names(self._sizes[name])
        return found

    def dim(self, data: object) -> Dim:
        return parse_dim(data, self._sizes)
