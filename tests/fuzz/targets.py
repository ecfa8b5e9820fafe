"""What atheris fuzzes. Each target imports its reader as it is made, so as to be instrumented."""

import json
import shutil
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from unittest.mock import Mock, patch

import numpy as np

from tests.fuzz.mutations import mutate


@dataclass(frozen=True)
class Target:
    seeds: list[bytes]
    read: Callable[[bytes], None]
    """It may raise `refusal` and nothing else."""
    refusal: tuple[type[Exception], ...]
    reshape: Callable[[bytes, Random], bytes] | None = None
    """A mutation that knows the format."""
    raw_share: float = 0.3
    """Of the mutations, those that are libFuzzer's own."""


def lmg_bytes(folder):
    return Target(*_graph_files(folder))


def lmg_manifest(folder):
    from luminal.ir.dtypes import DType
    from luminal.ir.ops import Op

    sizes = [[op, "n", 2] for op in ("+", "*", "//", "%", "min", "max")]
    words = [*(x.value for x in (*Op, *DType)), *sizes, ["//", 1, 0], ["*", "n", "n"], ["+"], "n"]

    def reshape(content, rng):
        header, data = _split(content)
        manifest = json.loads(header["__metadata__"]["luminal"])
        names = [name for graph in manifest["graphs"].values() for name in graph["sizes"]]
        named = json.loads(json.dumps(words).replace('"n"', json.dumps(rng.choice(names or "n"))))
        if rng.random() < 0.1:
            manifest["task"] = _mutated(manifest["task"], rng, ["chat", "embedding", "tensor"])
        else:
            mutate(manifest, rng, named)
        return _joined(header | {"__metadata__": {"luminal": json.dumps(manifest)}}, data)

    return Target(*_graph_files(folder), reshape, raw_share=0)


def _graph_files(folder):
    from luminal import LuminalError, inspection, lmg
    from luminal.bundle import Bundle
    from luminal.client.footprints import footprint
    from luminal_scheduler import outlines
    from luminal_scheduler.served import read_servable
    from tests.fuzz import models
    from tests.random_graphs import random_program

    def read(content):
        bundle = lmg.read(file := _written(folder / "g.lmg", content))
        with suppress(LuminalError):
            facts = inspection.inspect(bundle, {})
            facts.rows(), facts.model_dump_json(), inspection.html(bundle, {}).encode()
        footprint(bundle, "exact")
        outlines.write(read_servable(file), folder / "outline")
        try:
            outlines.read(folder / "outline")
        except LuminalError as error:
            raise AssertionError("It would be stored, but could never be served.") from error

    seeds = []
    programs = (Bundle({"main": random_program(seed)}) for seed in range(40))
    for bundle in (*programs, models.embedding(), models.classifier(), models.chat()):
        lmg.write(bundle, folder / "seed.lmg")
        seeds.append((folder / "seed.lmg").read_bytes())
    return seeds, read, (LuminalError,)


def safetensors(folder):
    from luminal import LuminalError
    from luminal.client.samples import read_samples
    from luminal.ir.dtypes import DType
    from luminal.tensorfile import write_tensors

    def read(content):
        samples = read_samples(_written(folder / "s.safetensors", content))
        held = sum(len(array.tobytes()) for sample in samples for array in sample.values())
        assert held <= len(content)

    def reshape(content, rng):
        header, data = _split(content)
        return _joined(_mutated(header, rng, ["BOOL", "F64", "BF16", "__metadata__"]), data)

    seeds = []
    for number, dtype in enumerate(DType):
        tensors = {"0/x": np.ones((number % 3, 2), dtype.numpy), "1/x": np.ones((), np.uint8)}
        write_tensors(folder / "seed", tensors, {"note": "text"})
        seeds.append((folder / "seed").read_bytes())
    return Target(seeds, read, (LuminalError,), reshape, raw_share=0.5)


def tensors(folder):
    """An input is the length of its JSON, which is a header over HTTP, and then the body."""
    from luminal import LuminalError
    from luminal.client.tensors import DTYPES
    from luminal.ir import signature
    from luminal_gateway.tensor_requests import decode_request
    from tests.e2e import graphs

    program = graphs.affine().program()

    def read(content):
        length = int.from_bytes(content[:8], "little")
        request, inputs = decode_request(content[8:], str(length) if length else None)
        assert [list(x.shape) for x in inputs.values()] == [x.shape for x in request.inputs]
        request.wanted_outputs(program.outputs)
        signature.bind(program, inputs)

    def reshape(content, rng):
        header, data = _split(content)
        return _joined(_mutated(header, rng, [*DTYPES, "NaN", "BYTES", "x", "y"]), data)

    seeds = []
    for name, dtype in DTYPES.items():
        x, given = np.ones((2, 4), dtype.numpy), {"name": "x", "datatype": name, "shape": [2, 4]}
        outputs = [{"name": "y", "parameters": {"binary_data": True, "classification": 1}}]
        binary = given | {"parameters": {"binary_data_size": x.nbytes}}
        seeds.append(_joined({"inputs": [binary], "outputs": outputs}, x.tobytes()))
        seeds.append(_joined({"id": "a", "inputs": [given | {"data": x.tolist()}]}, b""))
    return Target(seeds, read, (LuminalError,), reshape, raw_share=0.4)


