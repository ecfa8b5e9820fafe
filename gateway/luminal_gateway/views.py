"""A version as the control plane shows it, with its prices."""

from collections.abc import Mapping
from functools import partial

from luminal.client.billing import Price
from luminal.client.records import (
    Build,
    Deployment,
    Quote,
    Rate,
    SpeechQuote,
    TokenQuote,
    TokenRate,
)
from luminal_billing.shares import charge
from luminal_gateway.services import Services
from luminal_scheduler.speech_timing import SpeechTiming
from luminal_scheduler.token_timing import TokenTiming
from luminal_scheduler.versions import AnyTiming, Version


def view(version: Version, services: Services, prices: Mapping[str, Price]) -> Deployment:
    builds = [
        Build(
            device=build.device,
            state=build.state,
            artifact=build.artifact,
            budget=build.budget,
            allotment=build.allotment,
            quote=_quote(build.timing, prices[build.device]) if build.timing else None,
        )
        for build in version.builds
    ]
    return Deployment(
        **{name: value for name, value in builds[0] if name not in ("state", "budget")},
        state=version.state,
        budget=min(build.budget for build in builds),
        name=version.name,
        version=version.number,
        url=services.url + version.route,
        precision=version.precision,
        live=version.live,
        percent=version.percent,
        canary=version.canary,
        builds=builds,
        pinned=version.pinned,
        progress=version.progress,
        error=version.stranded(services.scheduler.dispatchers) or version.error,
        graph=version.graph,
        created_at=version.created_at,
    )


def _quote(timing: AnyTiming, price: Price) -> Quote | TokenQuote | SpeechQuote:
    if isinstance(timing, TokenTiming):
        return _token_quote(timing, price)

    def rate(size: int, batch_ns: int) -> Rate:
        share = batch_ns // size
        cost = charge(share, price.nanousd_per_second)
        return Rate(batch_size=size, execution_ns=share, charge_nanousd=cost)

    if isinstance(timing, SpeechTiming):
        output = _token_rate(price, 1, timing.token_ns)
        return SpeechQuote(window=rate(1, timing.window_ns), alone=output)
    batched = rate(timing.batch_size, timing.batch_ns) if timing.batch_size > 1 else None
    return Quote(sizes=timing.sizes, alone=rate(1, timing.alone_ns), batched=batched)


def _token_rate(price: Price, size: int, token_ns: int) -> TokenRate:
    cost = charge(token_ns * 10**6, price.nanousd_per_second)
    return TokenRate(batch_size=size, execution_ns=token_ns, nanousd_per_million_tokens=cost)


def _token_quote(timing: TokenTiming, price: Price) -> TokenQuote:
    rate = partial(_token_rate, price)
    batched = rate(timing.streams, timing.batched_ns) if timing.streams > 1 else None
    alone = rate(1, timing.alone_ns)
    return TokenQuote(input=rate(1, timing.prompt_ns), alone=alone, batched=batched)
