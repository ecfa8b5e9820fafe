"""Print the entry point, which runs one of a model's plans, and the table of its kernels."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate, pairwise

from luminal_compiler.code import Code, integer
from luminal_compiler.lowering.arena import share_slots
from luminal_compiler.lowering.plan import Action, Buffer, Launch, Move, Place, Plan, Repeat
from luminal_compiler.weights import Packed


def print_entry(plans: Sequence[Plan], offsets: Mapping[Packed, int], deciding: int) -> str:
    """`plans` go from small to large, by the product of their first `deciding` sizes.

    Their kernels are numbered in that order.
    """
    code = Code()
    code.line('#include "entry.h"')
    spans = list(pairwise([0, *accumulate(len(plan.kernels) for plan in plans)]))
    for number, (plan, (first, _)) in enumerate(zip(plans, spans, strict=True)):
        _PlanPrinter(plan, first, offsets).print(code, f"plan{number}")
    code.line("\nstatic const struct plan plans[] = {")
    for number, (first, last) in enumerate(spans):
        code.line(f"  {{plan{number}_bytes, plan{number}, {first}, {last}}},")
    code.line("};")
    with code.block("\nstatic const struct plan *choose_plan(const struct call *call)") as body:
        body.line("if (call->plan >= 0) return &plans[call->plan];")
        factors = (f" * call->sizes[{number}]" for number in range(deciding))
        body.line(f"double scale = 1.0{''.join(factors)};")
        for number, neighbours in enumerate(pairwise(plans)):
            midway = math.sqrt(
                math.prod(n for x in neighbours for n in [*x.sizes.values()][:deciding])
            )
            body.line(f"if (scale < {midway:.1f}) return &plans[{number}];")
        body.line(f"return &plans[{len(plans) - 1}];")
    return str(code)


def print_table(names: Sequence[str]) -> str:
    declared = "".join(f"extern const struct kernel {name};\n" for name in dict.fromkeys(names))
    listed = "".join(f"  &{name},\n" for name in names)
    table = f"const struct kernel *const kernels[] = {{\n{listed}  0}};"
    return f'#include "call.h"\n{declared}\n{table}\n'


class _PlanPrinter:
    def __init__(self, plan: Plan, first_kernel: int, offsets: Mapping[Packed, int]) -> None:
        self._plan, self._offsets, self._slots = plan, offsets, share_slots(plan)
        self._slot_of = {buffer: n for n, buffers in enumerate(self._slots) for buffer in buffers}
        self._numbers = {kernel: n for n, kernel in enumerate(plan.kernels, first_kernel)}

    def print(self, code: Code, name: str) -> None:
        nbytes = [
            reduce("larger({}, {})".format, dict.fromkeys(integer(x.nbytes) for x in buffers))
            for buffers in self._slots
        ]
        with code.block(f"\nstatic double {name}_bytes(const int64_t *sizes)") as body:
            body.sizes(self._plan.sizes, "sizes")
            body.line(f"return {' + '.join(f'room({size})' for size in nbytes) or 0};")
        with code.block(f"\nstatic void {name}(struct call *call)") as body:
            body.sizes(self._plan.sizes, "call->sizes")
            body.line("char *next = call->arena;")
            for slot, size in enumerate(nbytes):
                body.line(f"char *slot{slot} = take(&next, {size});")
            self._actions(body, self._plan.actions)
            if self._plan.commits:
                body.line("if (call->faulted) return;")
                self._actions(body, self._plan.commits)

    def _actions(self, code: Code, actions: Sequence[Action]) -> None:
        for action in actions:
            match action:
                case Launch(kernel, places, copies=copies):
                    memory = f"(char *[]){{{', '.join(map(self._place, places))}}}"
                    code.line(f"launch(call, {self._numbers[kernel]}, {copies}, {memory});")
                case Move(to, source, nbytes, stacked):
                    start = f"{self._place(to)}{f' + step * {integer(nbytes)}' * stacked}"
                    code.line(f"copy(call, {start}, {self._place(source)}, {integer(nbytes)});")
                case Repeat(count, counter, body):
                    with code.block(
                        f"for (int64_t step = 0; step < {integer(count)}; step++)"
                    ) as loop:
                        loop.line(f"*(int64_t *){self._place(counter)} = step;")
                        self._actions(loop, body)

    def _place(self, place: Place) -> str:
        if isinstance(place, Buffer):
            return f"slot{self._slot_of[place]}"
        if isinstance(place, Packed):
            return f"call->weights + {self._offsets[place]}"
        return f"call->tensors[{place}]"
