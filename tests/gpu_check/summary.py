"""The findings as a few lines. Ratios above 1 are in Luminal's favour."""

from tests.benchmarks import table

_BANDWIDTH_GOAL = 0.8
_MOST_FAULTS, _SLOWEST = 12, 3
_MEASURES = ("device_ns", "call_ns")


def faults(findings):
    """What fails the check. A rival that could not be timed does not, nor does a goal missed."""
    found = ["The bundle was made from other sources than these."] * findings["stale"]
    for name, record in (findings["small"] | findings["cases"]).items():
        found += [f"{name}: {fault}" for fault in record.get("wrong", ())]
        if "error" in record:
            trying = f" (while trying {record['trying']})" if record.get("trying") else ""
            found.append(f"{name}: {record['error']}{trying}")
    return found


def slowest(record):
    kernels = record.get("best", {}).get("kernels", [])
    return sorted(kernels, key=lambda kernel: -kernel["ns"])[:_SLOWEST]


def show(findings):
    for name, record in findings["cases"].items():
        for kernel in record["slowest"]:
            print(
                f"{name}: {kernel['ns'] / 1e3:.0f} us in {kernel['launches']} of {kernel['title']}"[
                    :150
                ]
            )
    print()
    for line in _remarks(findings):
        print(line[:240])
    ceilings = {name: x for name, x in findings["ceilings"].items() if name.endswith(("ns", "ops"))}
    print(f"\n{findings['gpu']}:", ", ".join(f"{name} {x:.0f}" for name, x in ceilings.items()))
    print("Milliseconds on the device / from host to host. PyTorch's are its best in any form.\n")
    table.heading("", "error", "default", "tuned", "eager", "torch.compile", "ratio", "goal")
    for name, record in findings["cases"].items():
        table.row(name, *_cells(record, ceilings))
    for name, record in findings["cases"].items():
        if record.get("bytes") and (best := record.get("best")):
            share = _share(record, ceilings)
            print(
                f"\n{name}: {1e9 / best['call_ns']:.0f} tokens/s, reading "
                f"{record['bytes'] / best['call_ns']:.0f} GB/s"
                + (f", or {share:.0%} of the copy (goal: {_BANDWIDTH_GOAL:.0%})" if share else "")
            )
    right = sum(not (x.get("wrong") or "error" in x) for x in findings["small"].values())
    kernels = [x for record in findings["cases"].values() for x in record.get("kernels", ())]
    others = [other for kernel in kernels for other in kernel["alternatives"]]
    print(
        f"\n{'FAILED' if findings['faults'] else 'PASSED'} in {findings['seconds']:.0f} s: "
        f"{right} of {len(findings['small'])} small cases and "
        f"{sum('measured_ns' in x for x in others)} of {len(others)} candidates were right.",
        flush=True,
    )


def _remarks(findings):
    for name, record in findings["cases"].items():
        for kind in ("eager", "compiled"):
            for form, rival in record[kind].items():
                title = f"{name}, PyTorch {kind} in {form}"
                if "error" in rival:
                    yield f"NOT TIMED {title}: {' '.join(rival['error'].split())}"
                elif rival.get("cuda_graph_skips"):
                    yield f"NOTE {title}: it ran without a CUDA graph"
                if not (distance := rival.get("distance") or 0) <= 3 * record.get("limit", 0):
                    yield f"NOTE {title}: it is itself {distance:.3g} from the reference"
    if "error" in findings["ceilings"]:
        yield f"NOT TIMED the ceilings: {findings['ceilings']['error']}"
    yield from (f"WRONG {' '.join(fault.split())}" for fault in findings["faults"][:_MOST_FAULTS])
    if (more := len(findings["faults"]) - _MOST_FAULTS) > 0:
        yield f"and {more} more"


def _cells(record, ceilings):
    best, (eager, compiled) = record.get("best"), (_best(record[x]) for x in ("eager", "compiled"))
    ratios = [compiled[x] / best[x] for x in _MEASURES] if best and compiled else []
    if record.get("wrong") or "error" in record:
        goal = "failed"
    elif record.get("bytes"):
        share = _share(record, ceilings)
        goal = "unknown" if share is None else "met" if share >= _BANDWIDTH_GOAL else "missed"
    elif not record["compiled"]:
        goal = "none"
    elif any("error" in x or x["cuda_graph_skips"] for x in record["compiled"].values()):
        goal = "unknown"  # To beat a rival at less than its best shows nothing.
    else:
        goal = "met" if min(ratios) > 1 else "missed"
    times = (
        " / ".join(f"{found[x] / 1e6:.3f}" for x in _MEASURES) if found else "-"
        for found in (record.get("default"), best, eager, compiled)
    )
    error = f"{best['distance']:.1e}" if best else "-"
    return error, *times, " / ".join(f"{x:.2f}" for x in ratios) or "-", goal


def _best(forms):
    timed = [x for x in forms.values() if "device_ns" in x]
    return {measure: min(x[measure] for x in timed) for measure in _MEASURES} if timed else None


def _share(record, ceilings):
    copy = ceilings.get("copy_bytes_per_ns")
    return copy and record["bytes"] / record["best"]["call_ns"] / copy
