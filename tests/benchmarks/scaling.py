"""Whether ten times the input costs about ten times as much."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import luminal as lm
from luminal_scheduler.served import read_servable
from tests.benchmarks.table import heading, row, times
from tests.e2e import graphs
from tests.platforms import MINILM, Platform
from tests.sdk.models.chat import save_decoder


def run():
    heading("Input", "Smaller, ms", "Ten times that, ms", "Ratio")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compare("Building and saving 5,000 nodes", partial(saving, folder), 5000)
        compare("Checking an upload of 5,000 nodes", partial(checking, folder), 5000)
        compare("Importing 1,000 ONNX operators", partial(importing, folder), 1000)
        compare("Compiling 20 different layers", compiling, 20, repeats=1)
        with Platform(folder / "home").running() as platform:
            over_https(platform, folder)


def over_https(platform, folder):
    save_decoder(folder / "chat", max_position_embeddings=8192)
    with platform.client() as client, platform.http() as http:
        client.deploy(graphs.lookup(), "lookup", budget=0)
        client.deploy(f"hf:{MINILM}", "minilm", budget=0)
        client.deploy(folder / "chat", "chat", budget=0)

        def post(path, **body):
            return lambda: http.post(path, json=body).raise_for_status()

        def as_json(n):
            ids = {"name": "ids", "datatype": "INT64", "shape": [n], "data": [3] * n}
            return post("/v2/models/lookup/infer", inputs=[ids])

        def as_bytes(n):
            return partial(client.infer, "lookup", {"ids": np.full(n, 3)})

        def texts(n):
            return post("/v1/embeddings", model="minilm", input=[f"Text {i}" for i in range(n)])

        def long_text(n):
            return post("/v1/embeddings", model="minilm", input="word " * (n // 5))

        def reply(n):
            return post("/v1/completions", model="chat", prompt="a", max_tokens=n, ignore_eos=True)

        def upload(n):
            graph = lm.Graph()
            table = graph.constant(np.random.default_rng().random(n // 4, np.float32))
            table[graph.input("i", (1,), "int64")].retrieve("y")
            graph.save(file := folder / "upload.lmg")
            return lambda: http.post("/api/graphs", content=file.read_bytes()).raise_for_status()

        compare("A tensor of 100,000 values, as JSON", as_json, 100_000)
        compare("A tensor of 500,000 values, as bytes", as_bytes, 500_000)
        compare("200 texts to embed", texts, 200)
        compare("A text of 300,000 characters", long_text, 300_000)
        compare("A reply of 400 tokens", reply, 400)
        compare("An upload of 20 MB", upload, 20_000_000, repeats=1)


def compare(title, prepare, size, repeats=3):
    def milliseconds(work):
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1000

    small, large = (min(map(milliseconds, [prepare(n)] * repeats)) for n in (size, 10 * size))
    row(title, small, large, times(large / small))


def chain(nodes):
    graph = lm.Graph()
    x = y = graph.input("x", ("batch", 8))
    for _ in range(nodes // 2):
        y = (y + x).tanh()
    y.retrieve("y")
    return graph


def saving(folder, nodes):
    return lambda: chain(nodes).save(folder / "chain.lmg")


def checking(folder, nodes):
    saving(folder, nodes)()
    return partial(read_servable, folder / "chain.lmg")


def importing(folder, operators):
    nodes = [helper.make_node("Tanh", [f"x{n}"], [f"x{n + 1}"]) for n in range(operators)]
    first, last = (
        helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, ["batch", 8])
        for n in (0, operators)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / "chain.onnx")
    return partial(lm.from_onnx, folder / "chain.onnx")


def compiling(layers):
    graph, rng = lm.Graph(), np.random.default_rng(0)
    y = graph.input("x", (4, 16))
    for width in range(17, 17 + layers):
        weight = rng.standard_normal((width - 1, width), np.float32) / width
        y = (y @ graph.constant(weight)).tanh()
    y.retrieve("y")
    return partial(lm.compile, graph, budget=0)
