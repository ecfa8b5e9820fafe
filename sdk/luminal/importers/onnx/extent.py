"""How far a model may grow as it is imported. A tiny file can ask for endless work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from onnx import FunctionProto, NodeProto

from luminal.errors import UnsupportedError
from luminal.importers.onnx.schemas import domain_of, subgraphs

MAX_DEPTH = 48
"""Of functions and subgraphs within one another."""
MAX_OPERATORS = 250_000
"""With each call of a function, and each step of a loop that is written out."""
MAX_COPIES = 65_536
"""Of the body of a loop, with all the loops around it that are written out."""
MAX_SEQUENCE = 16_384

Functions = Mapping[tuple[str, str, str], FunctionProto]

_copies = ContextVar("copies", default=1)


def inlined(nodes: Sequence[NodeProto], functions: Functions) -> int:
    """The number of operators if each call is replaced by its function."""
    sizes: dict[tuple[str, str, str], int] = {}

    def count(body: Sequence[NodeProto], depth: int) -> int:
        total = len(body)
        for node in body if depth <= MAX_DEPTH else ():  # Deeper ones are refused as they are met.
            total += sum(count(inner.node, depth + 1) for _, inner in subgraphs(node))
            if (key := (domain_of(node.domain), node.op_type, node.overload)) in functions:
                if key not in sizes:
                    sizes[key] = 0
                    sizes[key] = count(functions[key].node, depth + 1)
                total += sizes[key]
        return total

    return count(nodes, 0)


@contextmanager
def repeated(times: int) -> Iterator[None]:
    if (copies := _copies.get() * times) > MAX_COPIES:
        raise UnsupportedError(
            f"With the loops around it, it would be written out over {MAX_COPIES:,} times; "
            "merge them."
        )
    token = _copies.set(copies)
    try:
        yield
    finally:
        _copies.reset(token)
