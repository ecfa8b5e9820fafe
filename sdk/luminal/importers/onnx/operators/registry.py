"""The table of lowerings.

A lowering takes the operator's inputs by position and its attributes by their ONNX names, so one
parameter serves for an attribute that a later opset made an input. It may also ask for `graph`,
and for `outputs`, the number that the node has, or pass `**options` on to another.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from onnx.defs import OpSchema

from luminal.errors import UnsupportedError
from luminal.graph import Graph
from luminal.importers.onnx.schemas import Value

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

Body: TypeAlias = Callable[..., list[Value]]
"""A subgraph. Each call lowers it anew, on the values given."""

_REASONS = {
    "The shape of its result depends on data.": "Compress NonMaxSuppression NonZero Unique",
    "It is random, and a graph gives the same result each time.": (
        "Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
    ),
}


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Value | tuple[Value, ...]]
    since: int

    @cached_property
    def parameters(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.function).parameters)

    def apply(
        self,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        graph: Graph,
        outputs: int,
    ) -> tuple[Value, ...]:
        unknown = attributes.keys() - self.parameters
        if unknown and "options" not in self.parameters:
            raise UnsupportedError(f"Its attribute {min(unknown)!r} is not supported.")
        offered = {"graph": graph, "outputs": outputs}
        asked = {name: value for name, value in offered.items() if name in self.parameters}
        result = self.function(*inputs, **attributes, **asked)
        return result if isinstance(result, tuple) else (result,)


_lowerings: dict[str, list[Lowering]] = {}


def lowers(*operators: str, since: int = 1) -> Callable[[F], F]:
    """Register a function for the opsets from `since` until that of the operator's next one."""

    def register(function: F) -> F:
        for operator in operators:
            _lowerings.setdefault(operator, []).append(Lowering(function, since))
        return function

    return register


def find_lowering(schema: OpSchema) -> Lowering | None:
    known = [] if schema.domain else _lowerings.get(schema.name, [])
    fitting = (lowering for lowering in known if lowering.since <= schema.since_version)
    return max(fitting, key=lambda lowering: lowering.since, default=None)


def why_not(domain: str, operator: str) -> str:
    if domain == "com.microsoft":
        return "It is ONNX Runtime's own; use the model as it was before that optimised it."
    found = (reason for reason, operators in _REASONS.items() if operator in operators.split())
    return next(found, "Luminal has no such operator.")


def choose(attribute: str, value: str, options: Mapping[str, T]) -> T:
    if value not in options:
        raise UnsupportedError(f"Its {attribute} is {value!r}, not one of {', '.join(options)}.")
    return options[value]