def artifact(folder):
    """An input is a file's name and its new content. A double stands in for the native code."""
    import luminal as lm
    from luminal_compiler import explain
    from luminal_executors import Artifact, ExecutorError, cpu
    from tests.e2e import graphs

    graph = graphs.affine()
    graph.state("count", np.ones(2, np.float32)).retrieve("count")
    model = lm.compile(graph, budget=0)
    whole = shutil.copytree(model.folder, folder / "artifact")
    files = {name: (whole / name).read_bytes() for name in Artifact.open(whole).files}
    library = Mock(**{"luminal_pool_start.return_value": 1})
    patch.object(cpu, "_open_library", lambda path: library).start()
    patch.object(cpu, "weakref").start()

    def read(content):
        name, _, changed = content.partition(b"\n")
        if (name := name.decode(errors="replace")) not in files:
            return
        try:
            _written(whole / name, changed)
            with suppress(lm.LuminalError):
                found = explain(whole)
                found.text().encode(), found.html().encode(), found.json()
            opened = Artifact.open(whole)
            assert opened.nbytes >= 0 and opened.encoder is not opened
            assert all(whole in (whole / name).resolve().parents for name in opened.files)
            cpu.CpuDevice(1).load(opened)
        finally:
            _written(whole / name, files[name])
            library.reset_mock(), cpu.weakref.reset_mock()

    def reshape(content, rng):
        name, _, text = content.partition(b"\n")
        changed = _mutated(json.loads(text), rng, [*files, "encoder", "float16", "object", "."])
        return name + b"\n" + json.dumps(changed).encode()

    seeds = [name.encode() + b"\n" + files[name] for name in files if not name.endswith(".so")]
    return Target(seeds, read, (ExecutorError,), reshape, raw_share=0.15)


def gguf(folder):
    from luminal import LuminalError
    from luminal.models.chat import chat_bundle
    from luminal.models.gguf import read_gguf
    from luminal.models.gguf.container import read_container
    from tests.fuzz import ggufs

    def read(content):
        chat_bundle(read_gguf(_written(folder / "m.gguf", content)), None, folder)

    def reshape(content, rng):
        metadata = read_container(_written(folder / "old.gguf", content))[0]
        lists = {key: value for key, value in metadata.items() if len(repr(value)) > 200}
        if rng.random() < 0.8:  # Or nearly every change would fall in the vocabulary.
            metadata = {key: value for key, value in metadata.items() if key not in lists}
        key, value = rng.choice(ggufs.MORE)
        metadata |= {key: value} if rng.random() < 0.3 else {}
        return ggufs.packed(lists | _mutated(metadata, rng, ggufs.WORDS))

    seeds = [ggufs.packed(metadata) for metadata in ggufs.SEEDS]
    return Target(seeds, read, (LuminalError,), reshape, raw_share=0.4)


def sound(folder):
    """FFmpeg is not instrumented, so this is mostly a blind search."""
    from luminal_gateway.speech.recordings import Recording
    from luminal_infra.errors import BadRequestError, TooLargeError
    from tests.speech.sounds import KINDS, encoded

    def read(content):
        recording = Recording(content, 60)
        missing = recording.samples - len(recording.read(0, recording.samples)) // 2
        assert 0 <= missing <= 1600, "Over 0.1 s of its stated length cannot be read."

    tone = (8000 * np.sin(np.arange(1600) / 5)).astype(np.int16)
    seeds = [encoded(tone, *kind, layout) for kind in KINDS for layout in ("mono", "stereo")]
    return Target(seeds, read, (BadRequestError, TooLargeError))


def form(folder):
    """An input is the content type, and after a line break the body."""
    import httpx

    from luminal_gateway.speech.forms import FORM, parse_form
    from luminal_infra.errors import BadRequestError

    def read(content):
        kind, _, body = content.partition(b"\n")
        parse_form(kind.decode("latin-1"), body).canonical()

    headers = {"Content-Type": f"{FORM}; boundary=edge"}
    more = {"prompt": "Grüße", "temperature": "0.5", "timestamp_granularities[]": "segment"}
    sent = {"url": "/", "headers": headers, "files": {"file": ("a.wav", b"RIFF")}}
    requests = [httpx.Request("POST", data={"model": "m"} | x, **sent) for x in ({}, more)]
    seeds = [headers["Content-Type"].encode() + b"\n" + request.read() for request in requests]
    return Target(seeds, read, (BadRequestError,))


_MAKERS = (lmg_bytes, lmg_manifest, artifact, tensors, safetensors, gguf, sound, form)
TARGETS = {maker.__name__: maker for maker in _MAKERS}


def _written(file, content):
    file.unlink(missing_ok=True)  # What is still mapped of the last one must not shrink.
    file.write_bytes(content)
    return file


def _split(content):
    (length,) = struct.unpack_from("<Q", content)
    return json.loads(content[8 : 8 + length]), content[8 + length :]


def _joined(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def _mutated(value, rng, words):
    mutate(value, rng, words)
    return value
