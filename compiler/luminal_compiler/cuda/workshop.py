"""The CUDA back end as the pipeline sees it: a cubin for each kernel, beside its source."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from luminal.errors import UnsupportedError
from luminal.ir.program import Program
from luminal_compiler.backend import Backend
from luminal_compiler.child import CHILD
from luminal_compiler.cuda import toolchain
from luminal_compiler.cuda.estimate import Estimator
from luminal_compiler.cuda.kernels import print_kernel
from luminal_compiler.cuda.manifest import Launches
from luminal_compiler.cuda.schedule import Space
from luminal_compiler.cuda.source import INDEX_LIMIT, Source
from luminal_compiler.lowering.machine import gpu_machine
from luminal_compiler.lowering.plan import Plan
from luminal_compiler.manifest import size
from luminal_compiler.reporting.report import Resources, Roofline
from luminal_compiler.tiles import Kernel
from luminal_compiler.tuning.buckets import GPU_LOADS, deciding
from luminal_compiler.tuning.space import Choice
from luminal_compiler.workshop import SOURCES, Manifest, Scheduled, Workshop
from luminal_executors import NoDeviceError, open_device
from luminal_executors.cuda import driver, manifest, sampling
from luminal_executors.gpus import Gpu

_MOST_SIZES = 64  # As `Call` has room for.
_LOOKING_SECONDS = 120


def cuda_backend(gpu: Gpu) -> Backend:
    """Only the child process ever touches the GPU, since a kernel that fails there spoils it."""
    version = ".".join(map(str, toolchain.find_nvrtc().nvrtcVersion()[1:]))
    present = CHILD.call(_LOOKING_SECONDS, _present, gpu)
    name = f"{gpu.name} on {present}" if present else gpu.name
    return Backend(
        title=f"{name}, {gpu.architecture}, NVRTC {version}",
        machine=gpu_machine(gpu.capability),
        loads=GPU_LOADS,
        workshop=lambda program, folder, tf32: CudaWorkshop(program, folder, gpu, tf32),
        open=partial(open_device, gpu.name) if present else None,
        has_tf32=gpu.capability >= 80,
    )


def _present(gpu: Gpu) -> str | None:
    """The name of this machine's GPU, if it runs code for `gpu`. Asking takes no memory."""
    try:
        identity = driver.connect().identity
    except NoDeviceError:
        return None
    return identity.name if identity.capability == gpu.capability else None


class CudaWorkshop(Workshop[Space, Source]):
    suffix = ".cu"

    def __init__(self, program: Program, folder: Path, gpu: Gpu, tf32: bool = False) -> None:
        if len(program.bindings) > _MOST_SIZES:
            raise UnsupportedError(
                f"The graph has {len(program.bindings)} dynamic sizes, and a GPU's kernels take "
                f"{_MOST_SIZES}. Fix some of them, or give those that are equal one name."
            )
        super().__init__(program, folder)
        self._gpu, self._tf32 = gpu, tf32

    def estimator(self, space: Space) -> Estimator:
        return Estimator(space)

    def start(self, texts: Iterable[str]) -> None:
        for text in texts:
            toolchain.start(text, self._gpu.architecture)

    def cubin(self, text: str) -> toolchain.Cubin:
        return toolchain.start(text, self._gpu.architecture).result()

    def resources(self, source: Source) -> Resources:
        cubin = self.cubin(source.text)
        return Resources(
            threads=source.threads,
            shared_bytes=source.shared_bytes,
            registers=cubin.registers,
            stack_bytes=cubin.stack_bytes,
            spilled_bytes=cubin.spilled_bytes,
            tensor_cores=cubin.tensor_cores,
        )

    def files(self, model: Sequence[Scheduled]) -> dict[str, str]:
        texts = self._texts(self._launches(model))
        return {f"{name}.cu": text for name, text in texts.items()} | toolchain.headers()

    def roofline(self) -> Roofline:
        gpu, half = self._gpu, 1e3 * self._gpu.half_tflops
        newer = {"tf32": half / 2, "bf16": half} if gpu.capability >= 80 else {}
        return Roofline(
            flops_per_ns=1e3 * gpu.float_tflops,
            bytes_per_ns=gpu.bytes_per_ns,
            measured=False,
            tensor_flops_per_ns={**newer, "f16": half, "int8": 2 * half},
        )

    def _space(self, plan: Plan, kernel: Kernel) -> Space:
        copies = max(launch.copies for launch, _ in plan.launches() if launch.kernel == kernel)
        return Space(kernel, plan.sizes, self._gpu, copies, self._tf32)

    def _print(self, space: Space, choice: Choice) -> Source:
        return print_kernel(space, choice)

    def _build(self, model: Sequence[Scheduled], folder: Path) -> Manifest:
        launches = self._launches(model)
        for name, text in self._texts(launches).items():
            (folder / _code(name)["cubin"]).write_bytes(self.cubin(text).data)
        return {
            "device": self._gpu.name,
            "target": {"name": self._gpu.name, "architecture": self._gpu.architecture},
            "port_bytes": launches.port_bytes,
            "kernels": {name: _kernel(source) for name, source in launches.sources.items()},
            "plans": launches.plans,
            "deciding": deciding(self.program),
            "index_limit": INDEX_LIMIT,
            **({"sampler": _code(sampling.SOURCE.stem)} if self.program.paging else {}),
        }

    def _launches(self, model: Sequence[Scheduled]) -> Launches:
        launches = Launches(self.program, self._offsets)
        for scheduled in model:
            launches.add(scheduled.plan, self.sources(scheduled))
        return launches

    def _texts(self, launches: Launches) -> dict[str, str]:
        texts = {name: source.text for name, source in launches.sources.items()}
        if self.program.paging:
            texts[sampling.SOURCE.stem] = sampling.SOURCE.read_text()
        return texts


def _code(name: str) -> manifest.Code:
    return {"cubin": f"{SOURCES}/{name}.cubin", "source": f"{SOURCES}/{name}.cu"}


def _kernel(source: Source) -> manifest.Kernel:
    return {
        **_code(source.name),
        "threads": source.threads,
        "blocks": size(source.blocks),
        "shared_bytes": source.shared_bytes,
        "scratch_bytes": size(source.scratch_bytes),
    }
