"""Two gateways, a Ray head and two worker nodes, on PostgreSQL and S3."""

import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from luminal_scheduler.lease import lease
from tests.cluster.nodes import Head, Node
from tests.cluster.servers import Postgres, Seaweed
from tests.platforms import Platform


class Fleet:
    def __init__(
        self, postgres: Postgres, seaweed: Seaweed, environment: dict[str, str], folder: Path
    ) -> None:
        self.head = Head(environment)
        self.workers = [Node(environment, gcs_address=self.head.address, num_cpus=1) for _ in "ab"]
        settings = {
            "database_url": postgres.new_database(),
            "store_url": seaweed.new_store(),
            "store_endpoint": seaweed.endpoint,
            "ray_address": self.head.address,
            "operator_key": secrets.token_hex(16),
            "executor_timeout_seconds": 20,
        }
        self.gateways = [Platform(folder / name, **settings) for name in "ab"]
        for gateway in self.gateways:
            gateway.environment |= environment

    @contextmanager
    def running(self) -> Iterator["Fleet"]:
        with ExitStack() as ending:
            for node in (self.head, *self.workers):
                ending.enter_context(node.running())
            for gateway in self.gateways:
                ending.callback(gateway.json, "down")
            with ThreadPoolExecutor() as threads:  # They race to migrate, and to start the pool.
                list(threads.map(Platform.up, self.gateways))
            yield self

    def titled(self, title: str) -> set[psutil.Process]:
        return {process for worker in self.workers for process in worker.running_now(title)}

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """Work reaches the executors, and waits there for the device."""
        with ExitStack() as held:
            for worker in self.workers:
                held.enter_context(lease(worker.home / "run", "cpu"))
            yield

    def worker_with_work(self) -> Node | None:
        """While the fleet is stalled."""
        for worker in self.workers:
            for executor in worker.running_now("ServeReplica"):
                if any(file.path.endswith("cpu.turnstile") for file in executor.open_files()):
                    return worker
        return None
