"""Uploading graphs, whole or in pieces, and samples."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from fastapi import APIRouter, Request

from luminal.bundle import TextTask
from luminal.client.pieces import Missing, Piece, Upload
from luminal.client.records import StoredGraph, StoredSamples
from luminal.client.samples import read_samples
from luminal.errors import FormatError, UnsupportedError
from luminal_gateway import texts
from luminal_gateway.services import Services, TheCaller, TheServices
from luminal_infra.errors import BadRequestError, UnavailableError
from luminal_scheduler.served import read_servable

router = APIRouter(prefix="/api", tags=["Uploads"])

_FILE = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string"}}}}}
_WRITE_BYTES = 2**20


@router.post("/uploads")
def begin_upload(upload: Upload, services: TheServices, caller: TheCaller) -> Missing:
    """List a .lmg file's pieces, and learn which to send. Ask again to resume."""
    caller.require("deploy")
    return Missing(missing=services.scheduler.graphs.pieces.announce(caller.org_id, upload.pieces))


@router.put("/uploads/pieces/{piece_id}", status_code=204, openapi_extra=_FILE)
async def upload_piece(
    piece_id: str, request: Request, services: TheServices, caller: TheCaller
) -> None:
    caller.require("deploy")
    async with _received(request, services, "piece") as (digest, file):
        if digest != piece_id:
            raise BadRequestError(
                f"The body's SHA-256 is {digest}, which is not the piece's id. If the file "
                "changed during its upload, start again."
            )
        await asyncio.to_thread(services.scheduler.graphs.pieces.put, caller.org_id, digest, file)


@router.post("/uploads/finish")
def finish_upload(upload: Upload, services: TheServices, caller: TheCaller) -> StoredGraph:
    """The pieces are joined, and checked whole before they are kept as a graph."""
    caller.require("deploy")
    pieces = services.scheduler.graphs.pieces
    with _scratch_file(services, "upload.lmg") as file:
        graph_id = pieces.join(caller.org_id, upload.pieces, file)
        try:
            return _accept(services, caller.org_id, graph_id, file, upload.pieces)
        except (FormatError, UnsupportedError):
            pieces.abandon(caller.org_id, upload.pieces)
            raise


@router.post("/graphs", openapi_extra=_FILE)
async def upload_graph(request: Request, services: TheServices, caller: TheCaller) -> StoredGraph:
    """The body is a .lmg file. It is checked whole before it is kept."""
    caller.require("deploy")
    async with _received(request, services, "upload.lmg") as (graph_id, file):
        return await asyncio.to_thread(_accept, services, caller.org_id, graph_id, file)


@router.get("/graphs/{graph_id}")
def get_graph(graph_id: str, services: TheServices, caller: TheCaller) -> StoredGraph:
    caller.require("deploy")
    return services.scheduler.graphs.renew(caller.org_id, graph_id)


@router.post("/samples", openapi_extra=_FILE)
async def upload_samples(
    request: Request, services: TheServices, caller: TheCaller
) -> StoredSamples:
    """The body is a safetensors file, in which input `x` of sample 0 is the tensor `0/x`."""
    caller.require("deploy")
    async with _received(request, services, "samples.safetensors") as (samples_id, file):
        if not await asyncio.to_thread(read_samples, file):
            raise BadRequestError("The file holds no samples.")
        keep = services.scheduler.graphs.add_samples
        await asyncio.to_thread(keep, caller.org_id, samples_id, file)
    return StoredSamples(id=samples_id)


@contextmanager
def _scratch_file(services: Services, name: str) -> Iterator[Path]:
    try:
        with services.scheduler.storage.scratch() as scratch:
            yield Path(scratch) / name
    except OSError as error:
        raise UnavailableError(f"The platform cannot store the upload: {error.strerror}.") from None


@asynccontextmanager
async def _received(
    request: Request, services: Services, name: str
) -> AsyncIterator[tuple[str, Path]]:
    """The body's SHA-256, and a file of it that lasts as long as this block."""
    digest, pending = hashlib.sha256(), bytearray()

    def flush() -> None:
        digest.update(pending)
        stream.write(pending)
        pending.clear()

    with _scratch_file(services, name) as file:
        with file.open("wb") as stream:
            async for chunk in request.stream():
                pending.extend(chunk)
                if len(pending) >= _WRITE_BYTES:
                    await asyncio.to_thread(flush)
            flush()
        yield digest.hexdigest(), file


def _accept(
    services: Services, org_id: int, graph_id: str, file: Path, pieces: Sequence[Piece] = ()
) -> StoredGraph:
    graph = read_servable(file)
    if isinstance(graph.bundle.task, TextTask):
        texts.tokenizer_of(graph)
    return services.scheduler.graphs.add(org_id, graph_id, file, graph, pieces)
