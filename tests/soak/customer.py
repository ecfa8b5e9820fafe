"""One customer's mixed traffic. Each habit checks its own answer."""

import itertools
import random
import socket
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np

from tests.e2e import graphs

SPEECH = Path(__file__).parents[2] / "examples" / "speech.ogg"
TOPICS = ("rivers", "bread", "gravity", "chess", "volcanoes", "sleep", "trains", "bees")


class Customer:
    def __init__(self, platform, client, http):
        self.login, self.client, self.http = platform.login, client, http
        self.done = Counter()
        self.answered = set()
        self._versions = itertools.count(2)

    def habits(self):
        """Each with the seconds to rest after it."""
        return [
            (self.chat, 2),
            (self.stream, 2),
            (self.leave_a_stream, 2),
            (self.embed, 0.2),
            (self.transcribe, 10),
            (self.infer, 0.05),
            (self.submit_a_job, 2),
            (self.err, 0.2),
            (self.leave_a_request, 0.5),
            (self.deploy, 30),
        ]

    def chat(self):
        reply = self._post("/v1/chat/completions", json=_question(n=2)).json()
        assert all(choice["message"]["content"] for choice in reply["choices"])

    def stream(self):
        reply = self._post("/v1/chat/completions", json=_question(stream=True))
        assert reply.text.endswith("data: [DONE]\n\n") and '"error"' not in reply.text

    def leave_a_stream(self):
        question = _question(stream=True, max_tokens=400, ignore_eos=True)
        with self.http.stream("POST", "/v1/chat/completions", json=question) as reply:
            list(itertools.islice(reply.raise_for_status().iter_lines(), random.randrange(8)))

    def embed(self):
        texts = [" ".join(random.choices(TOPICS, k=random.randint(1, 60))) for _ in range(3)]
        reply = self._post("/v1/embeddings", json={"model": "minilm", "input": texts}).json()
        lengths = np.linalg.norm([each["embedding"] for each in reply["data"]], axis=1)
        np.testing.assert_allclose(lengths, 1, atol=1e-3)

    def transcribe(self):
        form = {"data": {"model": "whisper"}, "files": {"file": SPEECH.read_bytes()}}
        assert self._post("/v1/audio/transcriptions", **form).json()["text"].strip()

    def infer(self):
        ids = np.random.randint(10, size=random.randint(1, 2000))
        outputs = self.client.infer("lookup", {"ids": ids})
        self.answered.add(outputs.request_id)
        np.testing.assert_array_equal(outputs["rows"], graphs.TABLE[ids])

    def submit_a_job(self):
        job = self.client.submit_infer("lookup", {"ids": [2]})
        assert self.client.job_result(job.id, timeout=120)["rows"].tolist() == [[8, 9, 10, 11]]

    def err(self):
        far = {"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1], "data": [99]}]}
        status, path, content = random.choice(
            [
                (400, "/v2/models/lookup/infer", {"json": far}),
                (400, "/v1/chat/completions", {"content": b'{"model": "chat", "messages": ['}),
                (400, "/v1/chat/completions", {"json": _question(max_tokens=10**6)}),
                (400, "/api/graphs", {"content": random.randbytes(100_000)}),
                (404, "/v1/embeddings", {"json": {"model": f"m{random.random()}", "input": "x"}}),
                (
                    401,
                    "/v1/embeddings",
                    {"headers": {"Authorization": f"Bearer {random.random()}"}},
                ),
            ]
        )
        assert self.http.post(path, **content).status_code == status

    def leave_a_request(self):
        """Before its answer, or in the middle of its body."""
        if random.random() < 0.5:
            with suppress(httpx.ReadTimeout):
                timeout = httpx.Timeout(60, read=0.02)
                self.http.post("/v1/chat/completions", json=_question(), timeout=timeout)
            return
        url = httpx.URL(self.login.url)
        plain = socket.create_connection((url.host, url.port))
        with self.login.ssl_context().wrap_socket(plain, server_hostname=url.host) as connection:
            head = f"POST /api/graphs HTTP/1.1\r\nHost: {url.host}\r\nContent-Length: 9999999\r\n"
            key = f"Authorization: Bearer {self.login.api_key}\r\n\r\n"
            connection.sendall((head + key).encode() + bytes(2**20))

    def deploy(self):
        bias = next(self._versions)
        endpoint = self.client.deploy(graphs.affine(bias), "passing", budget=0)
        assert endpoint.infer({"x": np.zeros((1, 4), np.float32)})["total"] == 3 * bias
        self.client.delete("passing")

    def _post(self, path, **content):
        reply = self.http.post(path, **content)
        assert reply.status_code == 200, reply.text
        self.answered.add(reply.headers["x-request-id"])
        return reply


def _question(**options):
    text = f"Tell me about {' and '.join(random.choices(TOPICS, k=random.randint(1, 30)))}."
    messages = [{"role": "user", "content": text}]
    return {"model": "chat", "messages": messages, "max_tokens": 16} | options
