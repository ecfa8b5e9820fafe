"""Platforms of their own, with low limits or a small disk."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import luminal as lm
from luminal.client import ApiError
from tests.e2e import graphs
from tests.platforms import Platform, eventually

pytestmark = pytest.mark.long


def test_too_much_work_and_too_long_a_compile_are_refused(tmp_path):
    platform = Platform(tmp_path, max_request_operations=10**4, max_compile_seconds=30)
    slow = lm.Graph()
    x = slow.input("x", (1,))
    slow.scan(10**6, lambda _, value: ((value + x).sin(), value), x)[0].retrieve("y")
    with platform.running(), platform.client() as client:
        affine = client.deploy(graphs.affine(), "affine", budget=0)
        with pytest.raises(ApiError, match="operations, and the limit is 10,000") as refusal:
            affine.infer({"x": np.zeros((1000, 4), np.float32)})
        assert refusal.value.status == 413
        with pytest.raises(lm.LuminalError, match="more than 30 s beyond its budget"):
            client.deploy(slow, "slow", budget=0)
        eventually(lambda: not any("compile_task" in p.name() for p in platform.processes()))
        assert affine.infer({"x": np.zeros((1, 4), np.float32)})["total"] == 3
        assert client.usage().requests == 1


def test_a_full_disk_fails_what_writes_and_loses_nothing(tmp_path):
    script = f"from {__name__} import on_a_small_disk; on_a_small_disk({str(tmp_path)!r})"
    namespace = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if not shutil.which("unshare") or subprocess.call([*namespace, "true"]):
        pytest.skip("needs the right to make a mount namespace")
    done = subprocess.run([*namespace, sys.executable, "-c", script], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@contextmanager
def filled(folder, but=0):
    with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    os.truncate(folder / "filler", (folder / "filler").stat().st_size - but)
    try:
        yield
    finally:
        (folder / "filler").unlink()


def refused(attempt):
    """A write may still find room inside a file, so it is tried until it does not."""
    with pytest.raises(ApiError, match="disk is full") as refusal:
        for _ in range(5000):
            attempt()
    assert refusal.value.status == 503


def on_a_small_disk(folder):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "disk", folder], check=True)
    disk, answered = Path(folder), []
    platform = Platform(disk / "home")
    heavy = lm.Graph()
    (heavy.input("x", (1024,)) @ heavy.constant(np.eye(1024, dtype=np.float32))).retrieve("y")

    def ask():
        answered.append(client.infer("lookup", {"ids": [3]}).request_id)

    with platform.running(), platform.client(max_retries=0) as client:
        client.deploy(graphs.lookup(), "lookup", budget=0)
        ask()
        with filled(disk, but=10 * 2**20), pytest.raises(lm.LuminalError, match="disk is full"):
            client.deploy(heavy, "heavy", budget=0)  # There is room for it, but not to compile.
        with filled(disk):
            refused(ask)
            refused(lambda: client.create_key(role="inference"))
            refused(lambda: client.deploy(graphs.affine(), "affine", budget=0))
            assert client.usage().requests == len(answered)
            with pytest.raises(lm.FormatError, match="No space left"):
                heavy.save(disk / "heavy.lmg")
        ask()
        assert client.deploy(heavy, "heavy", budget=0).state == "ready"
        with filled(disk):
            assert platform.json("down") == {"stopped": True}
            assert platform.processes() == []
    with filled(disk):
        done = platform.luminal("up", "--detach", "--port", 0)
        assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
        assert "space" in done.stderr and platform.processes() == [], done.stderr
    with platform.running(), platform.client() as client:
        ask()
        assert client.usage().requests == len(answered)
        assert platform.json("billing", "audit")["mismatch_count"] == 0
