"""What each page takes its reader to have already: small stand-ins for files, models and ids."""

import json

import numpy as np

import luminal as lm
from tests.manual.reader import Reader
from tests.platforms import MINILM


def _graph(bias=0.0):
    graph = lm.Graph()
    x = graph.input("x", ("batch", 4))
    (x @ graph.constant(np.eye(4, dtype=np.float32)) + bias).retrieve("y")
    return graph


def _save_onnx(path, text):
    import onnx

    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {text}'), path)


def a_graph(reader: Reader):
    reader.names |= {"lm": lm, "graph": _graph()}
    _graph().save(reader.folder / "graph.lmg")


def a_second_version(reader: Reader):
    _graph(bias=1.0).save(reader.folder / "v2.lmg")


def onnx_files(reader: Reader):
    models = {
        "model": "(float[batch, 4] x) => (float[batch, 4] y) { y = Relu(x) }",
        "encoder": "(float[batch, length] x) => (float[batch, length] y) { y = Softmax(x) }",
        "resize": """(float[1, 3, 8, 8] x, int64[2] output_size) => (float[1, 3, h, w] y)
            { y = Resize <axes = [2, 3]> (x, "", "", output_size) }""",
    }
    for name, text in models.items():
        _save_onnx(reader.folder / f"{name}.onnx", f"{name} {text}")


def an_archive(reader: Reader):
    import torch

    program = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(2, 4),))
    torch.export.save(program, reader.folder / "model.pt2")


def checkpoints(reader: Reader):
    from tests.sdk.models import ggufs
    from tests.sdk.models.saved import save_encoder
    from tests.sdk.models.test_lora import save_adapter

    merged = save_adapter(reader.folder).merge_and_unload()
    (reader.folder / "tuned").rename(reader.folder / "my-lora")
    ggufs.convert(merged, reader.folder / "Qwen3-4B-Q4_K_M.gguf")
    save_encoder(reader.folder / "my-classifier", head="ForSequenceClassification")


def a_chat_artifact(reader: Reader):
    from tests.sdk.models.chat import save_decoder

    save_decoder(reader.folder / "tiny", num_hidden_layers=1, vocab_size=4096)
    reader.shell("luminal compile tiny -o artifact/")


def a_recording(reader: Reader):
    from tests.speech.sounds import SENTENCE, encoded, samples_of

    (reader.folder / "talk.mp3").write_bytes(encoded(samples_of(SENTENCE), "mp3", "mp3"))


def a_detector(reader: Reader):
    from tests import yolo

    yolo.save(yolo.random_twin(classes=2), reader.folder / "yolov8n.safetensors")
    (reader.folder / "classes.txt").write_text("cup\nspoon\n")


def the_login(reader: Reader):
    """For a page that gives this command in its prose."""
    reader.shell('eval "$(luminal env)"')


def demo(reader: Reader):
    """The same file on every page, so that `demo` stays at version 1."""
    onnx_files(reader)
    reader.shell("luminal deploy model.onnx --name demo")


def minilm(reader: Reader):
    reader.shell(f"luminal status minilm || luminal deploy hf:{MINILM} --name minilm")


def a_key(reader: Reader):
    reader.placeholders["KEY_ID"] = json.loads(reader.shell("luminal keys create --json"))["id"]


def acme(reader: Reader):
    if "acme" not in reader.shell("luminal orgs").split():
        reader.shell("luminal orgs create acme")


def requests(reader: Reader):
    """One of the reader's own, and one of acme's."""
    for org, placeholder in (("default", "REQUEST_ID"), ("acme", "ACME_REQUEST_ID")):
        key = reader.shell(f"luminal keys create --org {org}").strip()
        with reader.session(), lm.Client(api_key=key) as client:
            reply = client.deploy("model.onnx", "demo").infer({"x": np.ones((1, 4), np.float32)})
        reader.placeholders[placeholder] = reply.request_id


BELONGINGS = {
    "access.md": [a_key],
    "api.md": [demo, minilm, the_login],
    "billing.md": [onnx_files, acme, requests],
    "caps.md": [a_key],
    "compiler.md": [a_graph],
    "deploying.md": [a_graph, onnx_files],
    "jobs.md": [demo, minilm],
    "lmg.md": [a_graph],
    "models.md": [checkpoints],
    "onnx.md": [onnx_files],
    "operations.md": [demo],
    "pytorch.md": [an_archive],
    "releases.md": [demo, a_second_version, acme],
    "scheduling.md": [demo],
    "serving.md": [a_chat_artifact],
    "speech.md": [a_recording],
    "vision.md": [a_detector],
}
