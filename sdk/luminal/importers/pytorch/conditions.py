"""A trace follows one path through the code, so it holds only for the sizes that take that path."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

import torch
from torch import fx
from torch.export import ExportedProgram

from luminal.importers.pytorch.naming import input_paths, name_of
from luminal.importers.pytorch.sizes import read_condition, source_of
from luminal.importers.pytorch.walk import Walk
from luminal.ir import dims
from luminal.ir.dims import Dim

_INPUT_SIZE = re.compile(r"L(?P<keys>\[.*?)\.size\(\)\[(?P<axis>\d+)\]")
# PyTorch asks of every size whether it is 1, to know if it broadcasts or if its stride matters.
_NOT_ONE = re.compile(r"((?! and | or |%).)* != 1")


def require_conditions(exported: ExportedProgram, walk: Walk) -> None:
    inputs = {_words(name_of(path)): node for node, path in input_paths(exported).items()}
    as_traced, about_layout = _from_two(walk.sizes), set(_partial_slices(exported))
    for condition in dict.fromkeys([*exported._guards_code, *_asserted(exported, walk.sizes)]):
        source = _INPUT_SIZE.sub(partial(_in_symbols, inputs), condition)
        if _NOT_ONE.fullmatch(source) or source in about_layout:
            continue
        spelled = re.sub(r"\w+", lambda word: str(walk.sizes.get(word[0], word[0])), source)
        with walk.obstacles.noting("a condition on the sizes", spelled):
            if not dims.at_most(0, read_condition(source, as_traced)):
                fault = f"the model was traced for sizes where {spelled:.500}"
                walk.graph.require(read_condition(source, walk.sizes), fault)


def _partial_slices(exported: ExportedProgram) -> Iterator[str]:
    """PyTorch asks if `table[:n]` is the whole table, but only to know if it is contiguous."""
    for node in exported.graph.find_nodes(op="call_function", target=torch.ops.aten.slice.Tensor):
        whole, part = node.all_input_nodes[0].meta["val"].shape, node.meta["val"].shape
        for a, b in zip(map(source_of, whole), map(source_of, part), strict=True):
            yield from (f"{a} != {b}", f"{b} != {a}")


def _asserted(exported: ExportedProgram, sizes: Mapping[str, Dim]) -> list[str]:
    """The assertions on sizes. Those on data are dropped, as a graph cannot raise."""
    target = torch.ops.aten._assert_scalar.default
    tests = [node.args[0] for node in exported.graph.find_nodes(op="call_function", target=target)]
    return [
        source_of(test)
        for test in (node.meta["val"] for node in tests if isinstance(node, fx.Node))
        if isinstance(test, torch.SymBool)
        and all(str(symbol) in sizes for symbol in test.node.expr.free_symbols)
    ]


def _words(name: str) -> str:
    return "_".join(re.findall(r"\w+", name))


def _in_symbols(inputs: Mapping[str, fx.Node], mention: re.Match[str]) -> str:
    """An input from `**kwargs` is mentioned under that name, unlike in the signature."""
    for keys in (mention["keys"], mention["keys"].partition("]")[2]):
        if (node := inputs.get(_words(keys))) is not None:
            source = source_of(node.meta["val"].shape[int(mention["axis"])])
            return source if source.isidentifier() else f"({source})"
    return mention[0]


def _from_two(sizes: Mapping[str, Dim]) -> dict[str, Dim]:
    """The sizes as PyTorch saw them, none below 2. What that settles is no real condition."""
    raised: dict[dims.Name, Dim] = {
        name: dims.dim(name.name, 2, name.bounds[1])
        for name in dims.names(*sizes.values())
        if name.low < 2 <= name.bounds[1]
    }
    return {symbol: dims.substitute(size, raised) for symbol, size in sizes.items()}
