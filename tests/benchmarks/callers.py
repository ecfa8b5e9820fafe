"""HTTP clients that take as little as they can of the cores that they share with the server."""

import asyncio
import json
import re
import ssl
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import numpy as np


@dataclass(frozen=True)
class Target:
    url: str
    key: str = ""
    tls: ssl.SSLContext | None = None

    @classmethod
    def of(cls, platform, key=None):
        login = platform.login
        return cls(login.url, key or login.api_key, login.ssl_context())

    def with_key(self, key):
        return replace(self, key=key)


@dataclass(frozen=True)
class Reply:
    status: int
    ms: float
    timing: dict[str, float]
    """The milliseconds of `Server-Timing`."""
    body: bytes


@asynccontextmanager
async def connected(target):
    """Gives a function that posts JSON to a path."""
    address = urlsplit(target.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port, ssl=target.tls)
    headers = f"Host: {address.netloc}\r\nAuthorization: Bearer {target.key}\r\n"

    async def post(path, body):
        content, start = json.dumps(body).encode(), time.perf_counter()
        length = f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n"
        writer.write(f"POST {path} HTTP/1.1\r\n{headers}{length}\r\n".encode() + content)
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        answer = await _body(reader, head)
        timing = {name: float(ms) for name, ms in re.findall(r"(\w+);dur=([\d.]+)", head)}
        return Reply(int(head[9:12]), (time.perf_counter() - start) * 1e3, timing, answer)

    try:
        yield post
    finally:
        writer.close()


async def _body(reader, head):
    if length := re.search(r"content-length: (\d+)", head):
        return await reader.readexactly(int(length[1]))
    chunks = []
    while not chunks or chunks[-1]:
        chunks.append((await reader.readexactly(int(await reader.readline(), 16) + 2))[:-2])
    return b"".join(chunks)


async def once(target, path, body):
    async with connected(target) as post:
        reply = await post(path, body)
    assert reply.status == 200, reply.body
    return reply


async def for_a_while(target, requests, clients, seconds, pause=0.0):
    """Each client sends the next of `requests`, a path and a body, when its last is answered."""
    end = time.monotonic() + seconds

    async def call():
        replies = []
        async with connected(target) as post:
            while time.monotonic() < end:
                reply = await post(*next(requests))
                assert reply.status == 200, reply.body
                replies.append(replace(reply, body=b""))
                await asyncio.sleep(pause)
        return replies

    return [
        x for replies in await asyncio.gather(*(call() for _ in range(clients))) for x in replies
    ]


def percentile(replies, rank):
    return float(np.percentile([reply.ms for reply in replies], rank))
