"""The phrases that the text and the page of `luminal explain` share."""

from collections.abc import Iterator

from luminal_compiler.reporting.report import KernelReport, PlanReport, Report, Roofline

_BARS = "▁▂▃▄▅▆▇█"
_COLUMNS = 24


def duration(ns: float) -> str:
    for scale, unit in ((1e9, "s"), (1e6, "ms")):
        if ns >= scale:
            return f"{ns / scale:.3g} {unit}"
    return f"{ns / 1e3:.3g} µs"


def facts(report: Report) -> Iterator[tuple[str, str]]:
    yield "Device", f"{report.cpu}, {report.target}, {report.threads} threads"
    if peak := report.roofline:
        rates = f"{peak.flops_per_ns:.0f} GFLOP/s in float32, {peak.bytes_per_ns:.0f} GB/s"
        yield "Roofline", f"{rates}; caches, skipped masks, narrow formats or noise can beat it"
    search = f"{report.trials} schedules timed in {report.search_seconds:.0f} s"
    failed = f", of which {report.failed_trials} crashed or hung" if report.failed_trials else ""
    yield "Search", search + failed if report.budget else "none: the cost model's schedules"
    if (error := report.error) is not None:
        yield "Error", f"{error:.1e} of the outputs' range, against the reference interpreter"
    elif report.fast is None or not report.fast.formats:
        yield "Error", "not measured: the graph refused every made-up input"
    if (fast := report.fast) is None:
        yield "Precision", "exact"
    elif not fast.formats:
        yield "Precision", f"fast, but all stayed exact: {fast.note}"
    else:
        used = ", ".join(f"{count} × {name}" for name, count in fast.formats.items())
        limit = f"{fast.measure} {fast.error:.1e} on {fast.note}, where {fast.limit:g} is allowed"
        yield "Precision", f"fast: {used}; {limit}"


def heading(plan: PlanReport) -> str:
    sizes = ", ".join(f"{name} = {size}" for name, size in plan.sizes.items()) or "Fixed sizes"
    gain = f", {1 / plan.history[-1][1]:.2f}× the default's speed" if plan.history else ""
    return f"{sizes}: {duration(plan.ns)}{gain}; tiles fused {plan.partition}"


def details(kernel: KernelReport) -> Iterator[tuple[str, str]]:
    yield "rules", ", ".join(kernel.rules) or "none"
    yield "schedule", ", ".join(f"{knob} {option}" for knob, option in kernel.schedule.items())


def roofline(kernel: KernelReport, peak: Roofline | None) -> str:
    """The least time that the device's peak rates allow, as a share of the time taken."""
    if peak is None or not kernel.ns:
        return "–"
    compute, memory = kernel.flops / peak.flops_per_ns, kernel.nbytes / peak.bytes_per_ns
    return f"{max(compute, memory) / kernel.ns:.0%} {'compute' if compute >= memory else 'memory'}"


def sparkline(plan: PlanReport) -> str:
    """The best time at even intervals, from the default's down to the best found."""
    if not plan.history:
        return ""
    end, lowest = plan.history[-1][0], min(share for _, share in plan.history)
    highest, bars = max(share for _, share in plan.history), []
    for column in range(_COLUMNS):
        share = [share for at, share in plan.history if at <= end * (column / (_COLUMNS - 1))][-1]
        bars.append(_BARS[round((share - lowest) / ((highest - lowest) or 1) * (len(_BARS) - 1))])
    return f"{''.join(bars)} {end:.0f} s"
