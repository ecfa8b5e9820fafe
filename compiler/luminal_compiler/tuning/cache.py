"""What earlier searches found, kept on disk by kernel, sizes, device and compiler version."""

import hashlib
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from luminal_compiler.terms import Sizes
from luminal_compiler.tuning.space import Choice, Space

_log = logging.getLogger(__name__)


class _Entry(BaseModel):
    knobs: dict[str, str]
    budget: float


@dataclass(frozen=True)
class ScheduleCache:
    """An entry only names options of a space, so a stale or damaged one cannot make wrong code."""

    folder: Path
    device: str

    def recall(self, kernel: str, space: Space) -> tuple[Choice, float] | None:
        """The best schedule known, and the budget of the search that found it."""
        try:
            entry = self._read(kernel, space.sizes)
            choice = tuple(
                [*map(str, options)].index(entry.knobs[name]) if len(options) > 1 else 0
                for name, options in space.knobs.items()
            )
        except (OSError, ValidationError, KeyError, ValueError):
            return None
        return choice, entry.budget

    def remember(self, kernel: str, space: Space, choice: Choice, budget: float) -> None:
        self._write(kernel, space.sizes, _Entry(knobs=space.describe(choice), budget=budget))

    def recall_partition(self, kernels: str, sizes: Sizes) -> tuple[str, float] | None:
        """The partition that a finished search took instead of these kernels, and its budget."""
        with suppress(OSError, ValidationError, KeyError):
            entry = self._read(kernels, sizes)
            return entry.knobs["partition"], entry.budget
        return None

    def remember_partition(self, kernels: str, sizes: Sizes, name: str, budget: float) -> None:
        self._write(kernels, sizes, _Entry(knobs={"partition": name}, budget=budget))

    def _read(self, key: str, sizes: Sizes) -> _Entry:
        return _Entry.model_validate_json(self._path(key, sizes).read_bytes())

    def _write(self, key: str, sizes: Sizes, entry: _Entry) -> None:
        path = self._path(key, sizes)
        draft = path.with_suffix(f".{os.getpid()}")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            draft.write_text(entry.model_dump_json())
            draft.replace(path)
        except OSError as error:
            _log.warning("Could not keep a schedule for later compiles: %s", error)

    def _path(self, key: str, sizes: Sizes) -> Path:
        key = repr((self.device, key, dict(sizes)))
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
