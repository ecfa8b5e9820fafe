"""Python runs this at its start. It gives a platform emulated GPUs, which a test can meddle with.

EMULATED_MACHINE is a folder. Its `gpus` has the type and the name of each, and each process that
opens one adds a line to its `journal`. Other files there are the faults that `meddled.py` names.
"""

import sys
from types import ModuleType


def connect():
    from tests.cuda.machine.meddled import MeddledDriver  # Most processes never ask.

    return MeddledDriver()


module = ModuleType("luminal_executors.cuda.cupy_driver")
module.CupyDriver = connect
sys.modules[module.__name__] = module
