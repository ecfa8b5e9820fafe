"""A graph in figures."""

from collections import Counter
from collections.abc import Mapping

from pydantic import Field

from luminal.bundle import SAMPLE_RATE, TEMPLATE, Bundle, ChatTask, TranscriptionTask
from luminal.client.records import Record, Signature
from luminal.errors import InputError
from luminal.inspection import costs
from luminal.ir import caches, dims, independence, paging, samples, signature
from luminal.ir.batching import Batching
from luminal.ir.dtypes import DType
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal.ir.program import Program

_TYPICAL_SIZE = 128


class ChatFacts(Record):
    vocabulary: int
    context: int
    cache_bytes_per_token: int = Field(description="Half of this with fast precision.")
    end_tokens: list[int]
    has_template: bool

    def rows(self) -> list[tuple[str, str]]:
        each, whole = self.cache_bytes_per_token, self.cache_bytes_per_token * self.context
        ends = ", ".join(map(str, self.end_tokens)) or "none"
        return [
            ("Vocabulary", f"{self.vocabulary:,} tokens; replies end at {ends}"),
            ("Template", "yes" if self.has_template else "no, so it can only complete text"),
            ("Context", f"{self.context:,} tokens"),
            ("Cache", f"{scaled(each, 'B')} a token, {scaled(whole, 'B')} for a full context"),
        ]


class SpeechFacts(Record):
    window_seconds: float
    context: int
    languages: list[str]
    encoder_flops: int = Field(description="For each window. The other figures are for a step.")

    def rows(self) -> list[tuple[str, str]]:
        work = scaled(self.encoder_flops, "FLOP")
        return [
            ("Window", f"{self.window_seconds:g} s of sound, for {work} in the encoder"),
            ("Context", f"{self.context:,} tokens"),
            ("Languages", ", ".join(self.languages)),
        ]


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
    chat: ChatFacts | None = None
    speech: SpeechFacts | None = None

    def rows(self) -> list[tuple[str, str]]:
        """For people: labels and values."""
        at = ", ".join(f"{name} = {size}" for name, size in self.sizes.items())
        at = at and f" at {at}"
        ranges = (
            f"{name} from {limits.min}" + f" to {limits.max}" * (limits.max < dims.LARGEST_DIM)
            for name, limits in self.signature.sizes.items()
        )
        batched = f"yes, along {self.batch_axis}"
        states = [("State", name) for name in self.states]
        generating = self.chat or self.speech
        rows = [
            ("Task", self.task),
            *(("Input", str(spec)) for spec in self.signature.inputs),
            *(("Output", str(spec)) for spec in self.signature.outputs),
            *(() if generating else states),
            ("Sizes", ", ".join(ranges)),
            *(generating.rows() if generating else ()),
            ("Operations", f"{sum(self.operations.values()):,} primitives"),
            ("Parameters", f"{self.parameters:,} ({scaled(self.weight_bytes, 'B')})"),
            ("Arithmetic", scaled(self.flops, "FLOP") + at),
            ("Activations", f"{scaled(self.activation_bytes, 'B')} before fusion{at and ','}{at}"),
            ("Batched", batched if self.batch_axis else f"no: {self.not_batched_because}"),
        ]
        return [(label, value) for label, value in rows if value]


def inspect(bundle: Bundle, sizes: Mapping[str, int] | None = None) -> Facts:
    """Dynamic sizes that are not given are 1 for the batch and near 128 otherwise.

    A paged step decodes the 128th token of one sequence.
    """
    program = bundle.main
    batch_axis, obstacle = _batching(program)
    chosen = _choose_sizes(program, sizes or {}, batch_axis)
    nodes = (*program.nodes, *(bundle.encoder.nodes if bundle.encoder else ()))
    constants = [node for node in nodes if node.op is Op.CONSTANT]
    return Facts(
        name=bundle.name,
        task=bundle.task.kind,
        signature=Signature(**signature.describe(program)),
        states=list(program.states),
        operations=dict(Counter(node.op.value for node in nodes).most_common()),
        parameters=_parameters(constants),
        weight_bytes=sum(node.arg.data.nbytes for node in constants),
        sizes=chosen,
        flops=sum(costs.flops(node, chosen) for node in costs.varying(program.roots)),
        activation_bytes=costs.peak_bytes(program.roots, chosen, _caches(program)),
        batch_axis=batch_axis,
        not_batched_because=obstacle,
        chat=_chat(bundle),
        speech=_speech(bundle),
    )


def scaled(amount: int, unit: str) -> str:
    for power, prefix in ((12, "T"), (9, "G"), (6, "M"), (3, "k")):
        if amount >= 10**power:
            return f"{amount / 10**power:,.1f} {prefix}{unit}"
    return f"{amount} {unit}"


def _batching(program: Program) -> tuple[str | None, str | None]:
    """The axis along which requests share a call, or else why they cannot."""
    if program.paging is not None:
        return str(paging.TOKENS), None
    proof = independence.prove(program)
    return (proof.rows.name, None) if isinstance(proof, Batching) else (None, proof.reason)


def _parameters(constants: list[Node]) -> int:
    """A quantised matrix counts as the floats that it stands for. See `nn.Quantized`."""
    names = {node.arg.name for node in constants}
    quantized = {name for name in names if f"{name}.scales" in names}
    beside = {f"{name}.{part}" for name in quantized for part in ("scales", "offsets", "high")}
    return sum(
        node.arg.data.size * (2 if node.arg.name in quantized and node.dtype is DType.UINT8 else 1)
        for node in constants
        if node.arg.name not in beside
    )


def _caches(program: Program) -> set[Node]:
    states = program.states.values() if program.paging else ()
    return {node for state in states for node in (state.node, state.update)}


def _chat(bundle: Bundle) -> ChatFacts | None:
    task, program = bundle.task, bundle.main
    if not isinstance(task, ChatTask) or program.paging is None:
        return None
    return ChatFacts(
        vocabulary=task.vocabulary,
        context=task.context,
        cache_bytes_per_token=caches.page_bytes(program) // program.paging.page_tokens,
        end_tokens=list(task.end_tokens),
        has_template=TEMPLATE in bundle.assets,
    )


def _speech(bundle: Bundle) -> SpeechFacts | None:
    task, encoder = bundle.task, bundle.encoder
    if not isinstance(task, TranscriptionTask) or encoder is None:
        return None
    return SpeechFacts(
        window_seconds=task.window_samples / SAMPLE_RATE,
        context=task.context,
        languages=sorted(task.languages) or ["en"],
        encoder_flops=sum(costs.flops(node, {}) for node in costs.varying(encoder.roots)),
    )


def _choose_sizes(
    program: Program, given: Mapping[str, int], batch_axis: str | None
) -> dict[str, int]:
    names = [binding.name.name for binding in program.bindings]
    for name in given.keys() - set(names):
        raise InputError(f"The graph has no dynamic size {name!r}; it has {names or 'none'}.")
    typical = {name: 1 if name in (batch_axis, "batch") else _TYPICAL_SIZE for name in names}
    if program.paging is not None:
        typical = program.paging.sizes(1, 1, _TYPICAL_SIZE)
    for wanted in (typical | dict(given), given):  # A typical size gives way to a given one.
        if given.items() <= (chosen := samples.fit_sizes(program, wanted)).items():
            return chosen
    raise InputError(f"The graph cannot take {dict(given)}; the nearest it takes is {chosen}.")
