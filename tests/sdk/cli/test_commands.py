"""The commands that need no platform."""

import json
import subprocess
import sys

import numpy as np
import pytest
import typer

from luminal.cli import app, main
from luminal.money import dollars
from luminal_executors import Artifact, CpuDevice
from tests.e2e import graphs


@pytest.fixture
def luminal(monkeypatch, capsys, tmp_path):
    """Gives a command's status, stdout and stderr, in a folder that holds `affine.lmg`."""
    monkeypatch.chdir(tmp_path)
    graphs.affine().save("affine.lmg")

    def run(command):
        monkeypatch.setattr(sys, "argv", ["luminal", *command.split()])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, *capsys.readouterr()

    return run


def test_compile_writes_an_artifact_that_runs_and_can_be_explained(luminal, tmp_path):
    status, printed, _ = luminal("compile affine.lmg --device cpu --budget 0 -o out --json")
    artifact = Artifact.open("out")
    assert (status, json.loads(printed)["artifact"]) == (0, artifact.id)
    x = np.eye(4, dtype=np.float32)
    outputs = CpuDevice(1).load(artifact).run({"x": x}).outputs
    np.testing.assert_array_equal(outputs["y"], graphs.WEIGHTS + 1)

    kernel = json.loads(luminal("explain out --json")[1])["plans"][0]["kernels"][0]
    assert kernel["title"] in luminal("explain out")[1]
    assert luminal("explain out --html -o page.html")[:2] == (0, "")
    assert "<title>out" in (tmp_path / "page.html").read_text()


def test_compile_leaves_a_folder_that_is_in_use_alone(luminal, tmp_path):
    status, _, message = luminal("compile affine.lmg -o .")
    assert status == 1 and "not an empty folder" in message
    assert (tmp_path / "affine.lmg").exists()


def test_a_failed_compile_can_be_run_again(luminal, tmp_path, monkeypatch):
    def fail_late(program, folder, *_, **__):
        (folder / "source").mkdir(parents=True)
        (folder / "weights").touch()
        raise OSError("No space left")

    monkeypatch.setattr("luminal_compiler.pipeline._Compilation", fail_late)
    assert luminal("compile affine.lmg -o out")[0] == 1
    assert list((tmp_path / "out").iterdir()) == []


def test_export_and_inspect_agree_on_the_signature(luminal):
    exported = json.loads(luminal("export affine.lmg -o half.lmg --weights f16 --json")[1])
    facts = json.loads(luminal("inspect half.lmg --size batch=10 --json")[1])
    assert facts["signature"] == exported["signature"]
    assert (facts["sizes"], facts["parameters"]) == ({"batch": 10}, 12)
    assert "x: float32[batch, 4]" in luminal("inspect half.lmg")[1]
    assert luminal("inspect half.lmg --html")[1].startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("inspect absent.lmg", 1, "absent.lmg does not exist"),
        ("inspect affine.lmg --size rows=1", 1, "no dynamic size 'rows'; it has ['batch']"),
        ("inspect affine.lmg --size batch", 2, "batch=8"),
        ("inspect affine.lmg -o absent/page.html", 1, "absent/page.html"),
        ("compile affine.lmg -o out --device abacus", 1, "abacus"),
        ("compile affine.lmg -o out --sample x.npz", 2, "--precision fast"),
        ("compile affine.lmg -o out --precision fast --sample affine.lmg", 1, "numpy.savez"),
        ("explain ./", 1, "luminal compile"),
        ("models", 1, "Not logged in"),
    ],
)
def test_a_mistake_gets_its_cause_and_its_fix(luminal, command, status, message):
    found = luminal(command)
    assert found[:2] == (status, "")
    assert message in found[2]


@pytest.mark.parametrize(
    "command", ["keys --org acme create", "caps --org acme set 1", "jobs --json list"]
)
def test_an_option_before_its_subcommand_is_refused_and_not_ignored(luminal, command):
    status, _, message = luminal(command)
    assert status == 2 and f"Put {command.split()[1]} after" in message


def test_every_command_and_option_has_help():
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        options = [p for p in command.params if p.param_type_name == "option"]
        assert [each.name for each in (command, *options) if not each.help] == [], command.name


def test_a_failure_is_json_too_when_json_was_asked_for(luminal):
    assert "does not exist" in json.loads(luminal("inspect absent.lmg --json")[1])["error"]


def test_a_name_cannot_steer_the_terminal(luminal):
    assert "\\x1b[2J.lmg does not exist" in luminal("inspect \x1b[2J.lmg")[2]


@pytest.mark.parametrize(
    ("nanousd", "text"), [(0, "$0.00"), (1, "$0.000000001"), (12_500_000_000, "$12.50")]
)
def test_money_is_shown_exactly(nanousd, text):
    assert dollars(nanousd) == text


def test_the_client_and_the_command_line_load_no_server_package():
    code = "import sys, luminal.cli, luminal.client, luminal.inspection; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "luminal.cli" in loaded
    assert not [name for name in loaded if name.startswith(("luminal_", "ray", "torch", "fastapi"))]
