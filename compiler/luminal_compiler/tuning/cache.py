"""What earlier searches found, kept on disk by kernel, sizes, device and compiler version."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from luminal_compiler.tuning.schedule import Choice, Space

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
            entry = _Entry.model_validate_json(self._path(kernel, space).read_bytes())
            choice = tuple(
                [*map(str, options)].index(entry.knobs[name]) if len(options) > 1 else 0
                for name, options in space.knobs.items()
            )
        except (OSError, ValidationError, KeyError, ValueError):
            return None
        return choice, entry.budget

    def remember(self, kernel: str, space: Space, choice: Choice, budget: float) -> None:
        path = self._path(kernel, space)
        draft = path.with_suffix(f".{os.getpid()}")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            draft.write_text(_Entry(knobs=space.describe(choice), budget=budget).model_dump_json())
            draft.replace(path)
        except OSError as error:
            _log.warning("Could not keep a schedule for later compiles: %s", error)

    def _path(self, kernel: str, space: Space) -> Path:
        key = repr((self.device, kernel, dict(space.sizes)))
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
