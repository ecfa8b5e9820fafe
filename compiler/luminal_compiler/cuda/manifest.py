"""A model's plans as a GPU's executor follows them: nothing but launches, and repeats of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.program import Program
from luminal_compiler.cuda.magnitudes import magnitude
from luminal_compiler.cuda.moves import print_count, print_move
from luminal_compiler.cuda.source import Source
from luminal_compiler.lowering.arena import share_slots
from luminal_compiler.lowering.plan import Action, Buffer, Launch, Move, Place, Plan, Repeat
from luminal_compiler.lowering.planner import size_names
from luminal_compiler.manifest import size
from luminal_compiler.tiles import Kernel
from luminal_compiler.weights import Packed
from luminal_executors.cuda import manifest


class Launches:
    """Takes one plan after another, and collects the kernels that they launch."""

    def __init__(self, program: Program, offsets: Mapping[Packed, int]) -> None:
        self.plans: list[manifest.Plan] = []
        self.sources: dict[str, Source] = {}
        self._offsets, self._timed = offsets, 0
        ports, names = [*program.inputs.values(), *program.outputs.values()], size_names(program)
        self.port_bytes = [
            size(magnitude(dims.substitute(x.size, names) * x.dtype.itemsize)) for x in ports
        ]
        self._tensor_bytes = [
            *self.port_bytes,
            *(x.initial.nbytes for x in program.states.values()),
        ]

    def add(self, plan: Plan, sources: Mapping[Kernel, Source]) -> None:
        slots = share_slots(plan)
        slot_of = {buffer: n for n, buffers in enumerate(slots) for buffer in buffers}
        timers = {kernel: n for n, kernel in enumerate(plan.kernels, self._timed)}

        def argument(place: Place) -> manifest.Argument:
            if isinstance(place, Buffer):
                return "slot", slot_of[place], size(magnitude(place.nbytes))
            if isinstance(place, Packed):
                return "weights", self._offsets[place], place.nbytes
            return "tensor", place, self._tensor_bytes[place]

        def launch(source: Source, *places: Place) -> manifest.Launch:
            arguments = [*map(argument, places)]
            return {"kernel": self._use(source), "copies": 1, "arguments": arguments, "timer": None}

        def walk(actions: Sequence[Action], counter: list[Buffer]) -> Iterator[manifest.Action]:
            for action in actions:
                match action:
                    case Launch(kernel, places, copies=copies):
                        entry = launch(sources[kernel], *places)
                        absent = (sources[kernel].copies - copies) * len(kernel.arguments)
                        entry["arguments"] += [None] * absent
                        yield {**entry, "copies": copies, "timer": timers[kernel]}
                    case Move(to, source, stacked=stacked):
                        move = print_move(action, plan.sizes, commits=action in plan.commits)
                        yield launch(move, to, source, *counter * stacked)
                    case Repeat(count, step, body):
                        yield launch(print_count(clears=True), step)
                        advance = launch(print_count(clears=False), step)
                        yield {"count": size(count), "body": [*walk(body, [step]), advance]}

        rooms = (dict.fromkeys(magnitude(x.nbytes) for x in buffers) for buffers in slots)
        self.plans.append(
            {
                "tuned": list(plan.sizes.values()),
                "slots": [["max", 0, *map(size, room)] for room in rooms],
                "indices": [size(index) for index in _indices(sources)],
                "actions": list(walk((*plan.actions, *plan.commits), [])),
            }
        )
        self._timed += len(timers)

    def _use(self, source: Source) -> str:
        """Two plans may print one text and ask for other grids. The larger serves both."""
        known = self.sources.setdefault(source.name, source)
        if known != source:
            blocks = dims.maximum(known.blocks, source.blocks)
            scratch = dims.maximum(known.scratch_bytes, source.scratch_bytes)
            self.sources[source.name] = replace(source, blocks=blocks, scratch_bytes=scratch)
        return source.name


def _indices(sources: Mapping[Kernel, Source]) -> list[Dim]:
    return [*dict.fromkeys(index for source in sources.values() for index in source.indices)]
