"""The phrases that the text and the page of `luminal explain` share."""

from collections.abc import Iterator

from luminal_compiler.reporting.report import (
    FastReport,
    KernelReport,
    PlanReport,
    Report,
    Resources,
    Roofline,
)

_BARS = "▁▂▃▄▅▆▇█"
_COLUMNS = 24


def duration(ns: float) -> str:
    for scale, unit in ((1e9, "s"), (1e6, "ms")):
        if ns >= scale:
            return f"{ns / scale:.3g} {unit}"
    return f"{ns / 1e3:.3g} µs"


def time(ns: float, report: Report) -> str:
    """An estimate is marked as one wherever it stands."""
    return duration(ns) if report.measured else f"~{duration(float(f'{ns:.2g}'))}"


def facts(report: Report) -> Iterator[tuple[str, str]]:
    yield "Device", report.device
    if not report.measured:
        yield "Times", "not measured: that device was not at hand. Those with ~ are estimates"
    if report.roofline:
        yield "Roofline", _rates(report.roofline)
    yield "Search", _search(report)
    if report.pending_checks:
        yield "Error", "not measured yet: it is checked on the device before it first serves"
    elif (error := report.error) is not None:
        yield "Error", f"{error:.1e} of the outputs' range, against the reference interpreter"
    elif report.fast is None or not report.fast.formats:
        yield "Error", "not measured: the graph refused every made-up input"
    yield "Precision", _precision(report.fast) if report.fast else "exact"
    if report.encoder_fast:
        yield "Encoder", _precision(report.encoder_fast)


def _rates(peak: Roofline) -> str:
    if peak.measured:
        rates = f"{peak.flops_per_ns:.0f} GFLOP/s in float32, {peak.bytes_per_ns:.0f} GB/s"
        return f"{rates}; caches, skipped masks, narrow formats or noise can beat it"
    formats = {"float32": peak.flops_per_ns, **peak.tensor_flops_per_ns}
    rates = ", ".join(f"{rate / 1e3:.0f} in {name}" for name, rate in formats.items())
    return f"the maker's figures: {peak.bytes_per_ns:.0f} GB/s; TFLOP/s: {rates}"


def _search(report: Report) -> str:
    if not report.budget or not report.measured:
        return "none: the cost model's schedules"
    failed = f", of which {report.failed_trials} crashed or hung" if report.failed_trials else ""
    spilled = f"; {report.spilled_trials} more spilled registers" if report.spilled_trials else ""
    return f"{report.trials} schedules timed in {report.search_seconds:.0f} s{failed}{spilled}"


def _precision(fast: FastReport) -> str:
    if not fast.formats:
        return f"fast, but all stayed exact: {fast.note}"
    used = ", ".join(f"{count} × {name}" for name, count in fast.formats.items())
    error = "to be checked" if fast.error is None else f"{fast.error:.1e}"
    return f"fast: {used}; {fast.measure} {error} on {fast.note}, where {fast.limit:g} is allowed"


def heading(plan: PlanReport, report: Report) -> str:
    sizes = ", ".join(f"{name} = {size}" for name, size in plan.sizes.items()) or "Fixed sizes"
    sizes = f"The {plan.graph}. {sizes}" if plan.graph else sizes
    gain = f", {1 / plan.history[-1][1]:.2f}× the default's speed" if plan.history else ""
    doubt = "" if report.measured else " (estimated)"
    return f"{sizes}: {time(plan.ns, report)}{doubt}{gain}; tiles fused {plan.partition}"


def details(kernel: KernelReport) -> Iterator[tuple[str, str]]:
    yield "rules", ", ".join(kernel.rules) or "none"
    yield "schedule", ", ".join(f"{knob} {option}" for knob, option in kernel.schedule.items())
    if kernel.resources:
        yield "uses", ", ".join(_uses(kernel.resources))


def _uses(used: Resources) -> Iterator[str]:
    yield f"{used.threads} threads of {used.registers} registers"
    yield f"{used.shared_bytes / 1024:.3g} KiB of shared memory"
    yield f"{used.spilled_bytes} bytes spilled" if used.spilled_bytes else "no spills"
    if used.stack_bytes:
        yield f"{used.stack_bytes} bytes of stack"
    if used.tensor_cores:
        yield f"tensor cores in {used.tensor_cores}"


def roofline(kernel: KernelReport, peak: Roofline | None) -> str:
    """The least time that the device's peak rates allow, as a share of the time measured."""
    if peak is None or not kernel.ns:
        return "–"
    cores = kernel.resources.tensor_cores if kernel.resources else None
    compute = kernel.flops / (peak.tensor_flops_per_ns[cores] if cores else peak.flops_per_ns)
    memory = kernel.nbytes / peak.bytes_per_ns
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
