"""The HTTP server, to which a connection may be neither one too many nor slow for long."""

import asyncio
import resource
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import uvicorn
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from luminal_gateway.errors import error_response
from luminal_infra.errors import UnavailableError
from luminal_infra.settings import Settings

STRIDE_BYTES = 256 * 1024
"""What a client must send, or read, within each period of patience."""

DRAIN_SECONDS = 10
_HEAD_BYTES = 64 * 1024


def http_server(
    app: ASGIApp, settings: Settings, certificate: Path | None, key: Path | None
) -> uvicorn.Server:
    protocol: Any = partial(_Connection, settings)
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        http=protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # The ledger has every request, and says more.
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,  # Longer than clients keep a connection, so that they close first.
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    return uvicorn.Server(config)


def allow_open_files(settings: Settings) -> None:
    """A shell allows 1,024 by default, or 256 on a Mac."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * settings.max_connections + 1024
    if allowed != resource.RLIM_INFINITY and allowed < wanted:
        with suppress(ValueError):  # macOS has a ceiling that it does not report.
            within = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
            resource.setrlimit(resource.RLIMIT_NOFILE, (within, most))


class _Connection(HttpToolsProtocol):
    """Uvicorn by itself waits for a client for ever, and takes headers of any size."""

    def __init__(self, settings: Settings, **context: Any) -> None:
        super().__init__(**context)
        self._most = settings.max_connections
        self._patience = settings.client_timeout_seconds
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._head: int | None = 0  # The bytes so far, until the headers are complete.
        self._stride = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()
        if len(self.connections) > 2 * self._most:  # Even a refusal takes a file for a while.
            transport.abort()
        elif len(self.connections) > self._most:
            self.app = self._turn_away

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for name in list(self._timers):
            self._cancel(name)

    def data_received(self, data: bytes) -> None:
        if self.transport.is_closing():
            return
        self._stride += len(data)
        if self._stride >= STRIDE_BYTES or "request" not in self._timers:
            self._await_request()
        # Never more of a head than it may have, so that the parser's buffers stay small.
        while data and self._head is not None and not self.transport.is_closing():
            if not (room := _HEAD_BYTES - self._head):
                fault = f"The address and headers are over {_HEAD_BYTES:,} bytes; send less."
                self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, fault)
                return
            self._head += min(len(data), room)
            super().data_received(data[:room])
            data = data[room:]
        if data and not self.transport.is_closing():
            super().data_received(data)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if "request" not in self._timers:  # It came on the heels of another.
            self._await_request()

    def on_headers_complete(self) -> None:
        self._head = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._head = 0
        self._cancel("request")
        if self.cycle.response_complete:  # It was refused before its end, and is idle from now.
            self._await_request()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.transport.is_closing():
            self._await_reading()

    def timeout_keep_alive_handler(self) -> None:
        super().timeout_keep_alive_handler()
        self._await_reading()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._await_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        if not self.transport.is_closing():
            self._cancel("reading")

    def _await_request(self) -> None:
        self._cancel("request")
        self._stride = 0
        self._timers["request"] = self.loop.call_later(self._patience, self._stalled)

    def _await_reading(self) -> None:
        self._cancel("reading")
        self._timers["reading"] = self.loop.call_later(self._patience, self.transport.abort)

    def _cancel(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()

    def _stalled(self) -> None:
        if self._is_our_turn():
            self._await_request()
        elif self._head == 0:  # It has asked nothing, and would take a refusal for its next answer.
            self.timeout_keep_alive_handler()
        else:
            self._refuse(
                HTTPStatus.REQUEST_TIMEOUT,
                f"The request came too slowly. Send at least {STRIDE_BYTES:,} bytes of it every "
                f"{self._patience:g} s.",
            )

    def _is_our_turn(self) -> bool:
        if not self.cycle or self.cycle.response_complete:
            return False
        between_requests = self._head is not None
        return between_requests or self.flow.read_paused or self.cycle.waiting_for_100_continue

    def _refuse(self, status: HTTPStatus, fault: str) -> None:
        """It is only closed if another answer is on its way, or has gone already."""
        cycle, in_body = self.cycle, self._head is None
        if not cycle or (not cycle.response_started if in_body else cycle.response_complete):
            body = error_response(
                HTTPException(status, fault), (self.scope or {}).get("path", "")
            ).body
            self.transport.write(
                f"HTTP/1.1 {status} {status.phrase}\r\nconnection: close\r\n"
                f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n".encode()
                + body
            )
        self.transport.close()
        self._await_reading()

    async def _turn_away(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = UnavailableError(
            f"The gateway has its limit of {self._most:,} connections. Reuse yours, or retry.",
            code="too_many_connections",
        )
        response = error_response(error, scope["path"])
        response.headers["Connection"] = "close"
        await response(scope, receive, send)
