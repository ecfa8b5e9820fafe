import pytest

from luminal_infra.errors import StartupError
from luminal_infra.settings import Settings
from luminal_scheduler import cluster
from luminal_scheduler.cluster import Cluster, count_devices


def node(alive=True, label=None, **resources):
    labels = {"ray.io/accelerator-type": label} if label else {}
    return {"Alive": alive, "Labels": labels, "Resources": resources}


def test_a_living_node_counts_once_for_its_cores_and_once_for_each_gpu():
    variant = {"accelerator_type:A100": 1, "accelerator_type:A100-80G": 1}
    nodes = [
        node(),
        node(CPU=64),
        node(CPU=1, GPU=8, label="H100"),
        node(GPU=2, label="A100-80G", **variant),
        node(CPU=4, GPU=1, label="L4", alive=False),
    ]
    assert count_devices(nodes) == {"cpu": 2, "h100": 8, "a100": 2}


def test_a_pool_of_a_type_that_does_not_exist_is_refused():
    with pytest.raises(StartupError, match=r"no device 'H100'.*h100"):
        Cluster(Settings(max_executors={"H100": 2}), [])


def test_a_type_that_the_autoscaler_adds_is_offered_though_one_of_its_machines_fails(monkeypatch):
    monkeypatch.setattr(cluster, "_nodes", lambda: [node(GPU=1, label=n) for n in ("H100", "L4")])
    monkeypatch.setattr(Cluster, "_probe", lambda _, names: dict.fromkeys(names, OSError("Gone.")))
    found = Cluster(Settings(ray_address="auto", max_executors={"h100": 2}), [])
    assert list(found.offers) == ["cpu", "h100"]
    assert found.warnings == ["The l4 is not in use. Gone."]
