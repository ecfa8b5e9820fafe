"""What every device and every loaded model can do, whether on a CPU or on a GPU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from luminal_executors.artifact import Artifact
from luminal_executors.signature import Array


@dataclass(frozen=True)
class Run:
    outputs: dict[str, Array]
    execution_ns: int
    """From the first kernel's start to the last one's end."""


class Draw(NamedTuple):
    """How to choose a token from a row of logits."""

    seed: int = 0
    """64 bits, and others for each token."""
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


@dataclass(frozen=True)
class Drawn:
    rows: list[int | Array]
    """For each row its token, or else its logits."""
    execution_ns: int


class Model(Protocol):
    """A loaded artifact. It holds the graph's state, if there is any."""

    def run(
        self, inputs: Mapping[str, Array], *, plan: int = -1, kernel_ns: Array | None = None
    ) -> Run:
        """One call.

        The other arguments are the compiler's: `plan` overrides the choice among the artifact's
        plans, and each kernel adds its time to its place in the int64 array `kernel_ns`.
        """

    def states(self) -> list[Array]:
        """A copy of the bytes of each state."""

    def close(self) -> None:
        """Give back the code, the weights and the state."""


@runtime_checkable
class SamplingModel(Protocol):
    """One whose logits are far from the host, and which can draw tokens where they are."""

    def sample(self, inputs: Mapping[str, Array], draws: Sequence[Draw | None]) -> Drawn:
        """A step of generation. A row comes back whole if it has no draw, or no token can win."""


class Device(Protocol):
    """Calls from several threads take turns."""

    reclaim: Callable[[], bool]
    """Its owner's way to close an idle model, and say whether there was one.

    A GPU that is out of memory calls it, holding no lock, and tries again for as long as it helps.
    """

    @property
    def memory_bytes(self) -> int:
        """All of its memory, used or not."""

    def load(self, artifact: Artifact) -> Model:
        """An artifact that has never run is verified first."""

    def load_draft(self, folder: Path, manifest: Mapping[str, Any]) -> Model:
        """Code that the compiler is still trying out."""
