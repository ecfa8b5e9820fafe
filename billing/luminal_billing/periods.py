"""Hours, days and months of UTC. Every period includes its start and excludes its end."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from luminal.client.billing import Span

SPANS: tuple[Span, ...] = ("month", "day", "hour")
EARLIEST, LATEST = datetime(1000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
"""There is room around these to step and to round."""


def floor(moment: datetime, span: Span) -> datetime:
    at = moment.astimezone(UTC)
    day, hour = 1 if span == "month" else at.day, at.hour if span == "hour" else 0
    return datetime(at.year, at.month, day, hour, tzinfo=UTC)


def following(moment: datetime, span: Span) -> datetime:
    """The start of the span after the one that holds `moment`."""
    hours = {"hour": 1, "day": 24, "month": 31 * 24}[span]
    return floor(floor(moment, span) + timedelta(hours=hours), span)


def ceiling(moment: datetime, span: Span) -> datetime:
    return moment if floor(moment, span) == moment else following(moment, span)


def month_of(moment: datetime) -> tuple[datetime, datetime]:
    """The start of a moment's month, and of the next."""
    return floor(moment, "month"), following(moment, "month")


def month_name(moment: datetime) -> str:
    """Such as 2030-03. These names sort as their months do."""
    at = moment.astimezone(UTC)
    return f"{at.year}-{at.month:02}"


def month_named(name: str) -> tuple[datetime, datetime]:
    return month_of(datetime(int(name[:4]), int(name[5:]), 1, tzinfo=UTC))


def steps(start: datetime, end: datetime, span: Span) -> Iterator[datetime]:
    """The start of each span that the period touches."""
    moment = floor(start, span)
    while max(moment, start) < end:
        yield moment
        moment = following(moment, span)


def tiles(
    start: datetime, end: datetime, spans: Sequence[Span] = SPANS
) -> list[tuple[Span | None, datetime, datetime]]:
    """Cut a period into runs of the longest spans that fit. A ragged edge has the span None."""
    if start >= end:
        return []
    if not spans:
        return [(None, start, end)]
    span, *shorter = spans
    first, last = ceiling(start, span), floor(end, span)
    if first >= last:
        return tiles(start, end, shorter)
    return [*tiles(start, first, shorter), (span, first, last), *tiles(last, end, shorter)]
