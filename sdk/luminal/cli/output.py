"""Results go to stdout, and all else to stderr. No text is ever read as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

Report = Callable[[str, float, str], None]
"""Takes a stage, how much of it is done, and a detail."""


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(printable(text), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=lambda r: r.model_dump(mode="json")), flush=True)


def show_page(page: str, file: Path | None, *, as_json: bool) -> None:
    if file is not None:
        file.write_text(page, "utf-8")
        say(f"Wrote {file}.")
    if as_json:
        show_json({"html": page} if file is None else {"path": str(file)})
    elif file is None:
        show(page)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Plain columns that are never wrapped or cut, so that ids can be copied."""
    lines = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    if not lines:
        say(empty)
        return
    lines = [list(header), *lines] if header else lines
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    # What follows a line break goes under the last column, or it could pass for another row.
    hanging = "\n" + " " * sum(width + 2 for width in widths[:-1])
    for line in lines:
        show("  ".join(map(str.ljust, line, widths)).rstrip().replace("\n", hanging))


def fail(error: Exception, *, as_json: bool) -> NoReturn:
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"Cannot use {error.filename}: {error.strerror}."
    if not isinstance(error, BrokenPipeError):
        say(f"Error: {message}")
        if as_json:
            show_json({"error": message})
    sys.exit(1)


def printable(text: str) -> str:
    """Names come from other users; a terminal must not obey what is in them."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def duration(ns: int) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if ns >= size:
            return f"{ns / size:.2f} {unit}"
    return f"{ns} ns"


@contextmanager
def progress() -> Iterator[Report]:
    """On a terminal, a bar per stage. Elsewhere, a line as each stage starts."""
    if not sys.stderr.isatty():
        yield _announce_stages()
        return
    from rich import progress as bars
    from rich.console import Console

    display = bars.Progress(
        bars.SpinnerColumn(finished_text="✓"),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=24),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[detail]}", style="dim", markup=False),
        console=Console(stderr=True),
        refresh_per_second=4,  # Drawing shares the cores with the search's measurements.
    )

    def finish() -> None:
        for task in display.tasks[-1:]:
            display.update(task.id, completed=1, total=1)

    def report(stage: str, fraction: float, detail: str) -> None:
        if not display.tasks or display.tasks[-1].description != stage:
            finish()
            display.add_task(stage, total=None, detail="")
        done = min(fraction, 0.999)
        task = display.tasks[-1].id
        display.update(task, completed=done, total=1 if done else None, detail=printable(detail))

    with display:
        yield report
        finish()


def _announce_stages() -> Report:
    current = None

    def report(stage: str, _: float, detail: str) -> None:
        nonlocal current
        if stage != current:
            current = stage
            say(f"{stage}: {detail}" if detail else stage)

    return report
