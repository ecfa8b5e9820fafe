"""All that the executor asks of a GPU. There is one stream, and work on it runs in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from luminal_executors.signature import Array

Handle: TypeAlias = Any
"""A kernel, a graph or an event. It lasts for as long as something refers to it."""


class Span(NamedTuple):
    """Memory on the device."""

    address: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> "Span":
        assert 0 <= offset <= offset + nbytes <= self.nbytes
        return Span(self.address + offset, nbytes)


NULL = Span(0, 0)


@dataclass(frozen=True)
class Identity:
    name: str
    """As the maker spells it, such as `NVIDIA H100 80GB HBM3`."""
    capability: int
    memory_bytes: int


class Driver(Protocol):
    """One thread at a time may use it.

    A method raises `OutOfMemoryError` if it lacks memory, and `DeviceLostError` if the device can
    do no more work in this process. A kernel's own failure may show only in a later call.
    """

    @property
    def identity(self) -> Identity: ...

    def free_bytes(self) -> int: ...

    def allocate(self, nbytes: int) -> Span:
        """At least one byte, aligned to 256. It holds whatever was there before."""

    def free(self, span: Span) -> None:
        """All of what `allocate` gave."""

    def pin(self, nbytes: int) -> Array:
        """Bytes on the host that the device can copy by itself."""

    def upload(self, to: Span, pinned: Array) -> None:
        """Both are as long. `pinned` must stay as it is until `synchronize`."""

    def download(self, pinned: Array, source: Span) -> None:
        """Both are as long. `pinned` has the bytes only after `synchronize`."""

    def zero(self, span: Span) -> None: ...

    def load(self, name: str, cubin: Path, source: Path, shared_bytes: int) -> Handle:
        """A kernel whose launches each take that much dynamic shared memory."""

    def launch(
        self, kernel: Handle, blocks: tuple[int, int], threads: int, arguments: Sequence[Span]
    ) -> None:
        """The kernel is given each span's address, and touches nothing outside the spans."""

    def capture(self, enqueue: Callable[[], None]) -> Handle:
        """A graph of what `enqueue` asks for, which may only `launch`, `zero` and `record`."""

    def replay(self, graph: Handle) -> None: ...

    def event(self) -> Handle: ...

    def record(self, event: Handle) -> None:
        """Only within a capture. Each replay then notes the time at which it gets here."""

    def elapsed_ns(self, start: Handle, end: Handle) -> int:
        """Only after `synchronize`."""

    def synchronize(self) -> None: ...


def connect() -> Driver:
    """The first GPU that this process may see. Raises `NoDeviceError` if there is none."""
    from luminal_executors.cuda import cupy_driver

    return cupy_driver.CupyDriver()
