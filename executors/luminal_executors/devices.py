"""What every device and every loaded model can do, whether on a CPU or on a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from luminal_executors.artifact import Artifact
from luminal_executors.signature import Array


@dataclass(frozen=True)
class Run:
    outputs: dict[str, Array]
    execution_ns: int
    """From the first kernel's start to the last one's end."""


class Model(Protocol):
    """A loaded artifact. It holds the graph's state, if there is any."""

    def run(
        self, inputs: Mapping[str, Array], *, plan: int = -1, kernel_ns: Array | None = None
    ) -> Run:
        """One call.

        The other arguments are the compiler's: `plan` overrides the choice among the artifact's
        plans, and each kernel adds its time to its place in the int64 array `kernel_ns`.
        """

    def close(self) -> None:
        """Give back the code, the weights and the state."""


class Device(Protocol):
    """Calls from several threads take turns."""

    @property
    def memory_bytes(self) -> int:
        """All of its memory, used or not."""

    def load(self, artifact: Artifact) -> Model:
        """An artifact that has never run is verified first."""

    def load_draft(self, folder: Path, manifest: Mapping[str, Any]) -> Model:
        """Code that the compiler is still trying out."""
