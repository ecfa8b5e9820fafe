"""A dispatcher with real executors and sockets in this process, but a stand-in for the device."""

import asyncio
import socket
import threading
import time
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

from luminal_executors import ArtifactError, BadInputError, OutOfMemoryError
from luminal_executors.devices import Run
from luminal_scheduler.devices import DEVICES
from luminal_scheduler.dispatcher import Dispatcher
from luminal_scheduler.executor import Executor
from luminal_scheduler.quarantine import Quarantine
from luminal_scheduler.remote import Introduction, RemoteExecutor

BAD, FATAL, HUGE, SLOW = -1, -2, -3, -4
MODEL_BYTES = 1000


class Connections(set):
    """A process that dies closes even the sockets that its threads have yet to admit."""

    severed = False

    def add(self, connection):
        super().add(connection)
        if self.severed:
            self.sever()

    def sever(self):
        self.severed = True
        for connection in list(self):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class LocalExecutor(Executor):
    """Every model doubles `x`, in a second for each row, and some values of `x` go wrong.

    A batch with SLOW in it, and the load of the artifact "slow", wait for the pool's gate.
    """

    def __init__(self, name, pool):
        # A lease of its own, since a thread that plays dead does not give one up.
        super().__init__(DEVICES["cpu"], f"{name}-{id(self)}", pool.settings, self.clock)
        self.pretended_ns = 0
        self._shelf._device = self._shelf._storage = self
        self.pool, self.gateways, self.dead, self.silent = pool, Connections(), False, False
        self.loaded = set()
        self.introduction = Introduction.of(self, "127.0.0.1", self.gateways, lasting=False)

    def clock(self):
        return time.monotonic_ns() + self.pretended_ns

    def kill(self):
        self.dead = True
        self.gateways.sever()

    def do(self, errand):
        if self.silent:
            self.pool.gates["silence"].wait()
        return super().do(errand)

    def artifact(self, org_id, name):
        if name == "slow":
            self.pool.gates["load"].wait()
        if name == "foreign":
            raise ArtifactError("It is for another CPU.")
        return SimpleNamespace(name=name, nbytes=MODEL_BYTES, manifest={"states": []}, encoder=None)

    def load(self, artifact):
        self.loaded.add(artifact.name)
        return SimpleNamespace(run=self._double, close=lambda: self.loaded.discard(artifact.name))

    def _double(self, inputs):
        x = inputs["x"]
        self.pool.batches.append(x[:, 0].tolist())
        if SLOW in x:
            self.pool.gates["run"].wait()
        if FATAL in x:
            self.kill()
        if BAD in x:
            raise BadInputError("A bad value.")
        if HUGE in x:
            raise OutOfMemoryError("No memory.")
        self.pretended_ns += len(x) * 10**9
        return Run({"y": x * 2}, len(x) * 10**9)


class LocalPool:
    """Like Serve, it replaces an executor that has died."""

    device = "test"

    def __init__(self, settings, size, kind):
        self.settings, self.batches, self.executors = settings, [], {}
        self.names = self.running = set(map(str, range(size)))
        self.gates = defaultdict(threading.Event)
        self._kind = kind

    async def call_roll(self):
        return True

    async def introduce(self, name):
        if name not in self.executors or self.executors[name].dead:
            self.executors[name] = self._kind(name, self)
        return RemoteExecutor(name, self.executors[name].introduction, self.executors[name].kill)


def dispatcher_of(settings, size=1, kind=LocalExecutor):
    return Dispatcher(LocalPool(settings, size, kind), Quarantine(600), settings)


@asynccontextmanager
async def running(settings, size=1, kind=LocalExecutor):
    dispatcher = dispatcher_of(settings, size, kind)
    async with asyncio.timeout(90):
        watching = asyncio.create_task(dispatcher.watch())
        try:
            await until(lambda: dispatcher.executors == size)
            yield dispatcher
        finally:
            watching.cancel()
            for executor in dispatcher.roster.executors.values():
                executor.dismiss()
            for gate in ("load", "run", "silence"):
                dispatcher.pool.gates[gate].set()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)
