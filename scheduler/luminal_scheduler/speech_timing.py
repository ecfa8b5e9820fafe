"""Timing a new transcription artifact on the pool. That loads it and prices it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from luminal_billing.shares import Spent
from luminal_executors.generation import Limits, Request, Speech
from luminal_infra.errors import GenerationFailedError

_REPLY_TOKENS = 16


@dataclass(frozen=True)
class SpeechTiming:
    """The time from a window of sound to its first token, and for each token after that."""

    window_ns: int
    token_ns: int


async def measure_speech(
    limits: Limits, generate: Callable[[Request], Awaitable[Spent]]
) -> SpeechTiming | None:
    """None if the model fails on silence."""
    request = Request([0], min(_REPLY_TOKENS, limits.context - 1), speech=Speech())
    try:
        await generate(request)  # This loads the artifact, and warms the caches.
        spent = await generate(request)
    except GenerationFailedError:
        return None
    later_ns = spent.execution_ns - spent.first_step_ns
    return SpeechTiming(spent.first_step_ns, later_ns // max(spent.steps - 1, 1))
