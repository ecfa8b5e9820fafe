"""A file that is damaged, or was written by something else, gets an error that names the fault."""

import copy
import json
import random
from contextlib import suppress

import numpy as np
import pytest
from safetensors.numpy import save_file

import luminal as lm
from luminal import lmg
from luminal.bundle import Bundle
from luminal.ir import interpreter, samples
from luminal.lmg.decoder import decode
from luminal.lmg.encoder import encode
from tests.random_graphs import random_program

TENSORS = {"w": np.float32([1, 2])}
MANIFEST = {
    "version": 1,
    "task": {"kind": "tensor"},
    "graphs": {
        "main": {
            "sizes": {"n": [1, 64]},
            "nodes": [
                {"op": "input", "name": "x", "shape": ["n", 2], "dtype": "float32"},
                {"op": "constant", "tensor": "w"},
                {"op": "reshape", "sources": [1], "shape": [1, 2]},
                {"op": "expand", "sources": [2], "shape": ["n", 2]},
                {"op": "add", "sources": [0, 3]},
                {"op": "reshape", "sources": [4], "shape": [["*", 2, "n"]]},
            ],
            "inputs": {"x": 0},
            "outputs": {"y": 5},
            "states": {},
        }
    },
    "assets": {},
}
MAIN, NODES = ("graphs", "main"), ("graphs", "main", "nodes")


def changed(manifest, path, value):
    manifest = place = copy.deepcopy(manifest)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return manifest


def written(folder, manifest, tensors=TENSORS):
    save_file(tensors, folder / "g.lmg", {"luminal": json.dumps(manifest)})
    return folder / "g.lmg"


def nested(depth):
    return ["//", ["+", nested(depth - 1), 1], "n"] if depth else "n"


def test_a_file_written_by_hand_runs(tmp_path):
    program = lmg.read(written(tmp_path, MANIFEST)).main
    assert interpreter.run(program, {"x": np.ones((1, 2), "f")})["y"].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("path", "value", "fault"),
    [
        ((*NODES, 4, "sources"), [0, 4], "node 4: node 4 is not among those before it.*cyclic"),
        ((*NODES, 2, "sources"), [3], "node 2: .*cyclic"),
        ((*NODES, 4, "sources"), [0, -1], "cyclic or incomplete"),
        ((*NODES, 4, "sources"), [0, 2], r"node 4: .*one shape, not \[n, 2\] and \[1, 2\]"),
        ((*NODES, 4, "sources"), [0], "add takes 2 operands"),
        ((*NODES, 2, "sources"), [1, 1], "reshape cannot have 2 sources"),
        ((*NODES, 2, "shape"), [1, 3], r"node 2: .*\[2\] cannot be reshaped to \[1, 3\]"),
        ((*NODES, 5, "shape"), ["n", 3], r"node 5: .*\[n, 2\] cannot be reshaped to \[n, 3\]"),
        ((*NODES, 0, "shape"), ["n", -2], "negative size"),
        ((*NODES, 0, "shape"), ["n", 2.0], "must be an integer"),
        ((*NODES, 0, "shape"), ["n", 2**62], "too many elements"),
        ((*NODES, 0, "shape"), ["m", 2], "the size 'm' is not declared"),
        ((*NODES, 0, "shape"), [nested(40), 2], "levels in one size"),
        ((*NODES, 0, "shape"), [["*", ["+", "n", 1], "n"]], "multiplies a sum"),
        ((*NODES, 0, "dtype"), "float64", "one dtype"),
        ((*NODES, 0, "dtype"), "object", "Unknown dtype 'object'"),
        ((*NODES, 0, "name"), "a\nb", "printable"),
        ((*NODES, 1, "tensor"), "v", "no tensor 'v'"),
        ((*NODES, 4, "op"), "exec", "the operation 'exec' is unknown"),
        ((*NODES, 4, "code"), "print(1)", "the field 'code' is unknown"),
        ((*MAIN, "outputs", "y"), 6, "cyclic or incomplete"),
        ((*MAIN, "outputs"), {}, "no output"),
        ((*MAIN, "inputs"), {}, "does not declare it"),
        ((*MAIN, "sizes", "n"), [9, 2], r"range 9\.\.2"),
        ((*MAIN, "requirements"), [{"value": "n"}], "a requirement: 'fault' is missing"),
        ((*MAIN, "packing"), {"offsets": 0, "tokens": "n", "longest": 4}, "int32 offsets"),
        (("graphs",), {}, "no graph named 'main'"),
        (("version",), 2, "format version 2.*upgrade"),
        (("task", "kind"), "mining", "the kind 'mining' is unknown"),
        (("task",), {"kind": "embedding", "vocabulary": 9}, "must be packed"),
        (("assets",), {"../x": "w"}, "not a plain file name"),
        (("assets",), {"x": "w"}, "not a vector of bytes"),
    ],
)
def test_a_fault_in_the_manifest_is_named(tmp_path, path, value, fault):
    with pytest.raises(lm.FormatError, match=rf"Cannot read g\.lmg: .*{fault}"):
        lmg.read(written(tmp_path, changed(MANIFEST, path, value)))


def test_a_tensor_that_nothing_uses_is_refused(tmp_path):
    with pytest.raises(lm.FormatError, match="nothing uses its tensor 'stowaway'"):
        lmg.read(written(tmp_path, MANIFEST, TENSORS | {"stowaway": np.zeros(1)}))


@pytest.mark.parametrize(
    ("metadata", "fault"),
    [
        (None, "luminal export"),
        ({"luminal": "{"}, "not valid JSON"),
        ({"luminal": "[" * 10**5}, "JSON"),
    ],
)
def test_tensors_without_a_manifest_are_no_graph(tmp_path, metadata, fault):
    save_file(TENSORS, tmp_path / "g.lmg", metadata)
    with pytest.raises(lm.FormatError, match=fault):
        lmg.read(tmp_path / "g.lmg")


def test_a_file_cut_short_anywhere_is_called_truncated(tmp_path):
    path = written(tmp_path, MANIFEST)
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(lm.FormatError, match=r"g\.lmg: it is truncated"):
            lmg.read(path)


def paths_within(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from paths_within(item, (*path, key))


def test_any_changed_manifest_is_refused_or_still_safe_to_run():
    values = [None, True, -1, 0, 1, 2, 3, 7, 2**63, 0.5, "", "n", "add", "int8", [], [0], {}]
    rng, accepted = random.Random(0), 0
    for seed in range(60):
        manifest, tensors = encode(Bundle({"main": random_program(seed)}))
        paths = list(paths_within(manifest))
        for _ in range(20):
            text = json.dumps(changed(manifest, rng.choice(paths), rng.choice(values)))
            try:
                program = decode(text, tensors).main
            except lm.FormatError:
                continue
            accepted += 1
            with suppress(lm.InputError, lm.ShapeError):  # An index or a size may not fit now.
                interpreter.run(
                    program, samples.sample_inputs(program, samples.fit_sizes(program, {}))
                )
    assert 20 < accepted < 600
