"""Print Markdown tables a row at a time."""

import time
from contextlib import contextmanager


@contextmanager
def timed(title):
    start = time.perf_counter()
    yield
    print(f"{title}: {time.perf_counter() - start:.1f} s", flush=True)


def heading(*cells):
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def row(*cells):
    """A float is in milliseconds."""
    texts = (
        f"{cell:.{2 if cell < 10 else 1 if cell < 100 else 0}f}"
        if isinstance(cell, float)
        else cell
        for cell in cells
    )
    print(f"| {' | '.join(texts)} |", flush=True)


def times(ratio):
    return f"{ratio:.2f}×"
