"""Ray's own autoscaler, with a provider whose machines are processes on this one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from luminal_scheduler.lease import lease
from tests.cluster.nodes import AutoscalingHead
from tests.e2e import graphs
from tests.platforms import Platform, eventually

pytestmark = pytest.mark.cluster


def test_a_node_is_added_under_load_and_removed_after(environment, tmp_path):
    with AutoscalingHead(environment).running() as head:
        gateway = Platform(
            tmp_path,
            ray_address=head.address,
            min_executors='{"cpu": 1}',
            max_executors='{"cpu": 2, "h100": 4}',
            executor_idle_seconds=5,
            queue_timeout_seconds=300,
        )
        gateway.environment |= environment

        def nodes():
            return len(head.running_now("raylet/raylet"))

        def executors():
            return {pool.device: pool.executors for pool in client.status().pools}

        with gateway.running(), gateway.client() as client, ThreadPoolExecutor(16) as threads:
            client.deploy(graphs.lookup(), "lookup", budget=0)
            assert (nodes(), executors()) == (1, {"cpu": 1, "h100": 0})
            with lease(head.home / "run", "cpu"):  # The device is busy, so the queue grows.
                calls = [threads.submit(client.infer, "lookup", {"ids": [1]}) for _ in range(16)]
                eventually(lambda: (nodes(), executors()["cpu"]) == (2, 2))
            assert [call.result()["rows"].tolist() for call in calls] == [[[4, 5, 6, 7]]] * 16
            eventually(lambda: (nodes(), executors()["cpu"]) == (1, 1))
            assert client.infer("lookup", {"ids": [0]})["rows"].tolist() == [[0, 1, 2, 3]]
