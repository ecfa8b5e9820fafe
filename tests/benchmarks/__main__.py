"""`python -m tests.benchmarks [SUITE ...]`. Run nothing else on the machine meanwhile."""

import argparse
import inspect
import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

from luminal_compiler.cpu.target import runnable
from luminal_executors import host
from tests.benchmarks import (
    ablations,
    attention,
    chat,
    compiling,
    detection,
    fleet,
    imported,
    large,
    metering,
    models,
    scaling,
    serverless,
    training,
    transcription,
    usage,
)

SUITES = {
    "chat": chat.run,
    "serverless": serverless.run,
    "fairness": fleet.fairness,
    "fleet": fleet.run,
    "metering": metering.run,
    "usage": usage.run,
    "scaling": scaling.run,
    "served": models.served,
    "onnx": models.onnx,
    "fast": models.fast,
    "whisper": transcription.run,
    "yolo": detection.run,
    "diffusion": imported.diffusion,
    "training": training.run,
    "attention": attention.run,
    "compiling": compiling.run,
    "ablations": ablations.run,
    "large": large.run,
}
ONLY_BY_NAME = {"large", "diffusion"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--budget", type=float, default=120, help="seconds of search for a model")
    parser.add_argument("--threads", type=int, default=host.cores())
    parser.add_argument("--sizes", nargs="+", default=chat.SIZES, choices=chat.SIZES, help="chat")
    parser.add_argument("--kinds", nargs="+", default=chat.KINDS, help="chat: such as Q4_K_M")
    parser.add_argument("--rounds", type=int, default=4, help="chat, whisper: each side's turns")
    parser.add_argument("--pixels", type=int, default=256, help="diffusion: the side of a picture")
    parser.add_argument("--layers", type=int, default=32, help="large: fewer make a rehearsal")
    parser.add_argument("--models", type=int, default=200, help="fleet: fewer make a rehearsal")
    parser.add_argument("--minutes", type=int, default=10, help="fleet: of skewed traffic")
    parser.add_argument("--receipts", type=int, default=10_000_000, help="usage: in the ledger")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - SUITES.keys():
        parser.error(f"no suite is called {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    print(f"{host.cpu_name()}, {runnable()[0].name}, {arguments.threads} threads")
    for name in arguments.suites or [name for name in SUITES if name not in ONLY_BY_NAME]:
        print(f"\n## {name}\n", flush=True)
        options = inspect.signature(SUITES[name]).parameters
        SUITES[name](**{option: getattr(arguments, option) for option in options})


main()
