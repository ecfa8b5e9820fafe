"""The proof that requests may share a batch: each row's outputs depend on that row alone.

That excludes other rows' inputs, the size of the batch and the row's position in it. The proof
follows the batch axis from the inputs to the outputs, by the rules in `rowwise`. It errs only on
the side of refusing, with one exception. Where a packing's mask has made an element 0 or -inf,
`0 * x` and `0 / x` count as 0, and `-inf + x` as -inf. So in code that computes the masked
elements and does not skip them, an infinity or a NaN in one sequence can turn another into NaN.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from luminal.errors import ShapeError
from luminal.ir import dims, layouts, rowwise
from luminal.ir.batching import Batching, Cut
from luminal.ir.dims import Name
from luminal.ir.intervals import Interval
from luminal.ir.layouts import BatchAxis, MixedError
from luminal.ir.node import Loop, Node, postorder
from luminal.ir.ops import Op
from luminal.ir.packing import Packing
from luminal.ir.program import Program
from luminal.ir.rowwise import Rowwise

_CANDIDATES = 4  # Sizes to try as the batch's.
_SCAN_ROUNDS = 5


@dataclass(frozen=True)
class Refusal:
    reason: str


Finding: TypeAlias = Rowwise | Refusal


class _RefusedError(Exception):
    """Ends one attempt at the proof, with the reason."""


def prove(program: Program) -> Batching | Refusal:
    """How to batch requests to `program`, or why they must run one at a time."""
    if program.states:
        return Refusal("The graph keeps state from one call to the next.")
    found = []
    for rows, tokens in _units(program):
        try:
            return _attempt(program, rows, tokens)
        except _RefusedError as refusal:
            found.append(Refusal(f"Batching along {rows.name!r} is not safe: {refusal}."))
    return found[0] if found else Refusal("No input has a dynamic size to batch along.")


def _units(program: Program) -> list[tuple[Name, Name | None]]:
    """The sizes that might count a batch's rows, each with the one that counts its tokens."""
    names = [binding.name for binding in program.bindings]
    if (packing := program.packing) is None:
        return [(name, None) for name in names[:_CANDIDATES]]
    rows, tokens = dims.as_name(packing.rows), dims.as_name(packing.tokens)
    assert rows is not None
    return [] if rows == tokens else [(rows, tokens)]


def _attempt(program: Program, rows: Name, tokens: Name | None) -> Batching:
    units = frozenset(name for name in (rows, tokens) if name is not None)
    known: dict[Node, Finding] = {}
    if program.packing is not None and tokens is not None:
        known |= _atoms(program.packing, rows, tokens)
    inputs = {}
    for name, node in program.inputs.items():
        if node not in known:
            inputs[name] = cut = _input_cut(name, node, units)
            known[node] = Rowwise({cut.axis: BatchAxis(cut.unit, 1, 1)})
    findings = _follow(list(program.outputs.values()), known, units)
    outputs = {
        name: _output_cut(name, finding)
        for name, finding in zip(program.outputs, findings, strict=True)
    }
    return Batching(program, rows, tokens, inputs, outputs)


def _atoms(packing: Packing, rows: Name, tokens: Name) -> dict[Node, Finding]:
    """What the contract of the offsets says about the nodes of a packing."""
    row, token = BatchAxis(rows, 1, 1), BatchAxis(tokens, 1, 1)
    return {
        packing.offsets: Refusal("the graph reads the offsets, and not through its packing"),
        packing.starts: Rowwise({0: row}, packing.tokens, Interval(0, packing.tokens - 1)),
        packing.ends: Rowwise({0: row}, packing.tokens, Interval(1, packing.tokens)),
        packing.row_of_token: Rowwise({0: token}, packing.rows, Interval(0, packing.rows - 1)),
        packing.lengths: Rowwise({0: row}, interval=Interval(1, packing.longest)),
        packing.positions: Rowwise({0: token}, interval=Interval(0, packing.longest - 1)),
        packing.same_sequence: Rowwise({0: token, 1: token}, masked=False),
        packing.members: Rowwise({0: row, 1: token}, masked=False),
    }


