"""The stock alternative: Ray Serve with `@serve.batch` around ONNX Runtime, in its own process.

It has Serve's throughput settings and a fast tokenizer, and neither TLS, keys nor metering.
"""

import asyncio
import base64
import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from tests.benchmarks import peers
from tests.benchmarks.callers import Target
from tests.onnx_models import onnx_model

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",  # Only the proxy can hold a request for an empty pool.
    "RAY_worker_niceness": "0",
    "TOKENIZERS_PARALLELISM": "false",
}


class Stock:
    def __init__(self, process, port):
        self._process, self.target = process, Target(f"http://127.0.0.1:{port}")

    def scale_to_zero(self):
        self._order("empty")

    def keep_warm(self, batch_size):
        self._order(str(batch_size))

    def _order(self, line):
        print(line, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "done\n", "Ray Serve has ended."


@contextmanager
def running(threads):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    files = onnx_model("minilm"), hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        # Without this file in its HOME, a Ray head probes cloud metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with subprocess.Popen(
            [sys.executable, "-m", __name__, *map(str, (port, threads, *files))],
            env=os.environ | _SETTINGS | {"HOME": home, "RAY_AUTH_TOKEN": secrets.token_hex(32)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            yield Stock(process, port)


def _application(threads, model, tokenizer):
    from ray import serve

    @serve.deployment(max_ongoing_requests=256, logging_config={"enable_access_log": False})
    class Embedder:
        def __init__(self):
            from tokenizers import Tokenizer

            self.session = peers.onnx_session(model, threads)
            self.tokenizer = Tokenizer.from_file(tokenizer)
            self.tokenizer.enable_padding()
            self.tokenizer.enable_truncation(256)

        def reconfigure(self, batch_size):
            self.embed.set_max_batch_size(batch_size)

        @serve.batch(batch_wait_timeout_s=0)
        async def embed(self, texts):
            return await asyncio.to_thread(self.run, texts)

        def run(self, texts):
            found = self.tokenizer.encode_batch_fast(texts)
            ids, mask = (
                np.array([x.ids for x in found]),
                np.array([x.attention_mask for x in found]),
            )
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            (hidden,) = self.session.run(None, inputs)
            sums = np.einsum("btw,bt->bw", hidden, mask.astype(np.float32))
            return list(sums / np.linalg.norm(sums, axis=1, keepdims=True))

        async def __call__(self, request):
            vector = await self.embed((await request.json())["input"])
            return {"data": [{"embedding": base64.b64encode(vector.tobytes()).decode()}]}

    return Embedder


def _serve(port, threads, model, tokenizer):
    """Each line of the input is a batch size to serve with, or `empty` for no replica."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    import ray
    from ray import serve

    quiet = {"include_dashboard": False, "log_to_driver": False, "logging_level": "ERROR"}
    resources = {"object_store_memory": 256 << 20, "resources": {"TPU": 0}}
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    ray.init("local", _temp_dir=os.environ["HOME"], **quiet, **resources)
    serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
    embedder = _application(int(threads), model, tokenizer)
    for line in map(str.strip, sys.stdin):
        if line == "empty":
            serve.delete("default")
            eager = {"min_replicas": 0, "initial_replicas": 0, "upscale_delay_s": 0}
            eager |= {"metrics_interval_s": 0.1, "look_back_period_s": 0.5}
            serve.run(embedder.options(autoscaling_config=eager).bind())
            time.sleep(3)  # Ray starts a spare worker meanwhile, as it would have on an idle pool.
        else:
            serve.run(embedder.options(user_config=int(line)).bind())
        print("done", file=replies)
    serve.shutdown()
    ray.shutdown()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
