"""`python -m tests.compatibility.keep NAME` keeps what this release stores and offers.

Run it for each release that changes a format or adds to the interface. Never change what is kept.
"""

import json
import sys
import tarfile
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import numpy as np

import luminal as lm
from luminal import lmg
from luminal.bundle import Bundle
from luminal.ir import interpreter, samples
from luminal.ir.ops import Op
from luminal.ir.work import runs
from luminal.tensorfile import write_tensors
from luminal_billing.invoices import Invoices
from luminal_infra.database import Database
from luminal_infra.schema import now
from luminal_infra.settings import Settings
from tests.compatibility import interface
from tests.e2e import graphs
from tests.platforms import Platform
from tests.random_graphs import random_inputs, random_program
from tests.sdk.models.chat import save_decoder
from tests.sdk.models.saved import save_encoder
from tests.speech.saved import save_whisper

CLASSIFIER = "ForSequenceClassification"
MODELS = {
    "chat": (lambda x: save_decoder(x, num_hidden_layers=1, max_position_embeddings=64), "q4"),
    "embedding": (save_encoder, "bf16"),
    "classifier": (lambda x: save_encoder(x, head=CLASSIFIER, num_labels=3), None),
    "reranker": (lambda x: save_encoder(x, head=CLASSIFIER, num_labels=1), None),
    "speech": (lambda x: save_whisper(x, d_model=8, num_mel_bins=8), "f16"),
}
CALLS = {
    "/v2/models/affine/infer": {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]
    },
    "/v1/chat/completions": {
        "model": "chat",
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 4,
        "temperature": 0,
    },
}
_LASTING = ("version", "live", "precision", "graph", "created_at")  # A rebuild changes the rest.
_VARYING = {"id", "created", "usage", "system_fingerprint"}


def keep(folder, scratch):
    folder.mkdir(parents=True)
    keep_primitives(folder / "primitives.lmg")
    for name, (save, weights) in MODELS.items():
        save(scratch / name)
        lm.load(scratch / name, weights).save(file := folder / f"{name}.lmg")
        programs = lmg.read(file).graphs
        keep_calls(file, {name: sample(program) for name, program in programs.items()})
    said, routes = keep_home(scratch / "home", folder)
    offered = interface.of_python() | interface.of_command_line() | routes
    for name, content in {"home": said, "interface": offered}.items():
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def keep_primitives(file):
    """Random graphs, the fewest that have every primitive between them."""
    programs, missing, chosen = [*map(random_program, range(400))], set(Op), {}
    while missing:
        best = max(programs, key=lambda program: len(missing & primitives(program)))
        assert missing & primitives(best), f"No graph has {missing}."
        missing -= primitives(best)
        chosen[f"other{len(chosen)}" if chosen else "main"] = best
    lmg.write(Bundle(chosen), file)
    keep_calls(file, {name: random_inputs(program, 0) for name, program in chosen.items()})


def primitives(program):
    return {node.op for node, _ in runs(program.roots)}


def sample(program):
    return (
        samples.trial_step(program)
        if program.paging
        else samples.sample_inputs(program, samples.fit_sizes(program, {}))
    )


def keep_calls(file, inputs):
    tensors = {}
    for name, program in lmg.read(file).graphs.items():
        call = {"in": inputs[name], "out": interpreter.run(program, inputs[name])}
        tensors |= {f"{name}/{x}/{port}": y for x in call for port, y in call[x].items()}
    write_tensors(file.with_suffix(".safetensors"), tensors, {})


def keep_home(home, folder):
    """The operator's login and the certificate are left out, and made anew at the next start."""
    with Platform(home).running() as platform, platform.client() as operator:
        operator.create_org("acme")
        key = operator.create_key(org="acme", role="admin", name="of this test alone").key
        with platform.client(key) as admin, platform.http(key) as http:
            for bias in (1.0, 2.0):
                admin.deploy(graphs.affine(bias), "affine", budget=0)
            admin.deploy(folder / "chat.lmg", "chat", budget=0)
            admin.rollback("affine")
            admin.create_key(role="inference", model="chat", rate="5/s", cap_nanousd=10**9)
            admin.revoke_key(admin.create_key().id)
            admin.set_cap(10**12, "total")
            answers = {path: http.post(path, json=body).json() for path, body in CALLS.items()}
            operator.set_price("cpu", 30_000)
            charged = admin.infer("affine@2", {"x": np.zeros((64, 4), np.float32)}).request_id
            operator.correct(charged, 0, "A refund", org="acme")
            operator.credit(5 * 10**9, "A welcome", org="acme")
            with closing(Database(Settings(home=home).database)) as database:
                Invoices(database).close_due(now().replace(day=1) + timedelta(32))
            until = f"{now() + timedelta(seconds=1):%FT%T}"
            paths = [
                *(f"/api/{x}" for x in ("requests", "keys", "audit", "adjustments", "prices")),
                f"/api/invoices/{now():%Y-%m}",
                f"/api/usage?start={now():%Y-%m}-01&end={until}",
                "/api/deployments/affine/history",
            ]
            said = {f"GET {path}": http.get(path).raise_for_status().json() for path in paths}
            routes = interface.of_routes(http.get("/openapi.json").json())
    history = said[f"GET {paths[-1]}"]
    history["versions"] = [{x: each[x] for x in _LASTING} for each in history["versions"]]
    for path, answer in answers.items():
        said[f"POST {path}"] = [CALLS[path], {x: answer[x] for x in answer.keys() - _VARYING}]
    with tarfile.open(folder / "home.tar.xz", "w:xz") as archive:
        for path in sorted([*home.glob("luminal.db*"), home / "store"]):
            archive.add(path, path.name)
    return {"key": key} | said, routes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        keep(Path(__file__).with_name("releases") / sys.argv[1], Path(scratch))
