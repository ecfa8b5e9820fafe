"""A report as people read it: `luminal explain`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from luminal.errors import FormatError
from luminal_compiler.reporting import page, wording
from luminal_compiler.reporting.report import PlanReport, Report


@dataclass(frozen=True)
class Explanation:
    report: Report
    sources: Mapping[str, str]
    """The code of each kernel, by the path that the report gives."""

    def json(self) -> dict[str, Any]:
        return self.report.model_dump()

    def html(self, title: str = "Compiled model") -> str:
        """One page that needs nothing else."""
        return page.render(title, self.report, self.sources)

    def text(self) -> str:
        lines = [f"{label:<10} {fact}" for label, fact in wording.facts(self.report)]
        for plan in self.report.plans:
            lines += ["", *self._plan(plan)]
        return "\n".join(lines)

    def _plan(self, plan: PlanReport) -> Iterator[str]:
        yield wording.heading(plan, self.report)
        if curve := wording.sparkline(plan):
            yield f"Best time over the search: {curve}"
        yield f"{'time':>9} {'share':>5} {'runs':>5} {'roofline':>14}  kernel"
        for kernel in sorted(plan.kernels, key=lambda kernel: -kernel.likely_ns):
            time = wording.time(kernel.likely_ns, self.report)
            share = kernel.likely_ns / max(plan.ns, 1)
            roofline = wording.roofline(kernel, self.report.roofline)
            yield f"{time:>9} {share:>5.0%} {kernel.launches:>5} {roofline:>14}  {kernel.title}"
            for label, detail in (*wording.details(kernel), ("source", kernel.source)):
                yield f"{'':40}{label}: {detail}"


def explain(folder: str | Path) -> Explanation:
    """What the compiler chose for the artifact in `folder`."""
    folder = Path(folder)
    try:
        report = Report.read(folder)
        paths = {kernel.source for plan in report.plans for kernel in plan.kernels}
        return Explanation(report, {path: (folder / path).read_text() for path in paths})
    except (OSError, ValueError) as error:
        raise FormatError(
            f"{folder} holds no whole report ({str(error).splitlines()[0]}). "
            "Name a folder that `luminal compile` wrote."
        ) from None
