"""The folder that travels to the GPU.

bundle.json         the architecture, the sources that it was made from, and its contents
small/NAME/         an artifact whose trials hold the interpreter's results
models/NAME.json    a model's plans, their candidate kernels, and the recipes of its weights
source/             each of those kernels as a cubin, beside its source
"""

import hashlib
import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build" / "gpu-bundle"
INDEX = "bundle.json"
MOST_BYTES = 50_000_000

_MADE_FROM = ("sdk", "compiler", "executors/luminal_executors/cuda", "tests/gpu_check/preparing")
_SOURCES = (".py", ".egg", ".cu", ".cuh")


def fingerprint():
    files = (x for top in _MADE_FROM for x in (ROOT / top).rglob("*") if x.suffix in _SOURCES)
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(files))).hexdigest()


def index(folder):
    """None if there is no whole bundle, since this file is written last."""
    return json.loads((folder / INDEX).read_text()) if (folder / INDEX).exists() else None


def model(folder, name):
    return json.loads((folder / "models" / f"{name}.json").read_text())


def nbytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
