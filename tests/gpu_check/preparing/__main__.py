import argparse
import sys
import time
from pathlib import Path

from luminal_executors.gpus import GPUS
from tests.gpu_check import bundle
from tests.gpu_check.preparing import models, small
from tests.gpu_check.preparing.packing import prepare

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prepare the bundle for `make gpu-check`.")
    parser.add_argument("--gpu", choices=GPUS, default="h100")
    parser.add_argument("--bundle", type=Path, default=bundle.FOLDER)
    arguments, started = parser.parse_args(), time.monotonic()
    gpu, folder = GPUS[arguments.gpu], arguments.bundle.absolute()
    prepare(folder, gpu, small.cases(gpu), models.MODELS)
    nbytes, seconds = bundle.nbytes(folder), time.monotonic() - started
    print(f"{folder} is for any {gpu.architecture} GPU: {nbytes / 1e6:.1f} MB, in {seconds:.0f} s.")
    if nbytes >= bundle.MOST_BYTES:
        sys.exit(f"It must be under {bundle.MOST_BYTES / 1e6:.0f} MB. Keep fewer alternatives.")
