"""One of several emulated GPUs, whose faults are files, so that another process can cause them."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from luminal_executors import OutOfMemoryError
from tests.cuda.emulator.driver import EmulatedDriver


class MeddledDriver(EmulatedDriver):
    def __init__(self):
        self._folder = Path(os.environ["EMULATED_MACHINE"])
        number = int(os.environ["CUDA_VISIBLE_DEVICES"])  # No process may see two.
        kind, name = json.loads((self._folder / "gpus").read_text())[number]
        super().__init__(kind)
        self.identity = replace(self.identity, name=name)
        family = [psutil.Process(), psutil.Process().parent()]
        titles = " ".join(word for process in family for word in process.cmdline())
        with (self._folder / "journal").open("a") as journal:
            print(json.dumps({"gpu": number, "pid": os.getpid(), "titles": titles}), file=journal)

    def free_bytes(self):
        """`left` is the memory that other programs have not taken."""
        left = self._folder / "left"
        self.memory_bytes = int(left.read_text()) if left.exists() else self.identity.memory_bytes
        return super().free_bytes()

    def replay(self, graph):
        """`doom` fails one call and the device, `full` refuses all, and `deaf` runs no kernel."""
        if (self._folder / "full").exists():
            self.synchronize()
            raise OutOfMemoryError("The GPU has no memory for this graph.")
        with suppress(FileNotFoundError):
            (self._folder / "doom").unlink()
            self.fault = "An illegal memory access was encountered."
        if (self._folder / "deaf").exists():
            graph = replace(graph, steps=[graph.steps[0], graph.steps[-1]])
        super().replay(graph)
