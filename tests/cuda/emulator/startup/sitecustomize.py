"""Python runs this at its start, in each process that is begun within `emulating`."""

import json
import os
import sys
from types import ModuleType


def connect():
    # Most of these processes never ask for a GPU, and should not pay for the imports.
    from tests.cuda.emulator.driver import EmulatedDriver

    return EmulatedDriver(**json.loads(os.environ["EMULATED_GPU"]))


if "EMULATED_GPU" in os.environ:
    module = ModuleType("luminal_executors.cuda.cupy_driver")
    module.CupyDriver = connect
    sys.modules[module.__name__] = module
