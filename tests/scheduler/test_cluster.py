from luminal_scheduler.cluster import count_devices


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
