"""Where everything lies in the arena, for one plan at one bucket's largest sizes.

    outputs | tokens | Call | draws | inputs | scratch | slots

What comes down ends with `Call`, and what goes up starts with it, so each way can be one copy.
Pinned memory mirrors all that lies before the scratch.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from luminal_executors.cuda.buckets import Sizes, named
from luminal_executors.cuda.driver import NULL, Handle, Span
from luminal_executors.cuda.manifest import Action, Argument, Launch, Manifest
from luminal_executors.cuda.memory import starts
from luminal_executors.cuda.recording import Loop, Ready
from luminal_executors.cuda.sampling import Needs
from luminal_executors.signature import evaluate

FAULT_OFFSET, FAULT_BYTES = 4096, 24
CALL_BYTES = FAULT_OFFSET + FAULT_BYTES + 8 * 64
"""`struct Call` of the compiler's `call.cuh`: the arrivals, the fault, and the sizes."""

_MOST_UNROLLED = 1024
_ROUNDS_AT_ONCE = 16
"""Of a short loop. The GPU would finish one round before Python had asked for the next."""


class Layout:
    """Its spans count from the arena's start."""

    def __init__(self, manifest: Manifest, plan: int, sizes: Sizes, sampler: Needs) -> None:
        self._kernels, self._plan = manifest["kernels"], manifest["plans"][plan]
        self._sizes, self._index_limit = named(sizes), manifest["index_limit"]
        count = len(manifest["signature"]["inputs"])
        ports = [evaluate(size, self._sizes) for size in manifest["port_bytes"]]
        self._scratch_bytes = {
            name: evaluate(self._kernels[name]["scratch_bytes"], self._sizes)
            for name in {launch["kernel"] for launch in _launches(self._plan["actions"])}
        }
        lengths = [
            *ports[count:],
            *(sampler.tokens, CALL_BYTES, sampler.draws),
            *ports[:count],
            max([sampler.scratch, *self._scratch_bytes.values()]),
            *(evaluate(size, self._sizes) for size in self._plan["slots"]),
        ]
        *offsets, self.nbytes = starts(lengths)
        spans = map(Span, offsets, lengths)
        self.outputs = [next(spans) for _ in ports[count:]]
        self.tokens, self.call, self.draws = next(spans), next(spans), next(spans)
        self.inputs = [next(spans) for _ in ports[:count]]
        self.scratch, *self._slots = spans
        self.staged_bytes = self.scratch.address

    @cached_property
    def countable(self) -> bool:
        """Whether all indices fit in the 32 bits that kernels count in."""
        indices = (evaluate(size, self._sizes) for size in self._plan["indices"])
        return max(indices, default=0) < self._index_limit

    def work(
        self, kernels: Mapping[str, Handle], arena: Span, weights: Span, states: Sequence[Span]
    ) -> list[Ready | Loop]:
        """The plan's actions, with the addresses of their memory."""
        call, scratch = arena.part(*self.call), arena.part(*self.scratch)
        homes = {
            "tensor": [*(arena.part(*port) for port in (*self.inputs, *self.outputs)), *states],
            "slot": [arena.part(*slot) for slot in self._slots],
        }
        blocks = {
            name: max(evaluate(self._kernels[name]["blocks"], self._sizes), 1)
            for name in self._scratch_bytes
        }

        def span(argument: Argument) -> Span:
            if argument is None:
                return NULL
            kind, at, size = argument
            nbytes = evaluate(size, self._sizes)
            return (
                weights.part(at, nbytes) if kind == "weights" else homes[kind][at].part(0, nbytes)
            )

        def ready(launch: Launch) -> Ready:
            name = launch["kernel"]
            own_scratch = scratch.part(0, self._scratch_bytes[name])
            arguments = [call, own_scratch, *map(span, launch["arguments"])]
            grid, threads = (blocks[name], launch["copies"]), self._kernels[name]["threads"]
            return Ready(kernels[name], grid, threads, arguments, launch["timer"])

        def walk(actions: Sequence[Action]) -> Iterator[Ready | Loop]:
            for action in actions:
                if "kernel" in action:
                    yield ready(action)
                    continue
                count, body = action["count"], list(walk(action["body"]))
                if isinstance(count, int) and count * len(body) <= _MOST_UNROLLED:
                    yield from body * count
                elif _ROUNDS_AT_ONCE * len(body) <= _MOST_UNROLLED:
                    count = ["max", count, 0]
                    yield Loop(["//", count, _ROUNDS_AT_ONCE], body * _ROUNDS_AT_ONCE)
                    yield Loop(["%", count, _ROUNDS_AT_ONCE], body)
                else:
                    yield Loop(count, body)

        return list(walk(self._plan["actions"]))


def _launches(actions: Sequence[Action]) -> Iterator[Launch]:
    for action in actions:
        if "kernel" in action:
            yield action
        else:
            yield from _launches(action["body"])
