"""Bodies as they arrive: none too large, and no organisation's too many at once."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import Message, Receive, Scope

from luminal.client.pieces import PIECE_BYTES
from luminal_gateway.errors import as_http
from luminal_gateway.json_limits import check_structure
from luminal_infra.errors import BadRequestError, OverloadedError, TooLargeError
from luminal_infra.settings import Settings

_TO_DISK = ("/api/graphs", "/api/samples", "/api/uploads/pieces/")
_CONTROL_BYTES = 64 * 1024


class Intake:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._held = Counter[int]()

    @contextmanager
    def limited(
        self, receive: Receive, scope: Scope, declared: int, org_id: int
    ) -> Iterator[Receive]:
        """A body that goes to memory counts against its organisation until the block ends.

        Whoever decompresses it gives the size of the result to `hold_bytes`, in the scope's state.
        """
        path = scope["path"]
        limit, in_memory = self._limit(path), not path.startswith(_TO_DISK)
        received = held = 0
        order = bytearray() if in_memory and _is_control(path) else None

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._hold(org_id, size)

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += (size := len(message.get("body", b"")))
            if received > limit:
                raise as_http(_too_large(limit))
            if size and in_memory:
                hold(size)
            if order is not None:
                order.extend(message.get("body", b""))
                if not message.get("more_body"):
                    _check_order(bytes(order))
            return message

        if declared > limit:
            raise _too_large(limit)
        scope["state"]["hold_bytes"] = hold
        try:
            yield counting
        finally:
            self._held[org_id] -= held

    def _hold(self, org_id: int, size: int) -> None:
        self._held[org_id] += size
        if self._held[org_id] > (most := self._settings.max_inbound_bytes):
            fault = f"Your requests in progress have over {most:,} bytes. Send fewer at once."
            raise as_http(OverloadedError(fault))

    def _limit(self, path: str) -> int:
        if path == "/api/graphs":
            return self._settings.max_graph_bytes
        if path.startswith("/api/uploads"):
            return PIECE_BYTES
        small = _is_control(path) and not path.startswith(_TO_DISK)
        return _CONTROL_BYTES if small else self._settings.max_request_bytes


def _is_control(path: str) -> bool:
    return path.startswith("/api/") and not path.startswith("/api/jobs/")


def _check_order(body: bytes) -> None:
    """FastAPI parses the control plane's JSON, and so `parse_json` never sees it."""
    try:
        check_structure(body.decode(json.detect_encoding(body), "replace").encode())
    except BadRequestError as error:
        raise as_http(error) from None


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"The body is over the limit of {limit:,} bytes; send less.")
