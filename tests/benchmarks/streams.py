"""Our side of the chat benchmarks: runners that generate in the engine, and through HTTPS."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from luminal_executors.generation import Request

_rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Load:
    """Streams that start together. Each reads a prompt and then makes a reply, greedily."""

    streams: int
    prompt: int
    reply: int

    @property
    def tokens(self):
        """All that pass through the model. A reply's last token never does."""
        return self.streams * (self.prompt + self.reply - 1)

    def prompts(self):
        """New each time, so that the prefix cache has none of them."""
        return _rng.integers(100, 30_000, (self.streams, self.prompt)).tolist()

    def check(self, replies):
        """Each reply is a pair: the prompt's tokens that were cached, and those that were made."""
        assert replies == [(0, self.reply)] * self.streams, replies


def engine_runner(engine, load):
    def run():
        for prompt in load.prompts():
            engine.add(Request(prompt, max_tokens=load.reply))
        endings = []
        while engine.busy:
            endings += engine.step().endings
        load.check([(ending.cached_tokens, ending.completion_tokens) for ending in endings])

    return run


class Callers(ExitStack):
    """Streaming clients of one model, each with a thread and a connection that it keeps."""

    def __init__(self, login, model):
        super().__init__()
        self.login, self.model = login, model

    def runner(self, load):
        threads = self.enter_context(ThreadPoolExecutor(load.streams))
        connections = [self._connect() for _ in range(load.streams)]

        def run():
            replies = threads.map(self._stream, connections, load.prompts(), repeat(load.reply))
            load.check(list(replies))

        return run

    def _connect(self):
        address = self.login.url.removeprefix("https://")
        connection = http.client.HTTPSConnection(address, context=self.login.ssl_context())
        connection.connect()
        return self.enter_context(closing(connection))

    def _stream(self, connection, prompt, reply):
        body = {
            "model": self.model,
            "prompt": prompt,
            "max_tokens": reply,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        headers = {
            "Authorization": f"Bearer {self.login.api_key}",
            "Content-Type": "application/json",
        }
        connection.request("POST", "/v1/completions", json.dumps(body).encode(), headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        lines = (line.removeprefix(b"data: ") for line in response)
        *_, last = (json.loads(line) for line in lines if line.startswith(b"{"))
        usage = last.get("usage")
        assert usage, last
        return usage["prompt_tokens_details"]["cached_tokens"], usage["completion_tokens"]
