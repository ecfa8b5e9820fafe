"""Plan a program for one bucket of sizes: lower its kernels, and give their results homes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from luminal.ir import dims, paging
from luminal.ir.dims import Dim, Name
from luminal.ir.node import Loop, Node
from luminal.ir.ops import Op
from luminal.ir.program import Program
from luminal_compiler import weights
from luminal_compiler.lowering.layout import choose_layouts
from luminal_compiler.lowering.lower import Context, lower
from luminal_compiler.lowering.machine import Machine
from luminal_compiler.lowering.margins import find_padded
from luminal_compiler.lowering.partition import Reach, partition
from luminal_compiler.lowering.plan import Action, Buffer, Launch, Move, Place, Plan, Repeat
from luminal_compiler.lowering.provenance import rules_behind
from luminal_compiler.lowering.siblings import merge_siblings
from luminal_compiler.rewriting.extract import Extraction
from luminal_compiler.terms import Form, Sizes, Term, beneath, extent, volume
from luminal_compiler.tiles import Kernel, Kind
from luminal_compiler.weights import Packed


def _touched(kernel: Kernel, sizes: Sizes) -> int:
    """The bytes that it loads or stores, each counted once. Windows may be counted too often."""
    loops = {axis for step in kernel.steps for axis in (*step.axes, *step.depth)}
    loads = (part for step in kernel.steps for part in step.parts if part.op is Kind.LOAD)
    spans = {
        x.arg: x.dtype.itemsize * volume(x.names & loops, sizes)
        for x in loads
        if x.arg.size is None
    }
    return sum(spans.values())


def size_names(program: Program) -> dict[Name, Dim]:
    """The compiler's own name for each dynamic size: no text of a graph reaches generated code."""
    names = (binding.name for binding in program.bindings)
    return {old: dims.lift(Name(f"d{n}", old.low, old.high)) for n, old in enumerate(names)}


def learnt(program: Program) -> set[Node]:
    """The states that are no caches. To a contraction they are weights that cannot be packed."""
    states = () if program.paging else program.states.values()
    return {state.node for state in states if state.update.op is not Op.SCATTER}


@dataclass(frozen=True)
class Planner:
    program: Program
    extract: Callable[[tuple[Node, ...]], Extraction]
    sizes: Sizes
    reach: Reach
    machine: Machine

    def plan(self) -> Plan:
        program = self.program
        inputs, states = [*program.inputs.values()], [s.node for s in program.states.values()]
        outputs = range(len(inputs), len(inputs) + len(program.outputs))
        sources = {node: number for number, node in enumerate(inputs)}
        sources |= {node: number for number, node in enumerate(states, outputs.stop)}
        fresh = {node: self._buffer(node) for node in states if node not in self._in_place}
        targets = [*outputs, *(fresh.get(node, sources[node]) for node in states)]
        actions = tuple(merge_siblings(self._actions(program.roots, targets, sources)))
        commits = tuple(Move(sources[node], new, new.nbytes) for node, new in fresh.items())
        return Plan(self.sizes, self.reach, actions, commits)

    @property
    def _decoding(self) -> bool:
        if self.program.paging is None:
            return False
        return dims.evaluate(self._renamed(paging.TOKENS - paging.WANTED), self.sizes) == 0

    @cached_property
    def _in_place(self) -> dict[Node, int]:
        """The caches that scatters can change where they lie, and how many do, one after another.

        Nothing else reads such a cache before the last of them.
        """
        program, found = self.program, {}
        reads = Counter([*program.roots, *(x for node in program.nodes for x in node.sources)])
        for state in program.states.values() if program.paging else ():
            node, scatters = state.update, 0
            while node.op is Op.SCATTER and reads[node.sources[0]] == 1:
                node, scatters = node.sources[0], scatters + 1
            if scatters and node is state.node and program.roots.count(state.update) == 1:
                found[node] = scatters
        return found

    def _actions(
        self, roots: tuple[Node, ...], targets: Sequence[Place], sources: Mapping[Node, Place]
    ) -> Iterator[Action]:
        extraction = self.extract(roots)
        groups = partition(extraction, self.sizes, self.machine, self.reach, learnt(self.program))
        stages = {stage.term: stage for group in groups for stage in group.stages}
        layouts = choose_layouts(groups, self.sizes, self.machine.lanes)
        padded = find_padded(groups, layouts, joins=not self.machine.gpu)
        context = Context(stages, layouts, padded, self.sizes, self.machine, self._decoding)
        homes: dict[Term, Place] = dict(zip(extraction.roots, targets, strict=True))
        results: dict[Term, list[Buffer]] = {}
        # These start as what their home holds already, so they need not copy it there.
        standing: set[Term] = set()
        states = self.program.states.values()
        scatters = {state.update: self._in_place.get(state.node, 0) for state in states}
        for node, root in zip(roots, extraction.roots, strict=True):
            scatter = root
            for _ in range(scatters.get(node, 0)):
                scatter = beneath(scatter.operands[0])
                homes[scatter] = homes[root]
                standing |= {root, scatter}

        def home(key: Term | Packed) -> Place:
            if isinstance(key, Packed):
                return key
            if key.op is Form.SOURCE:
                return weights.natural(key.arg) if weights.is_constant(key) else sources[key.arg]
            if key.op is Op.RESULT:
                return results[key.operands[0]][int(key.arg)]
            nbytes = dims.product(map(extent, key.axes)) * key.dtype.itemsize
            return homes.setdefault(key, Buffer(nbytes))

        for group in groups:
            term = group.stages[-1].term
            if term.op is Op.SCAN:
                results[term], actions = self._scan(term.arg, [*map(home, term.operands)])
                yield from actions
            elif term.op not in (Form.SOURCE, Op.RESULT):
                rules = tuple(rules_behind(group, extraction, stages))
                for kernel, arguments in lower(group, context, copy=term not in standing):
                    yield Launch(
                        kernel, tuple(map(home, arguments)), rules, _touched(kernel, self.sizes)
                    )

    def _scan(self, loop: Loop, sources: list[Place]) -> tuple[list[Buffer], list[Action]]:
        count, counter = self._renamed(loop.count), self._buffer(loop.parameters[0])
        fresh = [self._buffer(node) for node in loop.results]
        carried = [Buffer(buffer.nbytes) for buffer in fresh[: loop.carried]]
        results = [*carried, *(Buffer(count * buffer.nbytes) for buffer in fresh[loop.carried :])]
        given: list[Place] = [counter, *carried, *sources[loop.carried :]]
        body = [*self._actions(loop.results, fresh, dict(zip(loop.parameters, given, strict=True)))]
        for number, (kept, new) in enumerate(zip(results, fresh, strict=True)):
            body.append(Move(kept, new, new.nbytes, stacked=number >= loop.carried))
        start = (Move(to, source, to.nbytes) for to, source in zip(carried, sources, strict=False))
        return results, [*start, Repeat(count, counter, tuple(body))]

    def _buffer(self, node: Node) -> Buffer:
        return Buffer(self._renamed(node.size) * node.dtype.itemsize)

    def _renamed(self, size: Dim) -> Dim:
        return dims.substitute(size, size_names(self.program))
