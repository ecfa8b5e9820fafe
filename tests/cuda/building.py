"""Build a program for a GPU as the search might, and load it on the emulated device."""

import math
import random
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from luminal_compiler import cases
from luminal_compiler.cuda.toolchain import Cubin
from luminal_compiler.cuda.workshop import CudaWorkshop
from luminal_compiler.lowering.machine import gpu_machine
from luminal_compiler.lowering.partition import Reach
from luminal_compiler.precision import choice
from luminal_compiler.terms import volume
from luminal_compiler.tuning.buckets import GPU_LOADS, choose_buckets
from luminal_compiler.workshop import Scheduled
from luminal_executors.cuda.device import CudaDevice
from luminal_executors.gpus import GPUS
from tests.compiler.building import plan_for
from tests.cuda.emulator.driver import EmulatedDriver

FEW_THREADS = 4096
"""A random schedule may not take more, or the emulator would spend its time on idle ones."""


class SourcesOnly(CudaWorkshop):
    """The emulator reads no cubin, so NVRTC's time can be saved."""

    def start(self, texts):
        pass

    def cubin(self, text):
        return Cubin(b"", registers=0, stack_bytes=0, spilled_bytes=0, tensor_cores=None)


@dataclass
class Built:
    folder: Path
    manifest: dict
    workshop: CudaWorkshop
    scheduled: Scheduled

    @property
    def plan(self):
        return self.scheduled.plan

    @property
    def sources(self):
        return list(self.workshop.sources(self.scheduled).values())

    def load(self, driver=None, *, exact_buckets=True):
        """With `exact_buckets` no buffer has bytes to spare, so the least overread is caught."""
        driver = driver or EmulatedDriver(self.manifest["device"])
        device = CudaDevice(driver, exact_buckets=exact_buckets)
        return device.load_draft(self.folder, self.manifest)


def narrowest(program, gpu="h100"):
    """What `fast` makes of it if no error stands in the way, with the interpreter never asked."""
    samples = cases.calls(program, choose_buckets(program)[0])
    words = gpu_machine(GPUS[gpu].capability).words
    with mock.patch.object(choice, "run_each", return_value=[]):
        return choice.choose_formats(program, words, samples, [], gpu=True)[0]


def plan(program, *, gpu="h100", sizes=None, **planning):
    """Tuned for `sizes`, by the graph's own names, or else for its largest bucket."""
    sizes = choose_buckets(program, GPU_LOADS)[-1] if sizes is None else sizes
    return plan_for(program, gpu_machine(GPUS[gpu].capability), sizes, **planning)


def threads(space, choice):
    chosen = space.chosen(choice)
    tiles = (
        -(-volume([axis], space.sizes) // chosen[f"tile {axis}"]) for axis in space.kernel.grid
    )
    return math.prod(tiles) * chosen["parts"] * chosen["threads"]


def build(program, folder, seed, *, gpu="h100", tf32=False, nvrtc=False, pin=None, **planning):
    """Every choice is drawn from `seed`. With None for that, each is the estimator's best.

    `pin(space)` gives the options that some knobs must take, by the knobs' names.
    """
    rng = random.Random(seed)
    reach = min(Reach) if seed is None else rng.choice(list(Reach))
    planned = plan(program, gpu=gpu, **{"reach": reach, **planning})
    folder.mkdir(exist_ok=True)
    workshop = (CudaWorkshop if nvrtc else SourcesOnly)(program, folder, GPUS[gpu], tf32)
    workshop.stock([planned])

    def choose(space):
        for knob, option in pin(space).items() if pin else ():
            assert option in space.knobs[knob]
            space.knobs[knob] = (option,)
        if seed is None:
            return next(workshop.estimator(space).ranked())
        draws = [tuple(map(rng.randrange, map(len, space.knobs.values()))) for _ in range(40)]
        few = (choice for choice in draws if threads(space, choice) <= FEW_THREADS)
        return next(few, None) or min(draws, key=lambda choice: threads(space, choice))

    choices = {kernel: choose(workshop.space(planned, kernel)) for kernel in planned.kernels}
    scheduled = Scheduled(planned, choices)
    return Built(folder, workshop.build([scheduled], folder), workshop, scheduled)
