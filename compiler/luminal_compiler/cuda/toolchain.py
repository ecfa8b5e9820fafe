"""Run NVRTC, which needs no GPU. It is imported only here, so a CPU install can do without it."""

import platform
import re
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from luminal.errors import CompileError
from luminal.extras import install_command
from luminal_compiler import jobs

RUNTIME = Path(__file__).with_name("runtime")

# A result from the driver's own cache would come without ptxas's report.
_FLAGS = ("--std=c++17", "--fmad=false", "--ptxas-options=-v", "--no-cache")
_PRODUCT = re.compile(r"mma\.sync\.aligned\.\w+\.row\.col\.\w+\.(\w+)")
_FORMATS = {"f16": "f16", "bf16": "bf16", "tf32": "tf32", "s8": "int8", "u8": "int8"}


@dataclass(frozen=True)
class Cubin:
    """A source as machine code. The figures are for one thread."""

    data: bytes
    registers: int
    stack_bytes: int
    spilled_bytes: int
    tensor_cores: str | None
    """The format of its first product on them."""


def start(text: str, architecture: str) -> Future[Cubin]:
    """Have `text` built in the background, for an architecture such as `sm_90`."""
    return jobs.once((architecture, text), partial(_build, text, architecture))


@cache
def headers() -> dict[str, str]:
    return {path.name: path.read_text() for path in sorted(RUNTIME.glob("*.cuh"))}


@cache
def find_nvrtc() -> Any:
    if platform.system() == "Darwin":
        raise CompileError("NVIDIA has no NVRTC for a Mac. Deploy to a platform that has the GPU.")
    try:
        nvrtc = import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()  # The library itself is loaded on first use.
    except (ImportError, RuntimeError, OSError) as error:
        raise CompileError(
            f"Compiling for a GPU needs NVRTC, which did not load ({str(error).splitlines()[0]}). "
            f"Run: {install_command('cuda')}"
        ) from error
    return nvrtc


def _build(text: str, architecture: str) -> Cubin:
    nvrtc = find_nvrtc()
    names, texts = ([x.encode() for x in side] for side in zip(*headers().items(), strict=True))
    flags = [flag.encode() for flag in (f"--gpu-architecture={architecture}", *_FLAGS)]
    create = nvrtc.nvrtcCreateProgram
    (program,) = _checked(create(text.encode(), b"kernel.cu", len(names), texts, names))
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = _fetch(program, "ProgramLog").decode(errors="replace").rstrip("\0")
        if failed:
            raise CompileError(
                f"NVRTC could not build the generated code for {architecture}. If it is CUDA 13's, "
                f"this is a bug in Luminal; please report it with the graph. It said:\n{log[:2000]}"
            )
        data, product = _fetch(program, "CUBIN"), _PRODUCT.search(_fetch(program, "PTX").decode())
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return Cubin(
        data,
        registers=_reported(r"Used (\d+) registers", log),
        stack_bytes=_reported(r"(\d+) bytes stack frame", log),
        spilled_bytes=_reported(r"(\d+) bytes spill stores", log),
        tensor_cores=_FORMATS[product[1]] if product else None,
    )


def _fetch(program: Any, what: str) -> bytes:
    (size,) = _checked(getattr(find_nvrtc(), f"nvrtcGet{what}Size")(program))
    buffer = bytearray(size)
    _checked(getattr(find_nvrtc(), f"nvrtcGet{what}")(program, buffer))
    return bytes(buffer)


def _checked(returned: tuple[Any, ...]) -> list[Any]:
    status, *results = returned
    if status:
        raise CompileError(f"NVRTC failed with {status.name}; free some memory and try again.")
    return results


def _reported(figure: str, log: str) -> int:
    """The largest for any function. One that is missing must not pass for zero."""
    if not (found := re.findall(figure, log)):
        raise CompileError(f"NVRTC did not report a kernel's resources. It said:\n{log[:2000]}")
    return max(map(int, found))
