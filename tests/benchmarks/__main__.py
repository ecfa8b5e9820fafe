"""`python -m tests.benchmarks [SUITE ...]`. Run nothing else on the machine meanwhile."""

import argparse
import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from luminal_compiler.cpu.target import runnable
from luminal_executors import host
from tests.benchmarks import ablations, attention, compiling, models, serving

SUITES = {
    "serving": lambda budget, threads: serving.main(),
    "served": models.served,
    "onnx": models.onnx,
    "fast": models.fast,
    "attention": attention.run,
    "compiling": compiling.run,
    "ablations": ablations.run,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--budget", type=float, default=120, help="seconds of search for a model")
    parser.add_argument("--threads", type=int, default=host.cores())
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - SUITES.keys():
        parser.error(f"no suite is called {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    print(f"{host.cpu_name()}, {runnable()[0].name}, {arguments.threads} threads")
    for name in arguments.suites or SUITES:
        print(f"\n## {name}\n", flush=True)
        SUITES[name](arguments.budget, arguments.threads)


main()
