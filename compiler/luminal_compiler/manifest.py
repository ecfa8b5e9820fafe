"""A program's signature as the executor reads it, which knows nothing of graphs."""

from collections.abc import Mapping
from typing import Any

from luminal.ir import caches, dims, work
from luminal.ir.dims import Dim, Name
from luminal.ir.node import Node
from luminal.ir.program import Program
from luminal_executors.signature import Size

_COUNTABLE = 2**59  # Elements whose bytes, all added up, still fit in 63 bits.


def signature(program: Program) -> dict[str, Any]:
    inputs = list(program.inputs)
    return {
        "inputs": _ports(program.inputs),
        "outputs": _ports(program.outputs),
        "sizes": [
            {
                "name": binding.name.name,
                "input": inputs.index(binding.input),
                "axis": binding.axis,
                "scale": binding.scale,
                "offset": binding.offset,
                "low": binding.name.low,
                "high": binding.name.bounds[1],
            }
            for binding in program.bindings
        ],
        "guards": [{"value": size(x), "fault": fault} for x, fault in _guards(program).items()],
    }


def _guards(program: Program) -> Mapping[Dim, str]:
    """The graph's own see to each tensor alone, but native code also adds their sizes up."""
    room = _COUNTABLE - work.operations(program)
    if dims.bounds(room)[0] >= 0:
        return program.guards
    return {**program.guards, room: "its tensors together have too many elements"}


def paging(program: Program) -> dict[str, int] | None:
    if program.paging is None:
        return None
    found = {"page_tokens": program.paging.page_tokens, "pages": caches.capacity(program)}
    return found | ({"source_pages": pages} if (pages := program.paging.source_pages) else {})


def _ports(nodes: Mapping[str, Node]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "dtype": node.dtype.value,
            "shape": [*map(size, node.shape)],
            "shown": str(list(node.shape)),
        }
        for name, node in nodes.items()
    ]


def size(value: Dim) -> Size:
    if isinstance(value, int):
        return value

    def factor(x: Name | dims.Call) -> Size:
        return x.name if isinstance(x, Name) else [x.op, *map(size, x.operands)]

    return [
        "+",
        *(["*", coefficient, *map(factor, monomial)] for monomial, coefficient in value.terms),
    ]
