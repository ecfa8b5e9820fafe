"""One target under atheris, in a process of its own: `python -m tests.fuzz.engine NAME FOLDER S`.

It goes on after a find, and keeps one input for each place in the code, in FOLDER/finds. Given
files in place of the seconds, it reads those and shows the traceback.
"""

import hashlib
import random
import resource
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

from tests.fuzz.targets import TARGETS

MOST_BYTES, MOST_SECONDS = 3 * 2**30, 20
"""For one input."""

_READERS = ["luminal", "luminal_executors", "luminal_gateway", "luminal_scheduler"]


def fuzz(target, folder, seconds):
    def read(content):
        try:
            with suppress(*target.refusal):
                target.read(content)
        except Exception as error:
            _keep(folder / "finds", content, error)

    def mutate(content, most, seed):
        rng = random.Random(seed)
        if target.reshape and rng.random() >= target.raw_share:
            with suppress(Exception):  # It is too broken by now to have a structure.
                return target.reshape(content, rng)[:most]
            return rng.choice(target.seeds)
        return atheris.Mutate(content, most)

    for name in ("corpus", "finds"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for seed in target.seeds:
        target_file = folder / "corpus" / hashlib.sha1(seed).hexdigest()
        target_file.write_bytes(seed)
    options = {
        "max_total_time": seconds,
        "timeout": MOST_SECONDS,
        "max_len": 2 * max(map(len, target.seeds)) + 4096,
        "artifact_prefix": f"{folder / 'finds'}/",
        "print_final_stats": 1,
    }
    arguments = [sys.argv[0], str(folder / "corpus"), *(f"-{k}={v}" for k, v in options.items())]
    atheris.Setup(arguments, read, custom_mutator=mutate)
    atheris.Fuzz()


def _keep(folder, content, error):
    frames = traceback.extract_tb(error.__traceback__)
    last = next((frame for frame in frames[::-1] if "/luminal" in frame.filename), frames[-1])
    name = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
    if not (folder / name).exists():
        (folder / name).write_bytes(content)
        text = "".join(traceback.format_exception(error))
        (folder / f"{name}.txt").write_text(text, errors="backslashreplace")


def main(name, folder, *rest):
    scratch = Path(tempfile.gettempdir())
    if not rest[0].isdigit():
        target = TARGETS[name](Path(tempfile.mkdtemp()))
        for file in rest:
            try:
                target.read(Path(file).read_bytes())
            except target.refusal as refusal:
                print(f"{file}: refused. {refusal}")
        return
    with atheris.instrument_imports(include=_READERS, enable_loader_override=False):
        target = TARGETS[name](scratch)
    warnings.simplefilter("error", RuntimeWarning)  # A user would see it, with our source line.
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    fuzz(target, Path(folder), int(rest[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
