"""Each page's blocks, run in order and as written. `make test-manual` runs them all."""

import os
import socket

import pytest

from tests.manual.belongings import BELONGINGS
from tests.manual.pages import PAGES
from tests.manual.reader import Reader
from tests.manual.unrun import to_run
from tests.platforms import Platform

# These start the platform themselves.
STARTERS = ["README.md", "serving.md", "deploying.md"]
FIRST = [*STARTERS, "operations.md"]  # The backup is made while the home is small.
FOLLOWED = [name for name in dict.fromkeys([*FIRST, *PAGES]) if to_run(PAGES[name].blocks)]


def reader_of(name, folder, environment):
    reader = Reader(folder, environment)
    for give in BELONGINGS.get(name, ()):
        give(reader)
    return reader


@pytest.mark.parametrize("name", ["README.md", "graphs.md", "lmg.md", "onnx.md"])
def test_python_that_needs_no_platform_runs(name, tmp_path):
    """The other pages' Python takes longer, and runs with the rest of each page."""
    reader = reader_of(name, tmp_path, dict(os.environ))
    blocks = [block for block in PAGES[name].blocks if block.language == "python"]
    assert blocks
    for block in blocks:
        reader.follow(block)


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    """Not yet started. Its port outlasts the restarts that the pages ask for."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    platform = Platform(tmp_path_factory.mktemp("platform") / "home", port=port)
    # A page that forgot `luminal env` must fail here, and not call OpenAI.
    platform.environment |= {"OPENAI_BASE_URL": f"https://127.0.0.1:{port}/v1", "BROWSER": "true"}
    yield platform
    platform.json("down")


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", FOLLOWED)
def test_a_page_can_be_followed(name, platform, tmp_path):
    if name in STARTERS:
        platform.json("down")
    elif platform.luminal("status").returncode:
        platform.json("up", "--detach")
    reader = reader_of(name, tmp_path, platform.environment)
    for block in to_run(PAGES[name].blocks):
        reader.follow(block)
    if name == "operations.md":
        assert platform.json("warm", "demo")["copies"] == 1, "The restore lost a model."
