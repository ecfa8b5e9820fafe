import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from luminal_executors import NoDeviceError, present_gpu
from luminal_executors.cuda import driver
from luminal_executors.gpus import GPUS
from tests.gpu_check import bundle, summary

_SECONDS = 450
"""This leaves half a minute of the eight for processes to end."""


def main():
    parser = argparse.ArgumentParser(description="Check and time the CUDA back end on this GPU.")
    parser.add_argument("--bundle", type=Path, default=bundle.FOLDER)
    parser.add_argument("--seconds", type=float, default=_SECONDS, help="for the whole check")
    parser.add_argument("--timing-seconds", type=float, default=0.3, help="for each figure")
    parser.add_argument("--torch-device", default="cuda")
    arguments = parser.parse_args()
    try:
        identity = driver.connect().identity
    except NoDeviceError as error:
        sys.exit(str(error))
    folder = arguments.bundle.absolute()
    index, started = ready(folder, identity), time.monotonic()

    from tests.gpu_check import (
        agenda,
        timing,
    )  # PyTorch is slow to import, and the clock counts it.

    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        bench = timing.Bench(
            folder, Path(scratch), arguments.torch_device, arguments.timing_seconds
        )
        findings = agenda.follow(bench, started, arguments.seconds)
    findings |= {
        "gpu": identity.name,
        "bundle": index,
        "stale": index["fingerprint"] != bundle.fingerprint(),
        "seconds": time.monotonic() - started,
    }
    findings["faults"] = summary.faults(findings)
    path = Path(os.environ.get("OUT") or bundle.ROOT / "build") / "gpu-check.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(findings, indent=1))
    print(f"All figures are in {path}.\n")
    summary.show(findings)
    sys.exit(1 if findings["faults"] else 0)


def ready(folder, identity):
    """The index of a bundle for this GPU. One that is stale and cannot be made anew still runs,
    since time on a GPU is scarce, but it cannot pass."""
    index = bundle.index(folder)
    fits = index is not None and index["capability"] == identity.capability
    if fits and index["fingerprint"] == bundle.fingerprint():
        return index
    alike = (gpu for gpu in GPUS.values() if gpu.capability == identity.capability)
    if (gpu := present_gpu() or next(alike, None)) is None:
        sys.exit(f"Luminal has no target for this {identity.name} (sm_{identity.capability}).")
    if find_spec("luminal_compiler"):
        command = ["-m", "tests.gpu_check.preparing", "--gpu", gpu.name, "--bundle", folder]
        if subprocess.run([sys.executable, *command], cwd=bundle.ROOT).returncode:
            sys.exit("The bundle could not be made.")
        return bundle.index(folder)
    advice = f"Run `make gpu-bundle GPU={gpu.name}` where there is a network, and copy it here."
    if not fits:
        sys.exit(f"{folder} holds no bundle for {gpu.architecture}. {advice}")
    print(f"{folder} was made from other sources than these. {advice}")
    return index


if __name__ == "__main__":
    main()
