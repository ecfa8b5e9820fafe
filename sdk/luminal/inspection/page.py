"""A graph as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template

from luminal.bundle import Bundle
from luminal.inspection.facts import inspect, scaled
from luminal.inspection.steps import Repeat, Step, fold, steps

_ROW, _BOX_HEIGHT, _BOX_WIDTH, _LANE, _MARGIN = 62, 44, 560, 12, 16
_MOST_CHARACTERS = 72


def html(bundle: Bundle, sizes: Mapping[str, int] | None = None) -> str:
    """The figures of `inspect`, and the graph drawn with its repeated blocks folded."""
    facts = inspect(bundle, sizes)
    rows = (f"<dt>{label}</dt><dd>{escape(value)}</dd>" for label, value in facts.rows())
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(facts.name or "Graph"),
        facts="\n".join(rows),
        drawing=_drawing(*fold(steps(bundle.main, facts.sizes))),
    )


def _drawing(shown: Sequence[Step], repeats: Sequence[Repeat]) -> str:
    """Steps run down the page. An edge that skips steps takes a lane on the left."""
    lanes = _lanes(shown)
    left = _MARGIN + _LANE * (max(lanes.values(), default=0) + 2)
    width, height = left + _BOX_WIDTH + 90, _top(len(shown))
    shapes = [
        *map(_frame, repeats),
        *_edges(shown, lanes),
        *(_box(index, step) for index, step in enumerate(shown)),
    ]
    return (
        f'<svg viewBox="{-left} 0 {width} {height}" width="{width}" role="img" '
        f'aria-label="The steps of the graph">{"".join(shapes)}</svg>'
    )


def _lanes(shown: Sequence[Step]) -> dict[int, int]:
    """A lane for each step that is read further down. Short edges get the inner lanes."""
    last_reader = {s: i for i, step in enumerate(shown) for s in step.sources if i > s + 1}
    occupied: list[set[int]] = []
    lanes = {}
    for source in sorted(last_reader, key=lambda source: last_reader[source] - source):
        span = range(source, last_reader[source])
        lane = next((n for n, rows in enumerate(occupied) if rows.isdisjoint(span)), len(occupied))
        if lane == len(occupied):
            occupied.append(set())
        occupied[lane].update(span)
        lanes[source] = lane
    return lanes


def _edges(shown: Sequence[Step], lanes: Mapping[int, int]) -> Iterator[str]:
    for index, step in enumerate(shown):
        for source in step.sources:
            if source == index - 1:
                path = f"M32 {_top(source) + _BOX_HEIGHT}V{_top(index)}"
                yield f'<path class="edge" d="{path}m-4 -6l4 6l4 -6"/>'
            else:
                x = -_LANE * (lanes[source] + 2)
                path = f"M0 {_top(source) + 31}H{x}V{_top(index) + 13}H0"
                yield f'<path class="edge" d="{path}m-6 -4l6 4l-6 4"/>'


def _frame(repeat: Repeat) -> str:
    y, height = _top(repeat.start) - 7, repeat.length * _ROW - 4
    return (
        f'<g class="repeat"><rect x="-8" y="{y}" width="{_BOX_WIDTH + 88}" height="{height}" '
        f'rx="10"/><text x="{_BOX_WIDTH + 12}" y="{y + 34}">× {repeat.count}</text></g>'
    )


def _box(index: int, step: Step) -> str:
    shapes = ["×".join(map(str, weight.shape)) for weight in step.weights]
    names = [weight.arg.name for weight in step.weights if weight.arg.name]
    detail = step.result + (f"   weights {', '.join(shapes)}" if shapes else "")
    cost = scaled(step.flops, "FLOP") if step.flops else ""
    tooltip = escape("\n".join((step.label, detail, *names)))
    return (
        f'<g class="step {step.kind}" transform="translate(0 {_top(index)})">'
        f'<title>{tooltip}</title><rect width="{_BOX_WIDTH}" height="{_BOX_HEIGHT}" rx="7"/>'
        f'<text class="label" x="12" y="18">{_fitted(step.label, _MOST_CHARACTERS - 14)}</text>'
        f'<text class="cost" x="{_BOX_WIDTH - 12}" y="18">{cost}</text>'
        f'<text class="detail" x="12" y="35">{_fitted(detail, _MOST_CHARACTERS)}</text></g>'
    )


def _top(index: int) -> int:
    return _MARGIN + index * _ROW


def _fitted(text: str, length: int) -> str:
    return escape(text if len(text) <= length else f"{text[: length - 1]}…")
