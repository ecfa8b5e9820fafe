import subprocess
import sys

import pytest

from luminal.errors import CompileError
from luminal_infra.settings import Settings
from luminal_scheduler.allowance import Allowance

# It ends the children of whoever asks, so it is tried in a process of its own.
HOARDING = """
import subprocess, sys
from luminal.errors import CompileError
from luminal_infra.settings import Settings
from luminal_scheduler.allowance import Allowance

allowance = Allowance(Settings(max_compile_bytes=400 * 10**6), budget=0)
allowance.check()
hoard = "x = b'x' * 400 * 10**6; print(flush=True); input()"
child = subprocess.Popen([sys.executable, "-c", hoard], stdin=-1, stdout=-1)
child.stdout.readline()
try:
    allowance.check()
except CompileError as error:
    print(child.wait(), error)
"""


def test_a_child_that_takes_too_much_memory_is_ended():
    done = subprocess.run([sys.executable, "-c", HOARDING], capture_output=True, text=True)
    assert done.stdout.startswith("-9 Compiling took more than 0.4 GB of memory."), done.stderr
    assert "LUMINAL_MAX_COMPILE_BYTES" in done.stdout


def test_the_search_budget_comes_on_top_of_the_time_allowed(monkeypatch):
    monkeypatch.setattr("psutil.Process.children", lambda *_, **__: [])
    settings = Settings(max_compile_seconds=1e-9)
    Allowance(settings, budget=600).check()
    with pytest.raises(CompileError, match=r"beyond its budget.*LUMINAL_MAX_COMPILE_SECONDS"):
        Allowance(settings, budget=0).check()


def test_the_work_gives_back_its_result_or_its_error():
    allowance = Allowance(Settings(), budget=0)
    assert allowance.start(lambda: 7).result() == 7
    assert isinstance(allowance.start(lambda: 1 / 0).exception(), ZeroDivisionError)