def _input_cut(name: str, node: Node, units: frozenset[Name]) -> Cut:
    match [
        (axis, dims.as_name(size))
        for axis, size in enumerate(node.shape)
        if dims.names(size) & units
    ]:
        case [(axis, Name() as unit)]:
            return Cut(axis, unit, 1)
    raise _RefusedError(f"input {name!r}, of shape {list(node.shape)}, lacks a single batch axis")


def _output_cut(name: str, finding: Finding) -> Cut | None:
    if isinstance(finding, Refusal):
        raise _RefusedError(finding.reason)
    if finding.shift != 0:
        raise _RefusedError(f"output {name!r} depends on a row's position in the batch")
    if len(finding.layout) > 1:
        raise _RefusedError(f"output {name!r} pairs the elements of different rows")
    for axis, batch in finding.layout.items():
        return Cut(axis, batch.unit, batch.extent if batch.inner is None else batch.inner)
    return None


def _follow(
    roots: Sequence[Node], given: Mapping[Node, Finding], units: frozenset[Name]
) -> list[Finding]:
    known = dict(given)
    scans: dict[Node, list[Rowwise]] = {}
    for node in postorder(roots, lambda node: () if node in given else node.sources):
        if node in given:
            continue
        if node.op is Op.RESULT:
            known[node] = scans[node.sources[0]][node.arg]
            continue
        sources = [known[source] for source in node.sources]
        try:
            if node.op is Op.SCAN:
                scans[node] = _scan(node.arg, _proved(sources), units)
                continue
            known[node] = _infer(node, sources, units)
        except (MixedError, ShapeError) as fault:
            does = fault if isinstance(fault, MixedError) else "has sizes too intricate to follow"
            shapes = " and ".join(f"{x.dtype}{list(x.shape)}" for x in node.sources or [node])
            known[node] = Refusal(f"the {node.op} of {shapes} {does}")
        # A value that no output keeps does no harm, but an index can fail the whole batch.
        if node.op in (Op.GATHER, Op.SCATTER, Op.SCAN):
            _proved([known[node]])
    return [known[root] for root in roots]


def _infer(node: Node, sources: Sequence[Finding], units: frozenset[Name]) -> Finding:
    # Wrapping negative indices reads the batch's size, in a branch that is never taken.
    match node.op, sources:
        case Op.SELECT, [Rowwise(constant=bool(condition)), if_true, if_false]:
            return if_true if condition else if_false
        case Op.AND, [Rowwise(constant=False) as never, _]:
            return never
    for source in sources:
        if isinstance(source, Refusal):
            return source
    return rowwise.infer(node, _proved(sources), units)


def _scan(loop: Loop, sources: Sequence[Rowwise], units: frozenset[Name]) -> list[Rowwise]:
    """By induction: the body must leave each carried value in the layout that it found."""
    if dims.names(loop.count) & units:
        raise MixedError("takes more steps in a larger batch")
    initial, fixed = sources[: loop.carried], sources[loop.carried :]
    carried = [Rowwise(x.layout) for x in initial]
    for _ in range(_SCAN_ROUNDS):
        step = Rowwise({}, interval=Interval(0, loop.count - 1))
        given = dict(zip(loop.parameters, (step, *carried, *fixed), strict=True))
        results = _proved(_follow(loop.results, given, units))
        rowwise.unshifted(*initial, *results[: loop.carried])
        pairs = zip(carried, results, strict=False)
        joined = [Rowwise(layouts.common([before.layout, after.layout])) for before, after in pairs]
        if joined == carried:
            return carried + [
                replace(x, layout={axis + 1: batch for axis, batch in x.layout.items()})
                for x in results[loop.carried :]
            ]
        carried = joined
    raise MixedError("moves rows about from step to step")


def _proved(findings: Sequence[Finding]) -> list[Rowwise]:
    proved = []
    for finding in findings:
        if isinstance(finding, Refusal):
            raise _RefusedError(finding.reason)
        proved.append(finding)
    return proved
