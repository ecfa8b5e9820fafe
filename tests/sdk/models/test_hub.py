"""Downloads, from a stand-in for the Hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

import luminal as lm
from tests.sdk.models.saved import assert_same_vectors, embed, reference, save_encoder

COMMIT = "c0ffee" + "0" * 34
FILES = f"/acme/tiny/resolve/{COMMIT}/"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        path, folder = self.path.partition("?")[0], self.server.folder
        if path in ("/api/models/acme/tiny", "/api/models/acme/tiny/revision/v1"):
            files = [{"rfilename": file.name} for file in folder.iterdir()]
            return self.reply(json.dumps({"id": "acme/tiny", "sha": COMMIT, "siblings": files}))
        if path.startswith(FILES):
            return self.reply((folder / path.removeprefix(FILES)).read_bytes())
        faults = {"tiny": "RevisionNotFound", "gated": "GatedRepo"}
        return self.reply("{}", 404, faults.get(path.split("/")[4], "RepoNotFound"))

    def reply(self, body, status=200, fault=""):
        body = body.encode() if isinstance(body, str) else body
        short = self.server.breaks and self.path.endswith(".safetensors") and self.command == "GET"
        self.send_response(status)
        self.send_header("Content-Length", len(body) - short)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", fault)
        self.end_headers()
        return body[: len(body) - short]

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests, server.breaks = tmp_path / "tiny", [], False
        save_encoder(server.folder)
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_needed_files_of_one_commit_are_fetched_without_telemetry(hub):
    for extra in ("pytorch_model.bin", "model.onnx", "README.md"):
        (hub.folder / extra).write_text("unneeded")
    assert_same_vectors(embed("hf:acme/tiny@v1"), reference(hub.folder))
    paths, agents = zip(*hub.requests, strict=True)
    needed = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert paths[0].startswith("/api/models/acme/tiny/revision/v1")
    assert set(paths[1:]) == {FILES + file for file in needed}
    assert not any("torch" in agent for agent in agents)


def test_a_broken_download_is_named_and_never_cached(hub):
    hub.breaks = True
    with pytest.raises(lm.LuminalError, match=r"model\.safetensors"):
        lm.load("hf:acme/tiny")
    hub.breaks = False
    assert_same_vectors(embed("hf:acme/tiny"), reference(hub.folder))


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("hf:acme/absent", "check its name"),
        ("hf:acme/gated", "gated.*HF_TOKEN"),
        ("hf:acme/tiny@v9", "no such revision"),
        ("hf:tiny", "hf:ORG/NAME"),
    ],
)
def test_a_model_that_cannot_be_had_says_why(hub, source, fault):
    with pytest.raises(lm.LuminalError, match=fault):
        lm.load(source)
