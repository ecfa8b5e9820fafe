"""Compile for a benchmark: never from the cache, so that each figure has its whole budget."""

from luminal.compiled import CompiledModel
from luminal_compiler import Options


def compiled(graph, budget, threads, **options):
    return CompiledModel(
        graph.bundle().main, Options(budget=budget, threads=threads, cache=None, **options)
    )


def runner(model, inputs):
    return lambda: next(iter(model(inputs).values()))
