"""What a Mac lacks, taken away here. This is no proof that a Mac works."""

import os
import pathlib
import signal
import sys

import pytest

from luminal_executors import host
from luminal_gateway.prompts import limits


@pytest.fixture(autouse=True)
def _no_proc_or_sys(monkeypatch):
    def elsewhere(path):
        return pathlib.Path("/absent", path.lstrip("/"))

    monkeypatch.setattr(limits, "Path", elsewhere)
    monkeypatch.setattr(host, "Path", elsewhere)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)


def test_a_prompt_is_still_limited_in_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        with limits.WHOLE_JOB():
            remaining, _ = signal.getitimer(limits.WHOLE_JOB.timer)
    assert remaining == pytest.approx(limits.WHOLE_JOB.seconds, abs=1)
    assert signal.getitimer(limits.WHOLE_JOB.timer)[0] == 0


def test_the_machine_is_still_described():
    assert host.cores() == os.cpu_count()
    assert host.memory_bytes() > host.cache_bytes(2) > host.cache_bytes(1)
