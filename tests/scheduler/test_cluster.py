import json

from luminal_scheduler.cluster import can_start


def test_a_gpu_can_be_started_if_the_autoscaler_may_add_a_node_with_it(tmp_path):
    kinds = {
        "head": {"resources": {"CPU": 4}},
        "large": {"resources": {"accelerator_type:A100": 1, "accelerator_type:A100-80G": 1}},
        "off": {"resources": {"GPU": 1, "accelerator_type:L4": 1}, "max_workers": 0},
    }
    (file := tmp_path / "config").write_text(json.dumps({"available_node_types": kinds}))
    assert [name for name in ("a100", "l4", "h100") if can_start(name, file)] == ["a100"]
