"""Real sockets on loopback, with and without TLS, against the gateway's own HTTP server."""

import gzip
import json
import socket
import ssl
import threading
import time
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse

import pytest
import uvloop
from fastapi import Response

from luminal_gateway.connections import STRIDE_BYTES, http_server
from luminal_gateway.intake import Intake
from luminal_infra.certificates import self_signed
from tests.gateway.gateways import Gateway
from tests.platforms import eventually

PATIENCE = 1.5
LARGE = 32 * 2**20


class Server:
    def __init__(self, gateway, port, context, state, sockets):
        self.gateway, self._port, self._context = gateway, port, context
        self.connections, self._sockets = state.connections, sockets
        self.key = gateway.key("acme", "admin").key

    def connect(self):
        client = socket.create_connection(("127.0.0.1", self._port), timeout=20)
        if self._context:
            client = self._context.wrap_socket(client, server_hostname="127.0.0.1")
        return self._sockets.enter_context(client)

    def begin(self, line, length=0, key=None, client=None, coding="identity"):
        client = client or self.connect()
        headers = f"Authorization: Bearer {key or self.key}\r\nContent-Type: application/json"
        headers += f"\r\nContent-Encoding: {coding}"
        client.sendall(f"{line} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n".encode())
        return client


def answer(client):
    (response := HTTPResponse(client)).begin()
    return response


def refusal(client):
    response = answer(client)
    return response.status, json.load(response)["error"]["message"]


@pytest.fixture(params=["tls", "plain"])
def serving(request, database, tmp_path):
    @contextmanager
    def serve(**settings):
        gateway = Gateway(database, tmp_path, **{"client_timeout_seconds": PATIENCE} | settings)
        gateway.app.add_api_route("/large", lambda: Response(bytes(LARGE)))
        gateway.app.add_api_route("/slow", lambda: time.sleep(1.5 * PATIENCE))
        files = self_signed(tmp_path, ["127.0.0.1"]) if request.param == "tls" else (None, None)
        context = files[0] and ssl.create_default_context(cafile=files[0])
        server = http_server(gateway.app, gateway.services.settings, *files)
        listening = socket.create_server(("127.0.0.1", 0))
        port = listening.getsockname()[1]
        thread = threading.Thread(target=uvloop.run, args=[server.serve([listening])])
        thread.start()
        try:
            with ExitStack() as sockets:
                yield Server(gateway, port, context, server.server_state, sockets)
        finally:
            server.should_exit = True
            thread.join()

    return serve


def test_clients_that_stall_are_told_so_and_let_go(serving):
    with serving() as server:
        server.connect()
        (in_head := server.connect()).sendall(b"GET /health HTTP/1.1\r\nHost:")
        in_body = server.begin("POST /api/keys", length=100)
        refused = server.begin("POST /api/keys", length=100, key="wrong")
        server.begin("GET /large")
        assert refusal(refused)[0] == 401
        for _ in range(3):  # A trickle buys no time.
            time.sleep(PATIENCE / 6)
            for client in (in_head, in_body, refused):
                client.sendall(b" ")
        for client in (in_head, in_body):
            status, message = refusal(client)
            assert status == 408 and "too slowly" in message
        eventually(lambda: not server.connections, 20)


def test_neither_a_steady_client_nor_a_slow_answer_runs_out_of_time(serving):
    with serving() as server:
        waiting, reading = server.begin("GET /slow"), answer(server.begin("GET /large"))
        sending, read = server.begin("POST /api/uploads", length=8 * STRIDE_BYTES + 13), 0
        for _ in range(8):
            time.sleep(PATIENCE / 5)
            sending.sendall(b" " * STRIDE_BYTES)
            read += len(reading.read(LARGE // 8))
        sending.sendall(b'{"pieces":[]}')
        assert (answer(waiting).status, answer(sending).status, read) == (200, 200, LARGE)


def test_endless_headers_are_refused_also_after_a_good_request(serving):
    with serving() as server:
        client = server.begin(f"GET /health?{'x' * 60_000}")
        assert answer(client).read()
        client.sendall(b"GET /health HTTP/1.1\r\nCookie: " + b"x" * 66_000)
        assert refusal(client) == (431, "The address and headers are over 65,536 bytes; send less.")


def test_a_connection_too_many_is_refused_until_another_ends(serving):
    with serving(max_connections=2) as server:
        held = [server.begin("GET /health") for _ in range(2)]
        assert all(answer(client).read() for client in held)
        with server.begin("GET /health") as third:
            status, message = refusal(third)
        assert status == 503 and "limit of 2 connections" in message
        held[0].close()
        eventually(lambda: len(server.connections) == 1, 20)
        assert answer(server.begin("GET /health")).status == 200


def test_one_organisations_bodies_cannot_fill_the_memory(serving, monkeypatch):
    def hold(intake, org_id, size, hold=Intake._hold):
        hold(intake, org_id, size)
        held.append(size)

    def post(key=None):
        client = server.begin("POST /api/keys", length=600, key=key)
        client.sendall(b"{}".ljust(600))
        with client:
            return answer(client).status

    held = []
    monkeypatch.setattr(Intake, "_hold", hold)
    with serving(max_inbound_bytes=1000, client_timeout_seconds=60) as server:
        other = server.gateway.key("other", "admin").key
        assert [post(), post()] == [200, 200]
        (unfinished := server.begin("POST /api/keys", length=600)).sendall(b" " * 598)
        eventually(lambda: sum(held) == 600 + 600 + 598, 20)  # Or the next one might overtake it.
        assert post() == 429
        assert post(other) == 200
        unfinished.close()
        eventually(lambda: post() == 200, 20)


def test_a_compressed_body_counts_as_what_it_grows_to(serving):
    def post(size):
        body = gzip.compress(b"{}".ljust(size))
        client = server.begin("POST /v1/embeddings", length=len(body), coding="gzip")
        client.sendall(body)
        return answer(client).status

    with serving(max_inbound_bytes=1000) as server:
        assert [post(600), post(2000), post(600)] == [400, 429, 400]
