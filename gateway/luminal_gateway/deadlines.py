"""How long a caller is willing to wait for an executor."""

import math

from fastapi import Request

from luminal_infra.errors import BadRequestError

HEADER = "X-Deadline-Seconds"


def patience_of(request: Request, most: float) -> float | None:
    if (text := request.headers.get(HEADER)) is None:
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise BadRequestError(f"{HEADER} is {text[:40]!r}. Send a positive number, such as 2.5.")
    return min(seconds, most)
