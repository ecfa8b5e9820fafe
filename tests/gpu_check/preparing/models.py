"""A big model's plans for each size of call, and other schedules for the kernels that matter."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from luminal_compiler.cuda.workshop import cuda_backend
from luminal_compiler.drafts import Drafts
from luminal_compiler.reporting.collect import describe_plan
from luminal_compiler.tuning import forecast
from luminal_compiler.tuning.buckets import GPU_LOADS, Loads
from luminal_compiler.tuning.estimator import descend
from tests.cuda.building import narrowest
from tests.gpu_check.preparing import graphs
from tests.gpu_check.preparing.recipes import WeightlessWorkshop, Weights

# A kernel gets one alternative for each such share of a call's time, and one more if it has any.
_SHARE_FOR_ONE, _MOST_ALTERNATIVES = 0.02, 8
_HOPELESS = 1.6
"""Times the default's estimate."""


@dataclass(frozen=True)
class Model:
    family: str
    """A function of `graphs`."""
    settings: dict
    fast: bool
    loads: Loads

    def program(self, gpu, weights):
        half = "bfloat16" if gpu.capability >= 80 else "float16"
        dtype = "q8" if self.family == "decoder" else half if self.fast else "float32"
        return getattr(graphs, self.family)(self.settings, weights, dtype)


def encoder(fast, texts, **settings):
    return Model("encoder", settings, fast, replace(GPU_LOADS, texts=texts))


def convnet(fast, batches, **settings):
    return Model("convnet", settings, fast, replace(GPU_LOADS, one_size=batches))


def decoder(context, **settings):
    """One stream's last token, and the prompt that comes before it."""
    steps = (1, 1, context), (1, context - 1, context - 1)
    return Model("decoder", settings | {"context": context}, True, replace(GPU_LOADS, steps=steps))


_MINILM = {"vocabulary": 30_522, "width": 384, "inner": 1536, "heads": 12, "layers": 6}
_RESNET_50 = {"width": 64, "depths": (3, 4, 6, 3), "classes": 1000, "side": 224}
_LLAMA_3_8B = {"vocabulary": 128_256, "width": 4096, "inner": 14_336, "heads": 32, "kv_heads": 8}

MODELS = {
    "llama-3-8b-q8-fast": decoder(1024, **_LLAMA_3_8B, layers=32, theta=500_000),
    "minilm-fast": encoder(True, ((1, 128), (64, 128)), **_MINILM),
    "resnet-50-fast": convnet(True, (1, 64), **_RESNET_50),
    "minilm-exact": encoder(False, ((1, 128), (64, 128)), **_MINILM),
    "resnet-50-exact": convnet(False, (1, 64), **_RESNET_50),
}


def describe(model, gpu, folder, most_alternatives=_MOST_ALTERNATIVES):
    """Builds its kernels in `folder`, and gives all else as plain data."""
    weights, backend = Weights(), replace(cuda_backend(gpu), loads=model.loads)
    program = model.program(gpu, weights)
    program = narrowest(program, gpu.name) if model.fast else program
    workshop = WeightlessWorkshop(program, folder, gpu, model.fast and backend.has_tf32)
    drafts = Drafts(workshop, backend)
    entrants = [_promising(workshop, found) for found in drafts.partitions(alternatives=True)]
    workshop.stock([scheduled.plan for found in entrants for scheduled in found])
    cases = [
        {
            "sizes": sizes,
            "partitions": [_partition(workshop, scheduled) for scheduled in found],
            "alternatives": _alternatives(workshop, found[0], most_alternatives),
        }
        for sizes, found in zip(drafts.buckets, entrants, strict=True)
    ]
    return {
        "family": model.family,
        "settings": model.settings,
        "fast": model.fast,
        "cases": cases,
        "recipes": weights.recipes,
        "placements": workshop.placements(weights.recipes),
        "weight_bytes": workshop.weight_bytes,
    }


def _promising(workshop, entrants):
    """The first is the plan that a compile without a GPU would take."""
    first = forecast.likeliest(workshop, entrants)
    limit = _HOPELESS * sum(forecast.kernel_ns(workshop, first))
    others = (x for x in entrants if x is not first)
    return [first, *(x for x in others if sum(forecast.kernel_ns(workshop, x)) < limit)]


def _partition(workshop, scheduled):
    """A manifest of this one plan, and what is known of its kernels, in their timers' order."""
    kernel_ns = forecast.kernel_ns(workshop, scheduled)
    report = describe_plan(workshop, scheduled, kernel_ns, [], measured=False)
    kernels = [
        {"name": source.name, **found.model_dump(mode="json", exclude={"ns", "source", "rules"})}
        for source, found in zip(workshop.sources(scheduled).values(), report.kernels, strict=True)
    ]
    manifest = workshop.build([scheduled], workshop.folder)
    return {"name": report.partition, "manifest": manifest, "kernels": kernels}


def _alternatives(workshop, scheduled, most):
    """For each kernel, by its default's name. Its times are for all its launches in a call."""
    plan, kernel_ns = scheduled.plan, forecast.kernel_ns(workshop, scheduled)
    found, started = {}, []
    for (kernel, source), ns in zip(workshop.sources(scheduled).items(), kernel_ns, strict=True):
        space, count = workshop.space(plan, kernel), int(ns / sum(kernel_ns) / _SHARE_FOR_ONE)
        others = _others(workshop, space, scheduled.choices[kernel])
        for choice, slowness in islice(others, min(count + bool(count), most)):
            workshop.start([workshop.source(space, choice).text])
            started.append((source.name, space, choice, ns * slowness))
    for default, space, choice, ns in started:
        if not workshop.spills(space, choice):
            source = workshop.source(space, choice)
            facts = {
                "name": source.name,
                "estimated_ns": ns,
                "schedule": space.describe(choice),
                "resources": workshop.resources(source).model_dump(),
                "entry": workshop.build_alone(source),
            }
            found.setdefault(default, []).append(facts)
    return found


def _others(workshop, space, default):
    """Good schedules that differ, with their estimates as multiples of the default's.

    Each is the best that is left when one knob is forced off its default, and all knobs get a turn
    before any gets a second.
    """
    estimator = workshop.estimator(space)

    def ns(choice):
        return estimator.estimate(choice).cycles

    def forced(knob, option):
        start = (*default[:knob], option, *default[knob + 1 :])
        return descend(space, lambda x: ns(x) if x[knob] == option else float("inf"), [start])

    found = [
        (forced(knob, option), knob)
        for knob, options in enumerate(space.knobs.values())
        for option in range(len(options))
        if 0 < abs(option - default[knob]) <= 2
    ]
    turns, queue = Counter(), []
    for choice, knob in sorted(found, key=lambda pair: ns(pair[0])):
        queue.append((turns[knob], ns(choice), choice))
        turns[knob] += 1
    names = {workshop.source(space, default).name}
    for _, estimate, choice in sorted(queue):
        slowness = estimate / ns(default)
        if slowness < _HOPELESS and (name := workshop.source(space, choice).name) not in names:
            names.add(name)
            yield choice, slowness
