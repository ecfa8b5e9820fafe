"""How a caller names a model, and what it is told if there is none."""

import re
from dataclasses import dataclass
from typing import Self

from luminal.client.records import NAME_PATTERN
from luminal_infra.errors import BadRequestError, NotFoundError

_REFERENCE = re.compile(rf"({NAME_PATTERN})(?::([A-Za-z0-9]{{1,20}}))?(?:@([1-9][0-9]{{0,8}}))?")


@dataclass(frozen=True)
class Reference:
    """NAME[:DEVICE][@VERSION]."""

    name: str
    device: str | None = None
    number: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _REFERENCE.fullmatch(text)):
            raise no_such_model(text)
        name, device, number = match.groups()
        return cls(name, device and device.lower(), int(number) if number else None)

    @classmethod
    def whole(cls, text: str) -> Self:
        if (reference := cls.parse(text)).device:
            raise BadRequestError(
                f"This applies to all of a version's devices; leave out ':{reference.device}'."
            )
        return reference

    def __str__(self) -> str:
        device = f":{self.device}" if self.device else ""
        return f"{self.name}{device}@{self.number}" if self.number else f"{self.name}{device}"


def no_such_model(reference: str) -> NotFoundError:
    hint = "`luminal models` lists them"
    if "@" in reference:
        hint += ", and `luminal history NAME` their versions"
    return NotFoundError(f"No model {reference[:200]!r}; {hint}.", code="model_not_found")
