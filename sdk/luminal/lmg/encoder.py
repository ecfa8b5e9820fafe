"""From a bundle to a manifest and its tensors."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from luminal.bundle import Bundle
from luminal.ir.blocks import compact
from luminal.ir.dtypes import Array
from luminal.ir.node import Node, Weight
from luminal.ir.ops import REDUCTIONS, Op
from luminal.ir.program import Program, State
from luminal.lmg.schema import VERSION
from luminal.lmg.sizes import encode_dim


def encode(bundle: Bundle) -> tuple[dict[str, Any], dict[str, Array]]:
    tensors = _Tensors()
    graphs = {name: _graph(program, tensors) for name, program in sorted(bundle.graphs.items())}
    manifest = {
        "version": VERSION,
        **({} if bundle.name is None else {"name": bundle.name}),
        "task": asdict(bundle.task),
        "graphs": graphs,
        "assets": {
            name: tensors.add("asset", np.frombuffer(content, np.uint8))
            for name, content in sorted(bundle.assets.items())
        },
    }
    return manifest, tensors.arrays


class _Tensors:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._weights: dict[Weight, str] = {}

    def add(self, role: str, array: Array) -> str:
        key = f"{role}.{len(self.arrays)}"
        self.arrays[key] = np.asarray(array)
        return key

    def weight(self, weight: Weight) -> str:
        """Stored once, however many graphs use it."""
        if weight not in self._weights:
            self._weights[weight] = self.add("weight", weight.data)
        return self._weights[weight]


def _graph(program: Program, tensors: _Tensors) -> dict[str, Any]:
    numbers = {node: number for number, node in enumerate(program.nodes)}
    names = [binding.name for binding in program.bindings]
    graph = {
        "sizes": {name.name: list(name.bounds) for name in names},
        "nodes": [
            {
                "op": node.op,
                **({"sources": [numbers[x] for x in node.sources]} if node.sources else {}),
                **_fields(node, numbers, tensors),
            }
            for node in program.nodes
        ],
        "inputs": {name: numbers[node] for name, node in program.inputs.items()},
        "outputs": {name: numbers[node] for name, node in program.outputs.items()},
        "states": {
            name: {
                "node": numbers[state.node],
                **_initial(state, tensors),
                "update": numbers[state.update],
            }
            for name, state in program.states.items()
        },
    }
    if program.requirements:
        graph["requirements"] = [
            {"value": encode_dim(value), "fault": fault}
            for value, fault in program.requirements.items()
        ]
    if (packing := program.packing) is not None:
        graph["packing"] = {
            "offsets": numbers[packing.offsets],
            "tokens": encode_dim(packing.tokens),
            "longest": int(packing.longest),
        }
    if program.paging is not None:
        graph["paging"] = {name: size for name, size in asdict(program.paging).items() if size}
    return graph


def _initial(state: State, tensors: _Tensors) -> dict[str, str]:
    if state.is_blank:
        return {}
    return {"initial": tensors.add("state", compact(np.asarray(state.initial)))}


def _fields(node: Node, numbers: dict[Node, int], tensors: _Tensors) -> dict[str, Any]:
    """The arguments, other than sources, of the constructor that made `node`."""
    shape = [encode_dim(size) for size in node.shape]
    match node.op, node.arg:
        case Op.INPUT, name:
            return {"name": name, "shape": shape, "dtype": node.dtype}
        case Op.PARAMETER, _:
            # Its place in the list tells it apart, and does not vary from one export to the next.
            return {"shape": shape, "dtype": node.dtype}
        case Op.CONSTANT, weight:
            label = {} if weight.name is None else {"name": weight.name}
            return {"tensor": tensors.weight(weight), **label}
        case Op.FULL, value:
            finite = value if math.isfinite(value) else repr(value)
            return {"shape": shape, "value": finite, "dtype": node.dtype}
        case Op.IOTA, (start, step):
            return {"count": shape[0], "dtype": node.dtype} | _dims(start=start, step=step)
        case Op.RESHAPE | Op.EXPAND, _:
            return {"shape": shape}
        case Op.PERMUTE, order:
            return {"order": _integers(order)}
        case Op.SLICE, (axis, start, step):
            return _dims(axis=axis, start=start, count=node.shape[axis], step=step)
        case Op.PAD, (axis, before, after):
            return _dims(axis=axis, before=before, after=after)
        case Op.WINDOW, (axis, step, dilation):
            return _dims(axis=axis, size=node.shape[-1], step=step, dilation=dilation)
        case Op.CAST, _:
            return {"dtype": node.dtype}
        case op, axes if op in REDUCTIONS:
            return {"axes": _integers(axes)}
        case Op.SCATTER, combine if combine is not None:
            return {"combine": combine}
        case Op.SORT, descending:
            return {"descending": bool(descending)}
        case Op.SCAN, loop:
            return _dims(count=loop.count, carried=loop.carried) | {
                "parameters": [numbers[x] for x in loop.parameters],
                "results": [numbers[x] for x in loop.results],
            }
        case Op.RESULT, index:
            return {"index": int(index)}
    return {}


def _dims(**values: Any) -> dict[str, Any]:
    return {key: encode_dim(value) for key, value in values.items()}


def _integers(values: Iterable[int]) -> list[int]:
    return [int(value) for value in values]
