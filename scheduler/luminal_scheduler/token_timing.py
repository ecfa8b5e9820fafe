"""Timing a new chat artifact on the pool. That loads it, prices it and sizes its steps."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from luminal_billing.shares import Spent
from luminal_executors.generation import Limits, Request
from luminal_infra.errors import GenerationFailedError
from luminal_infra.settings import Settings
from luminal_scheduler.timing import median

TRIAL_PROMPT_TOKENS = 128

_STREAMS = 16
_REPLY_TOKENS = 8
_STEP_TOKENS = range(64, 513, 64)


@dataclass(frozen=True)
class TokenTiming:
    """The time for each token: of a prompt, of a reply alone, and of one among `streams`."""

    prompt_ns: int
    alone_ns: int
    streams: int
    batched_ns: int


def prompt_tokens(timing: TokenTiming | None, settings: Settings) -> int:
    """For one step. Like a batch it cannot be interrupted, and every other stream waits for it."""
    within_time = settings.batch_seconds * 1e9 / max(timing.prompt_ns, 1) if timing else 0
    return min(_STEP_TOKENS, key=lambda count: abs(count - within_time))


async def measure_tokens(
    limits: Limits, generate: Callable[[Request], Awaitable[Spent]]
) -> TokenTiming | None:
    """None if the model cannot continue a made-up prompt."""
    reply = min(_REPLY_TOKENS, limits.context // 2)
    length = min(TRIAL_PROMPT_TOKENS, limits.context - reply)
    shifts = itertools.count(1)

    def prompt(count: int, shift: int = 0) -> list[int]:
        return [(place + shift) % limits.vocabulary for place in range(count)]

    # After whole pages that are cached, one more token costs just what a token of a reply does.
    shared = min(TRIAL_PROMPT_TOKENS, limits.context - reply - 1) // limits.page_tokens
    cached = prompt(shared * limits.page_tokens + 1)
    streams = min(_STREAMS, (limits.pages - shared + 1) // 2)

    async def per_token(request: Callable[[], Request]) -> int:
        async def run() -> int:
            works.append((spent := await generate(request())).work)
            return spent.execution_ns

        works: list[int] = []
        return await median(run) // max(works)

    try:
        await generate(Request(cached, 1))  # This loads the artifact, and warms the caches.
        alone_ns = await per_token(lambda: Request(cached, reply))
        batched_ns = await per_token(lambda: Request(cached, reply, streams))
        prompt_ns = await per_token(lambda: Request(prompt(length, next(shifts)), 1))
    except GenerationFailedError:
        return None
    return TokenTiming(prompt_ns, alone_ns, streams, batched_ns)
