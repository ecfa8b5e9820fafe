"""What each release stored still opens, whole, and what it offered is still there."""

import json
import shutil
from pathlib import Path

import pytest

from luminal import lmg
from luminal.ir import interpreter
from luminal.tensorfile import read_tensors
from tests.bounded import assert_close
from tests.compatibility import interface
from tests.platforms import Platform, eventually

KEPT = Path(__file__).with_name("releases")
RELEASES = sorted(KEPT.iterdir())


@pytest.mark.parametrize(
    "file", sorted(KEPT.glob("*/*.lmg")), ids=lambda x: f"{x.parent.name}-{x.stem}"
)
def test_a_stored_graph_gives_the_results_that_it_gave(file):
    tensors, _ = read_tensors(file.with_suffix(".safetensors"))
    programs = lmg.read(file).graphs
    assert {name.split("/")[0] for name in tensors} == programs.keys()
    for name, program in programs.items():
        inputs = {port: tensors[f"{name}/in/{port}"] for port in program.inputs}
        outputs = {x.split("/", 2)[2]: tensors[x] for x in tensors if x.startswith(f"{name}/out/")}
        actual = interpreter.run(program, inputs)
        assert_close(dict(sorted(actual.items())), dict(sorted(outputs.items())))


@pytest.mark.parametrize("release", RELEASES, ids=lambda x: x.name)
def test_a_stored_home_has_all_that_it_had_and_nothing_offered_is_gone(release, tmp_path):
    shutil.unpack_archive(release / "home.tar.xz", tmp_path)
    said, offered = (json.loads((release / f"{x}.json").read_text()) for x in ("home", "interface"))
    with Platform(tmp_path).running() as platform, platform.http(said.pop("key")) as http:
        for route, before in said.items():
            method, path = route.split()
            if method == "GET":
                assert includes(now := http.get(path).json(), before), (route, now)
                continue
            reply = once_rebuilt(http, path, before[0])
            assert includes(reply.json(), before[1]), reply.text
        assert http.get("/api/billing/audit").json()["mismatch_count"] == 0
        routes = interface.of_routes(http.get("/openapi.json").json())
    now = interface.of_python() | interface.of_command_line() | routes
    assert list(interface.breaks(offered, now)) == []


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (["a", "b=", "c=", "*d=", "*e="], False),
        (["a=", "b=", "d="], False),
        (["b=", "a", "*d="], True),
        (["a", "b", "*d="], True),
        (["a", "b="], True),
        (["a", "b=", "*d=", "*e"], True),
        (None, True),
    ],
)
def test_only_what_could_stop_an_old_caller_is_a_break(new, broken):
    assert any(interface.breaks({"f": ["a", "b=", "*d="]}, {"f": new})) == broken


def once_rebuilt(http, path, body):
    """On another CPU, or with a newer compiler, the stored artifact may be of no use."""
    return eventually(lambda: (reply := http.post(path, json=body)).status_code != 503 and reply)


def includes(now, before):
    """A later release may add fields, and later events add entries."""
    if isinstance(before, dict):
        return all(name in now and includes(now[name], value) for name, value in before.items())
    if isinstance(before, list):
        later = iter(now)
        return all(any(includes(each, entry) for each in later) for entry in before)
    return now == before
