"""The nodes of a Ray cluster on loopback, each with a Luminal home of its own, like a machine.

`ray start` cannot join a Ray on loopback, and `ray stop` would end every Ray on this machine. So
each node is this module, run as a program.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from luminal_infra.settings import MIB
from tests.cluster.servers import Server, free_port
from tests.platforms import environment_with, processes_of

_NO_TPU = {"TPU": 0}  # Of one that it detected, Ray would ask a cloud's metadata server.
_OBJECT_STORE = 80 * MIB


class Node(Server):
    def __init__(self, environment: dict[str, str], **options: object) -> None:
        super().__init__()
        self.home = self.folder / "home"
        self._environment = environment_with(self.home) | environment
        self._options = {"temp_dir": str(self.folder), **options}

    def spawn(self, **options) -> subprocess.Popen:
        (self.folder / "ready").unlink(missing_ok=True)
        command = [sys.executable, "-m", __name__, json.dumps(self._options)]
        root = Path(__file__).parents[2]
        return subprocess.Popen(command, cwd=root, env=self._environment, **options)

    def answers(self) -> bool:
        return (self.folder / "ready").exists()

    def processes(self) -> list[psutil.Process]:
        return processes_of(self.home)

    def running_now(self, title: str) -> list[psutil.Process]:
        """Ray names a worker after its task or actor."""
        titled = psutil.process_iter(["cmdline"])
        found = {process for process in titled if title in " ".join(process.info["cmdline"] or ())}
        return list(found.intersection(self.processes()))


class Head(Node):
    def __init__(self, environment: dict[str, str], num_cpus: int = 0) -> None:
        self.address = f"127.0.0.1:{(port := free_port())}"
        super().__init__(environment, gcs_server_port=port, num_cpus=num_cpus)


class AutoscalingHead(Head):
    """It has cores itself, and its autoscaler may add one node, with the fake provider."""

    def __init__(self, environment: dict[str, str]) -> None:
        fake = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        super().__init__(environment | fake, num_cpus=1)
        worker = {"CPU": 1, "object_store_memory": _OBJECT_STORE, **_NO_TPU}
        config = {
            "cluster_name": "luminal",
            "max_workers": 1,
            "idle_timeout_minutes": 0.1,
            "provider": {
                "type": "fake_multinode",
                "gcs_address": self.address,
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
                "cpu": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 1},
            },
            "upscaling_speed": 1.0,
            **{name: {} for name in ("auth", "docker", "file_mounts")},
            **{name: [] for name in ("cluster_synced_files", "initialization_commands")},
            **{f"{role}_setup_commands": [] for role in ("head", "worker")},
            **{f"{role}_start_ray_commands": [] for role in ("head", "worker")},
        }
        (file := self.folder / "autoscaler.json").write_text(json.dumps(config))
        self._options["autoscaling_config"] = str(file)


def _be_a_node(options: dict) -> None:
    from ray._private import node, parameter
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    if "autoscaling_config" in options:
        options["env_vars"] = {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID}
    parameters = parameter.RayParams(
        num_gpus=0,
        resources=_NO_TPU,
        object_store_memory=_OBJECT_STORE,
        include_dashboard=False,
        dashboard_agent_listen_port=0,
        **options,
    )
    os.chdir(options["temp_dir"])
    _ = node.Node(parameters, head="gcs_server_port" in options, spawn_reaper=False)
    Path("ready").touch()
    signal.pause()


if __name__ == "__main__":
    _be_a_node(json.loads(sys.argv[1]))
