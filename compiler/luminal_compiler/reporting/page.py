"""`luminal explain --html`: one page, with no script and nothing to fetch."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from luminal_compiler.reporting import wording
from luminal_compiler.reporting.report import PlanReport, Report

_WIDTH, _HEIGHT = 560, 120


def render(title: str, report: Report, sources: Mapping[str, str]) -> str:
    loader = PackageLoader(__package__, ".")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return pages.get_template("page.html").render(
        title=title, report=report, sources=sources, wording=wording, plot=_plot
    )


def _plot(plan: PlanReport) -> dict[str, object]:
    """The best time against the search's, as steps."""
    (end, final), shares = plan.history[-1], [share for _, share in plan.history]
    top, bottom = max(shares), min(*shares, 0.9)
    points = [
        (at / (end or 1) * _WIDTH, (top - share) / (top - bottom) * _HEIGHT)
        for at, share in plan.history
    ]
    return {
        "path": f"M0 {points[0][1]:.1f}" + "".join(f"H{x:.1f}V{y:.1f}" for x, y in points[1:]),
        "top": wording.duration(plan.ns * top / final),
        "bottom": wording.duration(plan.ns * bottom / final),
        "end": f"{end:.0f} s",
        "width": _WIDTH,
        "height": _HEIGHT,
    }
