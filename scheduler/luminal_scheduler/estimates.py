"""The time that a request is likely to take, from its size and its build's measured timing."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from luminal.ir import dims
from luminal.ir.dtypes import Array
from luminal.ir.program import Program
from luminal_executors.generation import Request
from luminal_scheduler.scheduler import Model
from luminal_scheduler.speech_timing import SpeechTiming
from luminal_scheduler.timing import Timing
from luminal_scheduler.token_timing import TokenTiming

_TOKENS_AHEAD = 16


class Estimate(NamedTuple):
    """A build that could not be timed has only zeros."""

    first_ns: int = 0
    """Until there is anything to show for it: the answer, or a reply's first token."""
    ahead_ns: int = 0
    """Of a reply's next few tokens."""


def of_run(model: Model, parts: Sequence[Mapping[str, Array]]) -> Estimate:
    if not isinstance(timing := model.build.timing, Timing):
        return Estimate()
    given = sum(array.size for inputs in parts for array in inputs.values())
    scale = given / max(_elements(model.graph.bundle.main, timing.sizes), 1)
    alone_ns, batched_ns = timing.alone_ns * min(scale, 1), timing.batch_ns / timing.batch_size
    return Estimate(round(max(alone_ns, batched_ns * scale)))


def of_generation(model: Model, requests: Sequence[Request]) -> Estimate:
    """As if no prompt were cached."""
    if isinstance(heard := model.build.timing, SpeechTiming):
        return Estimate(heard.window_ns * len(requests), heard.token_ns * _TOKENS_AHEAD)
    if not isinstance(timing := model.build.timing, TokenTiming):
        return Estimate()
    step_ns = max(timing.alone_ns, timing.batched_ns * sum(request.n for request in requests))
    prompts_ns = timing.prompt_ns * sum(len(request.prompt) for request in requests)
    return Estimate(max(prompts_ns, step_ns), step_ns * _TOKENS_AHEAD)


def _elements(program: Program, sizes: Mapping[str, int]) -> int:
    shapes = (node.shape for node in program.inputs.values())
    return sum(math.prod(dims.evaluate(size, sizes) for size in shape) for shape in shapes)
