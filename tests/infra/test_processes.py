import json
import subprocess

import psutil
import pytest

from luminal_infra.processes import Family


@pytest.mark.parametrize(("started_earlier_by", "ours"), [(0, True), (3600, False)])
def test_a_recorded_process_is_ended_unless_its_id_was_reused(tmp_path, started_earlier_by, ours):
    with subprocess.Popen(["sleep", "60"]) as process:
        started = {process.pid: psutil.Process(process.pid).create_time() - started_earlier_by}
        (tmp_path / "processes.json").write_text(json.dumps({"main": None, "started": started}))
        stopped, ended = Family(tmp_path).stop(), process.poll() is not None
        process.kill()
    assert stopped == ended == ours
