"""What each part of the compiler buys."""

import luminal as lm
from luminal_compiler.rewriting.egraph import RULES
from tests.benchmarks import ours, table
from tests.benchmarks.models import cases
from tests.benchmarks.turns import take_turns
from tests.onnx_models import onnx_model


def run(budget, threads):
    """The searches get half the budget each."""
    variants = {
        "no rules": (0, {"rules": ()}),
        "no fusion": (0, {"rules": tuple(rule for rule in RULES if rule != "fusion")}),
        "no search": (0, {}),
        "random search": (budget / 2, {"strategy": "random"}),
        "tree search": (budget / 2, {}),
    }
    table.heading("ms", *variants)
    for name in ("minilm", "resnet50"):
        graph = lm.from_onnx(onnx_model(name))
        models = {
            variant: ours.compiled(graph, seconds, threads, **options)
            for variant, (seconds, options) in variants.items()
        }
        for label, inputs in cases(name).items():
            ms = take_turns(
                {variant: ours.runner(model, inputs) for variant, model in models.items()}
            )
            table.row(label, *ms.values())
