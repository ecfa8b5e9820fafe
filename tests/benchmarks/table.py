"""Print Markdown tables a row at a time."""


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
