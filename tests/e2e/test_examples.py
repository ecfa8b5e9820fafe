"""Each example, run as its reader would run it."""

import re
from pathlib import Path

import pytest

from tests.selecting import only

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(platform, folder, example, *arguments):
    variables = {"FOLDER": str(folder), "EXAMPLE": str(EXAMPLES / example)}
    done = platform.shell(
        f'cd "$FOLDER"; python "$EXAMPLE" {" ".join(arguments)} 2>&1', **variables
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize(
    ("example", "shape"),
    [
        ("pytorch_module.py", "(5, 100, 4)"),
        pytest.param("onnx_file.py", "(2, 11, 384)", marks=pytest.mark.long),
    ],
)
def test_an_imported_model_matches_its_framework(platform, tmp_path, example, shape):
    printed = run(platform, tmp_path, example)
    assert f"of shape {shape}" in printed
    assert float(re.search(r"Largest difference from .+: (\S+)", printed)[1]) < 1e-4


def test_the_demo_finds_a_passage_chats_and_shows_both_charges(platform, tmp_path, minilm, smol):
    printed = run(platform, tmp_path, "demo.py", "--budget", "0")
    assert re.search(r"password\?':\n +0\.\d\d +Forgot your login", printed)
    assert re.search(r"Charge +\$0\.0+[1-9]", printed)
    assert re.search(r"\nGravity is .+\n\[\d+ tokens in.+; \$0\.0+[1-9]\d*\]\n$", printed)


@pytest.mark.parametrize("seed", only([0], of=range(5)))
def test_a_convnet_learns_real_digits_and_is_deployed(platform, tmp_path, seed):
    printed = run(platform, tmp_path, "digits.py", "--seed", str(seed))
    assert int(re.search(r"https://\S+ read (\d+) of 450 held-out", printed)[1]) >= 0.97 * 450
