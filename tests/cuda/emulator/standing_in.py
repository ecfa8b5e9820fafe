"""Puts the emulated driver in CuPy's place. The product knows nothing of it."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from luminal_compiler.child import CHILD
from luminal_executors import opening
from tests.cuda.emulator.driver import EmulatedDriver

HERE = Path(__file__).parent


def environment(gpu="h100", **settings):
    """The variables with which a Python process, and all that it starts, finds such a GPU."""
    path = [HERE / "startup", HERE.parents[2], *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "EMULATED_GPU": json.dumps({"gpu": gpu, **settings}),
        "PYTHONPATH": os.pathsep.join(map(str, path)),
    }


@contextmanager
def emulating(gpu="h100", **settings):
    """This process has the driver that is yielded, and each that it starts has one like it."""
    driver = EmulatedDriver(gpu, **settings)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment(gpu, **settings).items():
            patch.setenv(name, value)
        patch.syspath_prepend(HERE / "startup")  # The compiler hands its child this path.
        patch.setattr("luminal_executors.cuda.cupy_driver.CupyDriver", lambda: driver)
        _forget_devices()
        try:
            yield driver
        finally:
            _forget_devices()


def _forget_devices():
    opening.shared_gpu.cache_clear()
    CHILD.stop()  # The compiler keeps its child, which has a device of its own.
