"""Stage 6: turn plans and their schedules into files that an executor can load."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeAlias, TypeVar

from luminal.ir import primitives
from luminal.ir.program import Program
from luminal_compiler import manifest, weights
from luminal_compiler.lowering.plan import Plan, places
from luminal_compiler.reporting.report import Resources, Roofline
from luminal_compiler.tiles import Kernel
from luminal_compiler.tuning.estimator import Estimator
from luminal_compiler.tuning.space import Choice, Space
from luminal_compiler.weights import Packed

Manifest: TypeAlias = dict[str, Any]

SOURCES = "source"
_WEIGHTS = "weights.bin"


class Source(Protocol):
    @property
    def name(self) -> str:
        """From a hash of the text."""

    @property
    def text(self) -> str: ...


SpaceT = TypeVar("SpaceT", bound=Space)
SourceT = TypeVar("SourceT", bound=Source)


@dataclass(frozen=True)
class Scheduled:
    plan: Plan
    choices: Mapping[Kernel, Choice]


class Workshop(ABC, Generic[SpaceT, SourceT]):
    """The weights go to `folder`, once. Code may be built from them any number of times."""

    suffix: ClassVar[str]
    """Of the files that its toolchain compiles."""

    def __init__(self, program: Program, folder: Path) -> None:
        self.program, self.folder = program, folder
        self._states = {
            state: weights.natural(primitives.constant(state.initial))
            for state in program.states.values()
            if not state.is_blank
        }
        self._signature = manifest.signature(program)
        self._offsets: dict[Packed, int] = {}
        self._spaces: dict[tuple[Plan, Kernel], SpaceT] = {}
        self._sources: dict[tuple[SpaceT, Choice], SourceT] = {}

    @property
    def weights(self) -> Path:
        return self.folder / _WEIGHTS

    def stock(self, plans: Sequence[Plan]) -> None:
        """Pack the weights that these plans read, and no others."""
        read = (place for plan in plans for action in plan.actions for place in places(action))
        needed = [*(place for place in read if isinstance(place, Packed)), *self._states.values()]
        if not self.weights.exists() or self._offsets.keys() != set(needed):
            self.weights.unlink(missing_ok=True)
            self._offsets = weights.write(self.weights, needed)

    def space(self, plan: Plan, kernel: Kernel) -> SpaceT:
        if (plan, kernel) not in self._spaces:
            self._spaces[plan, kernel] = self._space(plan, kernel)
        return self._spaces[plan, kernel]

    def source(self, space: SpaceT, choice: Choice) -> SourceT:
        if (space, choice) not in self._sources:
            self._sources[space, choice] = self._print(space, choice)
        return self._sources[space, choice]

    def sources(self, scheduled: Scheduled) -> dict[Kernel, SourceT]:
        plan, choices = scheduled.plan, scheduled.choices
        return {x: self.source(self.space(plan, x), choices[x]) for x in plan.kernels}

    def spills(self, space: SpaceT, choice: Choice) -> int:
        """The bytes that its registers could not hold, where the toolchain tells."""
        resources = self.resources(self.source(space, choice))
        return resources.spilled_bytes if resources else 0

    def prepare(self, model: Sequence[Scheduled]) -> None:
        """Start to compile what `build` will need."""
        self.start(text for name, text in self.files(model).items() if name.endswith(self.suffix))

    def build(self, model: Sequence[Scheduled], folder: Path) -> Manifest:
        """Build the code in `folder`. The manifest's paths are relative to that."""
        self.prepare(model)
        (folder / SOURCES).mkdir(exist_ok=True)
        for name, text in self.files(model).items():
            (folder / SOURCES / name).write_text(text)
        return {
            **self._build(model, folder),
            "signature": self._signature,
            "weights": _WEIGHTS if folder == self.folder else str(self.weights),
            "states": [
                {
                    "bytes": state.initial.nbytes,
                    "offset": None if state.is_blank else self._offsets[self._states[state]],
                }
                for state in self.program.states.values()
            ],
            "paging": manifest.paging(self.program),
        }

    def resources(self, source: SourceT) -> Resources | None:
        """What a kernel takes of the device, where the toolchain tells."""
        return None

    @abstractmethod
    def estimator(self, space: SpaceT) -> Estimator[SpaceT]: ...

    @abstractmethod
    def start(self, texts: Iterable[str]) -> None:
        """Have these sources compiled in the background."""

    @abstractmethod
    def files(self, model: Sequence[Scheduled]) -> dict[str, str]:
        """The generated code, by file name."""

    @abstractmethod
    def roofline(self) -> Roofline: ...

    @abstractmethod
    def _space(self, plan: Plan, kernel: Kernel) -> SpaceT: ...

    @abstractmethod
    def _print(self, space: SpaceT, choice: Choice) -> SourceT: ...

    @abstractmethod
    def _build(self, model: Sequence[Scheduled], folder: Path) -> Mapping[str, Any]:
        """Write the native code, and give the device's own part of the manifest."""


AnyWorkshop: TypeAlias = Workshop[Any, Any]
