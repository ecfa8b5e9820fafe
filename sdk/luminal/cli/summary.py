"""A deployment as a person reads it: where it is, what it costs, how to call it."""

import json
import math
import shlex

from luminal.cli.output import duration, show, show_table
from luminal.client.records import (
    Build,
    Deployment,
    Quote,
    Rate,
    SpeechQuote,
    TensorSpec,
    TokenQuote,
    TokenRate,
)
from luminal.client.tensors import DATATYPES
from luminal.ir.dtypes import DType
from luminal.money import dollars

_STATES = {
    "compiling": "is compiling",
    "optimizing": "answers requests, while the search goes on",
    "ready": "is ready",
    "failed": "failed to compile",
}
_SAMPLE_TEXTS: dict[str, dict[str, object]] = {
    "embeddings": {"input": "Hello world"},
    "completions": {
        "messages": [{"role": "user", "content": "What is gravity?"}],
        "max_tokens": 40,
    },
    "classify": {"input": "What a fine day"},
    "rerank": {"query": "Where is Paris?", "documents": ["Cats purr.", "Paris is in France."]},
}
_MOST_VALUES_TO_PASTE = 64


def show_deployment(deployment: Deployment) -> None:
    graph = deployment.graph
    facts: list[tuple[str, object]] = [
        ("URL", deployment.url),
        ("Traffic", _traffic(deployment)),
        ("Signature", None if deployment.allotment else graph.signature),
        ("Not batched", graph.not_batched_because),
        ("Error", deployment.error),
    ]
    for build in deployment.builds:
        facts.append(("Device", f"{build.device}, {deployment.precision} precision"))
        indent = "  " * (len(deployment.builds) > 1)
        facts += ((indent + label, fact) for label, fact in _facts(build).items())
    show(f"{deployment.reference} {_STATES[deployment.state]}.\n")
    show_table((), ((f"  {label}", fact) for label, fact in facts if fact))
    if deployment.state != "failed":
        show(f'\nTry it:\n\n  eval "$(luminal env)"\n  {_sample_call(deployment)}')


def _traffic(deployment: Deployment) -> str | None:
    name, canary = deployment.name, deployment.canary
    if deployment.live:
        return f"all but {canary.percent}%, for {name}@{canary.version}" if canary else None
    if deployment.percent:
        return f"{deployment.percent}%, as a canary"
    if deployment.state in ("optimizing", "ready"):
        return f"none; give it some with `luminal promote {name}@{deployment.version}`"
    return None


def _facts(build: Build) -> dict[str, object]:
    schedule = f"searched for {build.budget:g} s" if build.budget else "default schedule"
    allotment = build.allotment
    return {
        "Context": allotment
        and f"{allotment.context:,} tokens, in a cache of {allotment.cache_tokens:,}",
        "Artifact": build.artifact and f"{build.artifact[:16]}, {schedule}",
        **(_prices(build.quote) if build.quote else {}),
    }


def _prices(quote: Quote | TokenQuote | SpeechQuote) -> dict[str, str]:
    if isinstance(quote, SpeechQuote):
        cost, time = dollars(quote.window.charge_nanousd * 1000), quote.window.execution_ns
        heard = f"{cost} per 1,000 windows of sound ({duration(time)} each)"
        return {"Input": heard, "Output": _token_price(quote.alone)}
    if isinstance(quote, TokenQuote):
        return _token_prices(quote)

    def wording(rate: Rate) -> str:
        cost = dollars(rate.charge_nanousd * 1000)
        return f"{cost} per 1,000 requests ({duration(rate.execution_ns)} each)"

    prices = {
        "Timed with": ", ".join(f"{name} = {size}" for name, size in quote.sizes.items()),
        "Alone": wording(quote.alone),
    }
    if quote.batched:
        prices[f"In a batch of {quote.batched.batch_size}"] = wording(quote.batched)
    return prices


def _token_price(rate: TokenRate) -> str:
    cost = dollars(round(rate.nanousd_per_million_tokens, -5))
    return f"{cost} per million tokens ({1e9 / max(rate.execution_ns, 1):,.0f} tokens/s)"


def _token_prices(quote: TokenQuote) -> dict[str, str]:
    prices = {"Input": _token_price(quote.input), "Output alone": _token_price(quote.alone)}
    if quote.batched:
        prices[f"Output in {quote.batched.batch_size} streams"] = _token_price(quote.batched)
    return prices


def _sample_call(deployment: Deployment) -> str:
    model = deployment.name if deployment.live else deployment.reference
    if deployment.graph.task == "transcription":
        return f"luminal transcribe {shlex.quote(model)} speech.mp3"
    if texts := _SAMPLE_TEXTS.get(deployment.url.rpartition("/")[2]):
        return _curl(deployment.url, {"model": model, **texts})
    sizes = deployment.quote.sizes if isinstance(deployment.quote, Quote) else {}
    specs = deployment.graph.signature.inputs
    shapes = [[sizes.get(n, 1) if isinstance(n, str) else n for n in s.shape] for s in specs]
    if sum(map(math.prod, shapes)) <= _MOST_VALUES_TO_PASTE:
        return _curl(deployment.url, {"inputs": list(map(_zeros, specs, shapes))})
    arrays = ", ".join(
        f"{json.dumps(spec.name)}: np.zeros({shape}, {json.dumps(spec.dtype)})"
        for spec, shape in zip(specs, shapes, strict=True)
    )
    call = f"lm.Client().infer({json.dumps(model)}, {{{arrays}}})"
    return f"python -c {shlex.quote(f'import luminal as lm, numpy as np; print({call})')}"


def _zeros(spec: TensorSpec, shape: list[int]) -> dict[str, object]:
    dtype = DType(spec.dtype)
    data = [False if dtype is DType.BOOL else 0] * math.prod(shape)
    return {"name": spec.name, "datatype": DATATYPES[dtype], "shape": shape, "data": data}


def _curl(url: str, body: object) -> str:
    return (
        f'curl {shlex.quote(url)} -H "Authorization: Bearer $LUMINAL_API_KEY" \\\n'
        f"    -d {shlex.quote(json.dumps(body))}"
    )
