"""A real platform with GPUs: emulated ones, and with `-m gpu` those of this machine."""

import json
import math
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import transformers

import luminal as lm
from luminal.client import ApiError
from luminal_billing.prices import FIRST_PRICES
from luminal_infra.local_gpus import local_gpus
from luminal_scheduler.lease import lease
from tests.e2e import graphs
from tests.platforms import Platform, eventually
from tests.sdk.models.chat import save_decoder

pytestmark = pytest.mark.long

HERE = Path(__file__).parent
# The last two are of no known type, and are declared as one of their architecture.
GPUS = [("h100", "NVIDIA H100 80GB HBM3"), *[("l4", "NVIDIA GeForce RTX 4090")] * 2]
X = np.arange(12, dtype=np.float32).reshape(3, 4)
TABLE = np.arange(2**17, dtype=np.float32).reshape(-1, 4)
HI = [{"role": "user", "content": "Hi"}]


class Machine(Platform):
    def __init__(self, home):
        # With a cache of four pages, the emulator is spared the plans for large steps.
        super().__init__(home, gpus=",".join(kind for kind, _ in GPUS), max_cache_bytes=2**14)
        (home / "gpus").write_text(json.dumps(GPUS))
        path = os.pathsep.join([str(HERE / "machine"), str(HERE.parents[1])])
        self.environment |= {"PYTHONPATH": path, "EMULATED_MACHINE": str(home)}
        self.environment["CUDA_VISIBLE_DEVICES"] = "0,1,2"

    def opened(self, title):
        """The GPU of each process with that title, by its id."""
        lines = map(json.loads, (self.home / "journal").read_text().splitlines())
        return {line["pid"]: line["gpu"] for line in lines if title in line["titles"]}

    def waiting_for(self, gpu):
        """The title of the process that is next to get this GPU's lease."""
        inode = (self.home / "run" / f"gpu-{gpu}.turnstile").stat().st_ino
        holder = re.search(rf"(\d+) \w+:\w+:{inode} ", Path("/proc/locks").read_text())
        return holder and " ".join(psutil.Process(int(holder[1])).cmdline())

    @contextmanager
    def fault(self, name, value=""):
        (file := self.home / name).write_text(str(value))
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("machine")).running() as running:
        yield running


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    if not local_gpus(None).ids:
        pytest.skip("This machine has no GPU of a known type.")
    with Platform(tmp_path_factory.mktemp("real"), gpus="").running() as running:
        yield running


@pytest.fixture(params=["machine", pytest.param("real", marks=pytest.mark.gpu)])
def either(request):
    """A platform, and the last of its GPU types."""
    platform = request.getfixturevalue(request.param)
    with platform.client() as client:
        status = client.status()
    assert len(status.pools) > 1, status.warnings
    return platform, status.pools[-1].device


@pytest.fixture
def client(machine):
    """A customer with an empty bill."""
    with (
        machine.client() as operator,
        machine.client(operator.create_key(role="inference").key) as c,
    ):
        yield c


@pytest.fixture(scope="module")
def affine(tmp_path_factory):
    """A larger batch would only keep the emulator busy."""
    graphs.affine(batch=lm.dim("batch", 1, 2**12)).save(
        file := tmp_path_factory.mktemp("graph") / "affine.lmg"
    )
    return file


@pytest.fixture(scope="module")
def both(machine, affine):
    return machine.json("deploy", affine, "--name", "both", "--device", "h100,l4", "--budget", 0)


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    return folder, save_decoder(folder, num_hidden_layers=1)


def deploy_chat(platform, device, decoder):
    with platform.client() as operator:
        operator.deploy(decoder[0], "chat", device=device, budget=0, max_context=32)


def deploy_table(platform, wait="optimized"):
    graph = lm.Graph()
    graph.constant(TABLE)[graph.input("ids", ("batch",), "int64")].retrieve("rows")
    with platform.client() as operator:
        operator.deploy(graph, "table", device="h100", budget=0, wait=wait)


def assert_priced(receipt, device):
    assert (receipt.status, receipt.device) == ("ok", device)
    owed = Fraction(receipt.execution_ns, 10**9) * FIRST_PRICES[device]
    assert receipt.charge_nanousd == math.ceil(owed) > 0


def assert_answers(client, model, device):
    outputs = client.infer(model, {"x": X})
    np.testing.assert_array_equal(outputs["y"], X @ graphs.WEIGHTS + 1)
    assert_priced(client.receipt(outputs.request_id), device)


def test_each_gpu_has_one_executor_of_its_type(machine):
    pools = machine.json("status")["pools"]
    assert {pool["device"]: pool["executors"] for pool in pools} == {"cpu": 1, "l4": 2, "h100": 1}
    assert set(machine.opened("ServeReplica:h100").values()) == {0}
    assert set(machine.opened("ServeReplica:l4").values()) == {1, 2}
    assert not machine.opened("ServeReplica:cpu")


def test_a_device_that_the_cluster_lacks_is_refused_before_the_source_is_read(machine):
    refusal = "has no device 'b200'; use one of: cpu, l4, h100."
    done = machine.luminal("deploy", "missing.lmg", "--device", "l4", "--device", "b200")
    assert done.returncode == 1 and refusal in done.stderr
    with machine.http() as http:
        answer = http.post("/api/fit", json={"footprint": {"weight_bytes": 1}, "device": ["b200"]})
    assert answer.status_code == 400 and refusal in answer.text


