"""`make fuzz`: each reader under atheris, and then the HTTP API. It fails if anything is found."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz.targets import TARGETS

FOLDER = Path("build/fuzz")
"""Each reader's corpus stays here, so a run goes on from the last."""


def fuzz_reader(name, seconds):
    """What it did, and its finds."""
    folder = FOLDER / name
    command = [sys.executable, "-m", "tests.fuzz.engine", name, folder, str(seconds)]
    with tempfile.TemporaryDirectory() as scratch, (folder / "log").open("w") as log:
        variables = os.environ | {"TMPDIR": scratch, "OPENBLAS_NUM_THREADS": "1"}
        status = subprocess.run(command, env=variables, stdout=log, stderr=log).returncode
    text = (folder / "log").read_text(errors="replace")
    runs = re.findall(r"number_of_executed_units: (\d+)", text) or [0]
    edges = re.findall(r" cov: (\d+)", text) or [0]
    finds = sorted(str(file) for file in folder.glob("finds/*") if file.suffix != ".txt")
    if status:
        finds.append(f"The fuzzer ended with the status {status}; see {folder / 'log'}")
    return f"{int(runs[-1]):,} inputs, {int(edges[-1]):,} edges", finds


def main():
    names = [*TARGETS, "api"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Some of {', '.join(names)}. By default, all.")
    parser.add_argument("--seconds", type=int, default=60, help="For each.")
    options = parser.parse_args()
    if options.seconds < 1 or not set(options.names) <= set(names):
        parser.error(f"Give a second or more, and names among {', '.join(names)}.")
    found = False
    for name in options.names or names:
        shutil.rmtree(FOLDER / name / "finds", ignore_errors=True)
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
        if name == "api":
            from tests.fuzz.api import fuzz_api

            done, finds = fuzz_api(FOLDER / name, options.seconds)
        else:
            done, finds = fuzz_reader(name, options.seconds)
        print(f"{name}: {done}, {len(finds)} finds", *finds, sep="\n  ", flush=True)
        found |= bool(finds)
    return int(found)


sys.exit(main())
