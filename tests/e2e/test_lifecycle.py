"""Starting, stopping and killing platforms of their own."""

import ipaddress
import os
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest

import luminal as lm
from tests.e2e import graphs
from tests.platforms import Platform, eventually

ISOLATED = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]


@pytest.fixture
def own(tmp_path):
    platform = Platform(tmp_path / "a user's home? 100%20 é")
    yield platform
    platform.json("down")


def test_what_was_acknowledged_survives_a_kill_of_everything(own):
    own.up()
    answered = []

    def call_until_it_fails(client):
        with suppress(lm.LuminalError):
            for _ in range(10_000):
                answered.append(client.infer("lookup", {"ids": [3]}).request_id)

    with own.client() as client, ThreadPoolExecutor(4) as threads:
        client.deploy(graphs.lookup(), "lookup", budget=0)
        for _ in range(4):
            threads.submit(call_until_it_fails, client)
        eventually(lambda: len(answered) > 50)
        client.deploy(graphs.affine(), "unfinished", budget=0, wait="none")
        job = client.submit_infer("unfinished", {"x": np.zeros((1, 4), np.float32)})
        for process in own.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    own.up()
    with own.client() as client:
        assert client.job_result(job.id, timeout=180)["y"].tolist() == [[1, 1, 1]]
        assert len(client.requests(model="unfinished")) == 1
        receipts = client.requests(limit=1000)
        while page := client.requests(limit=1000, before=receipts[-1].id):
            receipts += page
        assert set(answered) <= {receipt.id for receipt in receipts}
        usage = client.usage()
        assert usage.requests + usage.failed_requests == len(receipts)
        assert usage.charge_nanousd == sum(receipt.charge_nanousd for receipt in receipts)
        assert usage.execution_ns == sum(receipt.execution_ns for receipt in receipts)
        with own.http() as http:
            assert http.get("/v2/models/lookup/ready").is_success
        first, second = (client.infer("lookup", {"ids": [3]}).request_id for _ in range(2))
        assert client.receipt(first).load_ns > client.receipt(second).load_ns == 0
        np.testing.assert_array_equal(
            client.infer("lookup", {"ids": [3]})["rows"], graphs.TABLE[[3]]
        )
        eventually(lambda: client.model("unfinished").state == "ready")

    gateway = psutil.Process(own.pid)
    gateway.parent().kill()
    gateway.kill()  # Ray's processes are orphans now.
    assert own.json("down") == {"stopped": True}
    assert own.processes() == []


@pytest.mark.long
def test_a_platform_comes_back_at_its_address_after_losing_its_gateway_or_its_ray(own):
    def answers():
        with suppress(lm.LuminalError):
            return client.infer("lookup", {"ids": [1]})["rows"].tolist() == [[4, 5, 6, 7]]

    def named(part):
        return {process for process in own.processes() if part in " ".join(process.cmdline()[:4])}

    own.up()
    with own.client() as client:
        client.deploy(graphs.lookup(), "lookup", budget=0)
        for part in ("luminal_gateway.startup", "gcs_server"):
            (victim,), before = named(part), named("ServeReplica")
            victim.kill()
            eventually(lambda before=before: not before & set(own.processes()))
            eventually(answers)
    own.json("down")
    assert own.processes() == []


def test_a_ray_cluster_that_is_not_there_is_named(own):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = own.luminal("up", "--port", 0, "--ray-address", address)
    assert done.returncode == 1
    assert f"No Ray head answers at {address}" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.long
def test_ctrl_c_leaves_no_process_behind_even_in_the_middle_of_a_search(own):
    with subprocess.Popen(
        ["luminal", "up", "--port", "0", "--no-tls"],
        env=own.environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as up:
        try:
            assert up.stderr.readline() == "Starting Luminal...\n"
            assert up.stderr.readline().startswith("Luminal is up at http://127.0.0.1:")
            with own.client() as client:
                client.deploy(graphs.wide(), "wide", budget=60, wait="none")
                eventually(lambda: (m := client.model("wide")).artifact and m.progress)
        finally:
            os.killpg(up.pid, signal.SIGINT)
        assert up.stderr.read().endswith("Stopped.\n")
    assert up.returncode == 0
    assert own.processes() == []


def test_a_start_a_deploy_a_request_and_a_stop_connect_to_loopback_only(own, tmp_path):
    """The namespace has no way out, so an attempt would show in the trace and reach nothing."""
    tools = all(map(shutil.which, ("strace", "unshare", "ip")))
    if not os.environ.get("CI") and not (tools and subprocess.call([*ISOLATED, "true"]) == 0):
        pytest.skip("needs strace, and the right to make a network namespace")
    graphs.lookup().save(tmp_path / "lookup.lmg")
    (tmp_path / "session.sh").write_text("""
trap 'luminal down' EXIT
luminal up --detach
luminal deploy lookup.lmg --budget 0
python -c 'import luminal as lm; print(lm.Client().infer("lookup", {"ids": [1]})["rows"])'
""")
    watch = "strace -f --seccomp-bpf -s 0 -e trace=connect,sendto,sendmsg,sendmmsg -o trace"
    done = subprocess.run(
        [*ISOLATED, "sh", "-ec", f"ip link set lo up; {watch} sh -e session.sh"],
        cwd=tmp_path,
        env=own.environment,
        capture_output=True,
        text=True,
    )
    assert "[[4. 5. 6. 7.]]" in done.stdout, done.stderr
    found = re.findall(r'_port=htons\((\d+)\),[^}]*?"([^"]+)"', (tmp_path / "trace").read_text())
    assert ("8443", "127.0.0.1") in found
    for port, text in set(found):
        assert ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback, text
        assert port != "53", "A name was looked up."
    assert own.processes() == []


def test_a_busy_port_is_named(own):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = own.luminal("up", "--detach", "--port", port)
    assert done.returncode == 1
    assert f"Port {port} is already in use" in done.stderr and "Traceback" not in done.stderr
    assert own.processes() == []


def test_a_missing_c_compiler_is_named(own):
    done = own.shell('unset CC; PATH=$(dirname "$(command -v luminal)") luminal up --detach')
    assert done.returncode == 1
    assert "C compiler" in done.stderr and "Traceback" not in done.stderr


def test_down_with_nothing_running_says_so(own):
    assert own.json("down") == {"stopped": False}
