"""What each part of the compiler buys."""

import luminal as lm
from tests.benchmarks import ours, table
from tests.benchmarks.models import cases
from tests.benchmarks.turns import take_turns
from tests.onnx_models import onnx_model

CASES = {
    "MiniLM 1×128": ("minilm", {"batch_size": 1, "sequence_length": 128}),
    "ResNet-50": ("resnet50", {"batch": 1}),
}


def run(budget, threads):
    """At fixed sizes, since larger ones need the rules. A search gets a quarter of the budget."""
    variants = {
        "no rules": (0, {"rules": ()}),
        "contractions only": (0, {"rules": ("contraction",)}),
        "all rules, no search": (0, {}),
        "random search": (budget / 4, {"strategy": "random"}),
        "tree search": (budget / 4, {}),
    }
    table.heading("ms", *variants)
    for label, (name, sizes) in CASES.items():
        graph, inputs = lm.from_onnx(onnx_model(name), sizes=sizes), cases(name)[label]
        runners = {
            variant: ours.runner(ours.compiled(graph, seconds, threads, **options), inputs)
            for variant, (seconds, options) in variants.items()
        }
        slow = take_turns({"no rules": runners.pop("no rules")}, rounds=1)
        table.row(label, *slow.values(), *take_turns(runners).values())
