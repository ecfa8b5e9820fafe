import subprocess
import zipfile
from pathlib import PurePosixPath

import pytest

from tests.install.conftest import ROOT


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_wheel_has_every_tracked_file_of_the_packages(wheel):
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    tracked = [PurePosixPath(name) for name in listing.split("\0") if (ROOT / name).is_file()]
    inner = [path.relative_to(path.parts[0]) for path in tracked if len(path.parts) > 2]
    wanted = {path for path in inner if path.parts[0].partition("_")[0] == "luminal"}
    assert {path.suffix for path in wanted} >= {".egg", ".c", ".h", ".cu", ".cuh", ".js", ".html"}
    with zipfile.ZipFile(wheel) as archive:
        assert wanted - set(map(PurePosixPath, archive.namelist())) == set()
