"""From a source to a live model: export, upload, deploy, wait."""

from __future__ import annotations

import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from numpy.typing import ArrayLike

from luminal.client import lookups
from luminal.client import records as r
from luminal.client.devices import check_offered, device_names
from luminal.client.samples import write_samples
from luminal.client.steps import Call, Steps, blocking, fetch, order, parse, send
from luminal.client.uploading import Report, upload
from luminal.errors import CompileError, FormatError, InputError

if TYPE_CHECKING:
    from luminal import Graph
    from luminal.bundle import Bundle

Wait: TypeAlias = Literal["optimized", "live", "none"]

_POLL_SECONDS = {"compiling": 0.2, "optimizing": 1.0}


def deploy(
    source: str | os.PathLike[str] | Graph,
    name: str | None = None,
    *,
    device: str | Sequence[str] | None = None,
    budget: float = 60,
    precision: r.Precision = "exact",
    samples: Sequence[Mapping[str, ArrayLike]] = (),
    weights: str | None = None,
    max_context: int | None = None,
    replace: bool = False,
    promote: bool = True,
    wait: Wait = "optimized",
    progress: Report | None = None,
) -> Steps[r.Deployment]:
    """Deploy a graph, or anything that `luminal.load` takes. A repeat changes nothing.

    `device` may name several, in order of preference. `samples` are real inputs, on which the
    precision "fast" judges its error. `max_context` is a chat model's longest prompt and reply
    together, and so bounds its cache. `weights` is as for `luminal.load`. Without `promote`, only
    NAME@VERSION reaches the version.
    """
    if wait not in get_args(Wait):
        raise InputError(f"Cannot wait for {wait!r}; use one of {', '.join(get_args(Wait))}.")
    report = progress or (lambda _: None)
    options = {"device": device, "budget": budget, "precision": precision, "replace": replace}
    wanted = order(
        r.NewDeployment, name="", graph="", max_context=max_context, promote=promote, **options
    )
    # A bad login or device should show before a long export and upload, not after.
    status = yield from lookups.status()
    offered = [pool.device for pool in status.pools]
    check_offered(device_names(wanted.device) or [status.default_device], offered, status.warnings)
    with tempfile.TemporaryDirectory(prefix="luminal-") as scratch:
        file = yield from _export(source, weights, wanted, Path(scratch), report)
        graph = yield from upload(file, report)
        samples_id = (yield from _upload_samples(samples, Path(scratch))) if samples else None
    name = _default_name(graph, source) if name is None else name
    wanted = wanted.model_copy(update={"name": name, "graph": graph.id, "samples": samples_id})
    deployment = yield from fetch(r.Deployment, "POST", "/api/deployments", wanted)
    awaited = {"optimized": ("compiling", "optimizing"), "live": ("compiling",), "none": ()}[wait]
    while deployment.state in awaited:
        report(deployment.progress or r.Progress(stage="queue", fraction=0))
        yield partial(time.sleep, _POLL_SECONDS[deployment.state])
        before, deployment = deployment, (yield from lookups.deployment(deployment.reference))
        if (before.state, deployment.state) == ("compiling", "optimizing"):
            report(r.Progress(stage="live", fraction=1, detail=f"answering at {deployment.url}"))
    if deployment.state == "failed":
        raise CompileError(f"{deployment.reference} did not compile: {deployment.error}")
    if deployment.error and wait == "optimized" and budget > deployment.budget:
        raise CompileError(
            f"{deployment.reference} answers requests, but its search failed: {deployment.error}"
        )
    return deployment


def _export(
    source: str | os.PathLike[str] | Graph,
    weights: str | None,
    wanted: r.NewDeployment,
    scratch: Path,
    report: Report,
) -> Steps[Path]:
    """A file to upload, of a model that fits its devices."""
    from luminal import lmg, sources

    if not isinstance(source, str | os.PathLike):
        if weights is not None:
            raise InputError("A graph's weights are chosen as it is loaded; pass them to lm.load.")
        bundle = yield from blocking(source.bundle)
    elif (path := Path(source)).suffix == ".lmg" and path.is_file() and weights is None:
        if stored := (yield from blocking(partial(_read_if_known, path))):
            yield from _check_fit(stored, wanted)
        return path
    else:
        report(r.Progress(stage="export", fraction=0, detail=os.fspath(source)))
        load = partial(sources.load_bundle, os.fspath(source), weights, scratch=scratch)
        bundle = yield from blocking(load)
    yield from _check_fit(bundle, wanted)
    yield partial(lmg.write, bundle, scratch / "graph.lmg")
    return scratch / "graph.lmg"


def _read_if_known(file: Path) -> Bundle | None:
    from luminal import lmg

    try:
        return lmg.read(file)
    except FormatError:  # The platform is the judge of a file: it may know a newer format.
        return None


def _check_fit(bundle: Bundle, wanted: r.NewDeployment) -> Steps[object]:
    from luminal.client.footprints import footprint

    needs = footprint(bundle, wanted.precision)
    fit = r.Fit(footprint=needs, device=wanted.device, max_context=wanted.max_context)
    return fetch(object, "POST", "/api/fit", fit)


def _upload_samples(samples: Sequence[Mapping[str, ArrayLike]], scratch: Path) -> Steps[str]:
    file = scratch / "samples.safetensors"
    yield partial(write_samples, file, samples)
    call = Call("POST", "/api/samples", content=(yield from blocking(file.read_bytes)))
    return parse(r.StoredSamples, (yield from send(call))).id


def _default_name(graph: r.StoredGraph, source: object) -> str:
    stem = Path(source).stem if isinstance(source, str | os.PathLike) else ""
    wording = (graph.name or stem).rpartition("/")[2]
    if not (name := re.sub(r"[^A-Za-z0-9._-]+", "-", wording).strip("._-")[:100]):
        raise InputError("This graph has no name of its own; give the deployment one.")
    return name
