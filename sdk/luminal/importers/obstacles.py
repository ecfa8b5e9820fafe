"""Everything that keeps a model from being imported, told at once rather than one at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from luminal.errors import LuminalError, UnsupportedError

_PLACES_SHOWN = 3


class Obstacles:
    """An importer notes each here, skips what depends on it, and goes on to find the rest."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, str], list[str]] = {}

    def add(self, operator: str, place: str, reason: str = "Luminal has no such operator.") -> None:
        self._places.setdefault((operator, reason), []).append(place)

    @contextmanager
    def noting(self, operator: str, place: str) -> Iterator[None]:
        """Turn a `LuminalError` from lowering one operator into an obstacle."""
        try:
            yield
        except LuminalError as error:
            self.add(operator, place, str(error))

    def refuse(self, model: str) -> None:
        """Raise `UnsupportedError` if there is any obstacle."""
        if not self._places:
            return
        lines = [f"Cannot import {model}. Rewrite or remove these operators:"]
        for (operator, reason), found in self._places.items():
            places = list(dict.fromkeys(found))
            lines += [f"  {operator}: {reason}", *(f"    at {p}" for p in places[:_PLACES_SHOWN])]
            if len(places) > _PLACES_SHOWN:
                lines.append(f"    and at {len(places) - _PLACES_SHOWN} more")
        raise UnsupportedError("\n".join(lines))
