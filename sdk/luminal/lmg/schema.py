"""The format's version and limits, and typed access to a manifest that may hold anything."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from luminal.errors import FormatError, LuminalError

VERSION = 1
MANIFEST_KEY = "luminal"

MAX_MANIFEST_BYTES = 32 << 20
MAX_ASSET_BYTES = 128 << 20
MAX_GRAPHS = 16
MAX_NODES = 250_000
MAX_SCAN_NESTING = 4
MAX_NAME_LENGTH = 1024
MAX_SIZE_NAMES = 64
MAX_DIM_DEPTH = 16
MAX_DIM_SYMBOLS = 256
MAX_CONDITION_SYMBOLS = 250_000
MAX_GUARDS = 4096
MAX_CONTEXT = 1 << 24
MAX_CACHE_BYTES_PER_TOKEN = 16 << 20
MAX_END_TOKENS = 256
MAX_TEMPLATE_BYTES = 256 << 10

T = TypeVar("T")

_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "an integer",
    str: "a string",
    list: "a list",
    dict: "an object",
}


class Record:
    """A JSON object. Each field is taken once, and `finish` refuses those that are left."""

    def __init__(self, value: object) -> None:
        self._fields: dict[str, Any] = dict(checked(value, dict, "it"))

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def raw(self, key: str) -> Any:
        if key not in self._fields:
            raise FormatError(f"{key!r} is missing")
        return self._fields.pop(key)

    def take(self, key: str, kind: type[T]) -> T:
        return checked(self.raw(key), kind, repr(key))

    def integers(self, key: str) -> list[int]:
        return [checked(item, int, f"an item of {key!r}") for item in self.take(key, list)]

    def name(self, key: str) -> str:
        return checked_name(self.take(key, str))

    def named(self, key: str) -> dict[str, Any]:
        """An object whose keys are names."""
        return {checked_name(name): value for name, value in self.take(key, dict).items()}

    def finish(self) -> None:
        for key in self._fields:
            raise FormatError(f"the field {key!r:.80} is unknown")


def checked(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise FormatError(f"{what} must be {_KINDS[kind]}")
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise FormatError(f"{what} does not fit in 64 bits")
    return value


def checked_name(name: str) -> str:
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise FormatError(
            f"the name {name!r:.80} is not 1 to {MAX_NAME_LENGTH} printable characters"
        )
    return name


def checked_text(value: object, what: str) -> str:
    text = checked(value, str, what)
    # JSON can spell half of a surrogate pair, which no reply could carry.
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise FormatError(f"{what} is not valid Unicode")
    return text


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise FormatError(f"it exceeds the limit of {limit:,} {what}")


@contextmanager
def at(place: str) -> Iterator[None]:
    """Report whatever is refused within as a fault of the file at `place`."""
    try:
        yield
    except LuminalError as fault:
        raise FormatError(f"{place}: {str(fault).rstrip('.'):.1000}") from None
