"""A graph in figures."""

from collections import Counter
from collections.abc import Mapping

from pydantic import Field

from luminal.bundle import Bundle
from luminal.client.records import Record, Signature
from luminal.errors import InputError
from luminal.inspection import costs
from luminal.ir import dims, independence, samples, signature
from luminal.ir.batching import Batching
from luminal.ir.ops import Op
from luminal.ir.program import Program

_TYPICAL_SIZE = 128


class Facts(Record):
    name: str | None
    task: str
    signature: Signature
    states: list[str]
    operations: dict[str, int]
    parameters: int
    weight_bytes: int
    sizes: dict[str, int] = Field(description="Those at which the next two are counted.")
    flops: int
    activation_bytes: int = Field(description="Before fusion, which mostly lowers it.")
    batch_axis: str | None
    not_batched_because: str | None

    def rows(self) -> list[tuple[str, str]]:
        """For people: labels and values."""
        at = ", ".join(f"{name} = {size}" for name, size in self.sizes.items())
        at = at and f" at {at}"
        ranges = (
            f"{name} from {limits.min}" + f" to {limits.max}" * (limits.max < dims.LARGEST_DIM)
            for name, limits in self.signature.sizes.items()
        )
        batched = f"yes, along {self.batch_axis}"
        rows = [
            ("Task", self.task),
            *(("Input", str(spec)) for spec in self.signature.inputs),
            *(("Output", str(spec)) for spec in self.signature.outputs),
            *(("State", name) for name in self.states),
            ("Sizes", ", ".join(ranges)),
            ("Operations", f"{sum(self.operations.values()):,} primitives"),
            ("Parameters", f"{self.parameters:,} ({scaled(self.weight_bytes, 'B')})"),
            ("Arithmetic", scaled(self.flops, "FLOP") + at),
            ("Activations", f"{scaled(self.activation_bytes, 'B')} before fusion{at and ','}{at}"),
            ("Batched", batched if self.batch_axis else f"no: {self.not_batched_because}"),
        ]
        return [(label, value) for label, value in rows if value]


def inspect(bundle: Bundle, sizes: Mapping[str, int] | None = None) -> Facts:
    """Dynamic sizes that are not given are 1 for the batch and near 128 otherwise."""
    program = bundle.main
    proof = independence.prove(program)
    batch_axis = proof.rows.name if isinstance(proof, Batching) else None
    chosen = _choose_sizes(program, sizes or {}, batch_axis)
    weights = [node.arg.data for node in program.nodes if node.op is Op.CONSTANT]
    return Facts(
        name=bundle.name,
        task=bundle.task.kind,
        signature=Signature(**signature.describe(program)),
        states=list(program.states),
        operations=dict(Counter(node.op.value for node in program.nodes).most_common()),
        parameters=sum(data.size for data in weights),
        weight_bytes=sum(data.nbytes for data in weights),
        sizes=chosen,
        flops=sum(costs.flops(node, chosen) for node in costs.varying(program.roots)),
        activation_bytes=costs.peak_bytes(program.roots, chosen),
        batch_axis=batch_axis,
        not_batched_because=None if isinstance(proof, Batching) else proof.reason,
    )


def scaled(amount: int, unit: str) -> str:
    for power, prefix in ((12, "T"), (9, "G"), (6, "M"), (3, "k")):
        if amount >= 10**power:
            return f"{amount / 10**power:,.1f} {prefix}{unit}"
    return f"{amount} {unit}"


def _choose_sizes(
    program: Program, given: Mapping[str, int], batch_axis: str | None
) -> dict[str, int]:
    names = [binding.name.name for binding in program.bindings]
    for name in given.keys() - set(names):
        raise InputError(f"The graph has no dynamic size {name!r}; it has {names or 'none'}.")
    typical = {name: 1 if name in (batch_axis, "batch") else _TYPICAL_SIZE for name in names}
    for wanted in (typical | dict(given), given):  # A typical size gives way to a given one.
        if given.items() <= (chosen := samples.fit_sizes(program, wanted)).items():
            return chosen
    raise InputError(f"The graph cannot take {dict(given)}; the nearest it takes is {chosen}.")
