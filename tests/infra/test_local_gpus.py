"""Finding GPUs, with a script in the place of nvidia-smi."""

import pytest
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray.util import accelerators

from luminal_executors.gpus import GPUS
from luminal_infra.errors import StartupError
from luminal_infra.local_gpus import local_gpus
from luminal_scheduler.devices import DEVICES

NAMES = {
    "Tesla T4": "t4",
    "NVIDIA A10G": "a10g",
    "NVIDIA L4": "l4",
    "NVIDIA L40S": "l40s",
    "NVIDIA A100-SXM4-40GB": "a100",
    "NVIDIA A100 80GB PCIe": "a100",
    "NVIDIA H100 80GB HBM3": "h100",
    "NVIDIA H100 NVL": "h100",
    "NVIDIA H200": "h200",
    "NVIDIA B200": "b200",
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(*names, script=None):
        rows = (f"echo '{n}, GPU-{n}abc, {name}'" for n, name in enumerate(names))
        (tmp_path / "nvidia-smi").write_text("\n".join(["#!/bin/sh", script or "", *rows]))
        (tmp_path / "nvidia-smi").chmod(0o700)

    return install


@pytest.mark.parametrize(("name", "kind"), NAMES.items())
def test_a_gpu_has_the_type_that_ray_gives_it(install, name, kind):
    install(name)
    assert local_gpus(None).ids == {kind: ["GPU-0abc"]}
    rays = NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type(name)
    assert DEVICES[kind].accelerator == rays
    assert rays in vars(accelerators.accelerators).values()
    assert set(NAMES.values()) == set(GPUS)


def test_only_visible_gpus_are_used(install, monkeypatch):
    install("NVIDIA L4", "NVIDIA H200", "NVIDIA L4", "NVIDIA L4")
    assert local_gpus(None).ids == {
        "l4": ["GPU-0abc", "GPU-2abc", "GPU-3abc"],
        "h200": ["GPU-1abc"],
    }
    assert local_gpus("none").ids == {}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-0a")
    assert local_gpus(None).ids == {"l4": ["GPU-3abc", "GPU-0abc"]}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert local_gpus(None).ids == {}


def test_a_gpu_of_no_known_type_is_used_once_it_is_declared(install):
    install("NVIDIA GeForce RTX 4090")
    found = local_gpus(None)
    assert not found.ids and "RTX 4090 is not in use" in found.warnings[0]
    assert local_gpus("L40S").ids == {"l40s": ["GPU-0abc"]}
    with pytest.raises(StartupError, match="names 2 GPUs, but 1 can be seen"):
        local_gpus("l4,l4")
    with pytest.raises(StartupError, match="No GPU type 'v100'; use none, or some of: t4"):
        local_gpus("v100")


def test_a_broken_driver_is_reported_and_a_missing_one_is_not(install):
    assert not local_gpus(None).warnings
    install(script="echo 'Driver/library version mismatch'; exit 18")
    assert local_gpus(None).warnings == ["nvidia-smi found no GPU: Driver/library version mismatch"]
