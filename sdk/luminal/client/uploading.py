"""Sending a graph: only the pieces that the organisation lacks, so a second try resumes."""

import hashlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeAlias

from luminal.client.pieces import Missing, Upload, contents, cut
from luminal.client.records import Progress, StoredGraph
from luminal.client.steps import ApiError, Call, Steps, UnreachableError, blocking, fetch, send

Report: TypeAlias = Callable[[Progress], object]

_PAUSES = (0.2, 1, 2, 4, 8, 15, 15, 15, 30, 30)  # Long enough, together, for a gateway to restart.
_PASSING = (409, 502, 503, 504)  # A 409 says that a piece has expired meanwhile.


def upload(file: Path, report: Report) -> Steps[StoredGraph]:
    digest, whole = yield from blocking(partial(_survey, file))
    pauses, least = iter(_PAUSES), len(whole.pieces)
    while True:
        try:
            if stored := (yield from _stored(digest)):
                return stored
            missing = (yield from fetch(Missing, "POST", "/api/uploads", whole)).missing
            if len(missing) < least:  # The last try got somewhere, so patience starts anew.
                pauses, least = iter(_PAUSES), len(missing)
            yield from _send(file, whole, set(missing), report)
            return (yield from fetch(StoredGraph, "POST", "/api/uploads/finish", whole))
        except (UnreachableError, ApiError) as error:
            lasting = isinstance(error, ApiError) and error.status not in _PASSING
            if lasting or (pause := next(pauses, None)) is None:
                raise
            report(Progress(stage="reconnect", fraction=0, detail=str(error)))
            yield partial(time.sleep, pause)


def _survey(file: Path) -> tuple[str, Upload]:
    with file.open("rb") as stream, ThreadPoolExecutor(1) as thread:
        pieces = thread.submit(cut, file)
        return hashlib.file_digest(stream, "sha256").hexdigest(), Upload(pieces=pieces.result())


def _stored(digest: str) -> Steps[StoredGraph | None]:
    try:
        return (yield from fetch(StoredGraph, "GET", f"/api/graphs/{digest}"))
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def _send(file: Path, whole: Upload, missing: set[str], report: Report) -> Steps[None]:
    size = sum(piece.size for piece in whole.pieces)
    new = sum({piece.id: piece.size for piece in whole.pieces if piece.id in missing}.values())
    spared = f" of {size / 1e6:.1f} MB; the rest is there already" if size - new > 1e5 else ""
    report(Progress(stage="upload", fraction=0, detail=f"{new / 1e6:.1f} MB{spared}"))
    done, unsent = 0, contents(file, whole.pieces, missing)
    while read := (yield from blocking(lambda: next(unsent, None))):
        piece, content = read
        yield from send(Call("PUT", f"/api/uploads/pieces/{piece.id}", content=content))
        done += piece.size
        detail = f"{done / 1e6:.0f} of {new / 1e6:.0f} MB"
        report(Progress(stage="upload", fraction=done / new, detail=detail))