def test_a_gpu_without_the_extra_is_left_out_with_the_fix(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-1a, NVIDIA L4'")
    (tmp_path / "nvidia-smi").chmod(0o700)
    subprocess.run(
        ["cc", "-shared", "-xc", os.devnull, "-o", tmp_path / "libcuda.so.1"], check=True
    )
    platform = Platform(tmp_path / "home", gpus="")
    platform.environment.pop("CUDA_VISIBLE_DEVICES", None)
    platform.environment |= {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)}
    platform.environment["PATH"] = f"{tmp_path}{os.pathsep}{platform.environment['PATH']}"
    with platform.running():
        refusal = platform.luminal("deploy", "missing.lmg", "--device", "l4").stderr
    assert re.search(r"one of: cpu\. The l4 is not in use.*luminal-cloud\[cuda\]", refusal)


def test_a_deploy_is_searched_called_and_billed_on_a_gpu(either, affine):
    platform, device = either
    deployed = platform.json("deploy", affine, "--device", device, "--budget", "1s")
    assert (deployed["device"], deployed["state"], deployed["budget"]) == (device, "ready", 1)
    assert deployed["url"].startswith("https://")
    with platform.client() as client:
        assert_answers(client, "affine", device)


def test_a_chat_streams_the_reply_of_transformers_from_a_gpu(either, decoder):
    platform, device = either
    deploy_chat(platform, device, decoder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(decoder[0])
    prompt = tokenizer.apply_chat_template(HI, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        made = decoder[1].generate(**prompt, do_sample=False, max_new_tokens=8)
    expected = tokenizer.decode(made[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    wanted = {"model": "chat", "messages": HI, "max_tokens": 8, "temperature": 0, "stream": True}
    with platform.http() as http, platform.client() as client:
        response = http.post("/v1/chat/completions", json=wanted)
        events = [json.loads(x[5:]) for x in response.text.splitlines() if x.startswith("data: {")]
        assert "".join(e["choices"][0]["delta"].get("content") or "" for e in events) == expected
        assert_priced(client.receipt(response.headers["X-Request-Id"]), device)


def test_a_deploy_on_two_types_compiles_on_each_and_prefers_the_first(machine, both, client):
    first, second = both["builds"]
    assert (both["device"], first["device"], second["device"]) == ("h100", "h100", "l4")
    assert first["artifact"] == both["artifact"] != second["artifact"]
    assert {0} < set(machine.opened("compile_task").values())
    assert_answers(client, "both", "h100")
    assert_answers(client, "both:l4", "l4")
    assert client.receipt(client.model("both:l4").infer({"x": X}).request_id).device == "l4"
    assert "l4 on NVIDIA GeForce RTX 4090" in machine.luminal("explain", "both:L4").stdout


def test_a_compile_job_waits_for_the_lease_of_its_own_gpu_alone(machine, both, client):
    with lease(machine.home / "run", "gpu-0"):
        deploy_table(machine, wait="none")
        assert "compile_task" in eventually(lambda: machine.waiting_for(0))
        assert_answers(client, "both:l4", "l4")
    deploy_table(machine)


def test_an_artifact_that_is_wrong_on_its_device_does_not_go_live(machine, both, client):
    refused = pytest.raises(lm.CompileError, match="both@2 did not compile")
    with machine.client() as operator, machine.fault("deaf"), refused:
        operator.deploy(graphs.affine(2.0, lm.dim("batch", 1, 8)), "both", device="l4", budget=0)
    assert_answers(client, "both", "h100")


def test_a_full_gpu_evicts_an_idle_model_or_fails_one_request_for_free(machine, both, client):
    deploy_table(machine)
    many = {"x": np.ones((2**12, 4), np.float32)}  # With its outputs, a quarter of TABLE.
    with machine.fault("left", TABLE.nbytes // 8):
        with pytest.raises(ApiError, match="memory") as refusal:
            client.infer("both", many)
        assert (refusal.value.status, client.usage().charge_nanousd) == (503, 0)
        assert_answers(client, "both", "h100")
    assert client.receipt(client.infer("table", {"ids": [1]}).request_id).load_ns > 0
    with machine.fault("left", TABLE.nbytes * 9 // 8):
        assert (client.infer("both", many)["y"] == graphs.WEIGHTS.sum(0) + 1).all()
    assert client.receipt(client.infer("table", {"ids": [1]}).request_id).load_ns > 0


def test_a_stream_that_finds_no_memory_fails_for_free(machine, decoder, client):
    deploy_chat(machine, "h100", decoder)
    wanted = {"model": "chat", "prompt": [5] * 20, "max_tokens": 2, "ignore_eos": True}
    with machine.http(client.login.api_key) as http:
        assert http.post("/v1/completions", json=wanted).is_success
        paid = client.usage().charge_nanousd
        with machine.fault("full"):
            response = http.post("/v1/completions", json=wanted)
        assert (response.status_code, response.json()["error"]["code"]) == (503, "out_of_memory")
        assert client.usage().charge_nanousd == paid
        assert http.post("/v1/completions", json=wanted).is_success


def test_a_failed_gpu_gets_a_new_process_and_its_request_is_charged_once(machine, both, client):
    before = machine.opened("ServeReplica:h100")
    with machine.fault("doom"), ThreadPoolExecutor(1) as thread:
        unlucky = thread.submit(assert_answers, client, "both", "h100")
        eventually(lambda: not client.status().ready)
        assert_answers(client, "both", "l4")
        unlucky.result()
    assert len(machine.opened("ServeReplica:h100")) == len(before) + 1
    assert not before.keys() & {process.pid for process in machine.processes()}
    assert (client.usage().requests, client.usage().failed_requests) == (2, 0)
