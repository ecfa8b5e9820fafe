"""The gateway's process, once Ray runs: HTTP and the scheduler on one event loop."""

import asyncio
import gc
import logging
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

import uvloop
from sqlalchemy.exc import SQLAlchemyError

from luminal_gateway.app import create_app
from luminal_gateway.connections import DRAIN_SECONDS, allow_open_files, http_server
from luminal_gateway.listener import Listener
from luminal_gateway.services import Services
from luminal_infra.database import Database
from luminal_infra.settings import Settings
from luminal_scheduler.cluster import Cluster

_SURVEY_SECONDS = 2.0
_log = logging.getLogger(__name__)


def serve(
    settings: Settings,
    listener: Listener,
    database: Database,
    cluster: Cluster,
    ray_lives: Callable[[], bool],
    on_ready: Callable[[], None],
) -> None:
    """Until a signal comes. Requests in progress are then given time to finish."""
    stopping, drained = threading.Event(), threading.Event()
    watch = threading.Thread(target=_watch_ray, args=(ray_lives, stopping, drained), daemon=True)
    watch.start()
    threading.Thread(target=_follow_nodes, args=(cluster, stopping), daemon=True).start()
    services = Services(settings, listener.url, database, cluster)
    membership = services.membership
    # Our lock on the home proves that the gateway which ran from it before has ended.
    if (last := settings.run_folder / "gateway").exists():
        membership.remove(last.read_text())
    last.write_text(membership.id)
    membership.beat()
    allow_open_files(settings)
    app = create_app(services)
    server = http_server(app, settings, listener.certificate, listener.key)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))

    def ending() -> bool:
        server.should_exit |= stopping.is_set()
        return server.should_exit

    async def run() -> None:
        async with asyncio.TaskGroup() as tasks:
            beating = tasks.create_task(membership.work())
            scheduling = tasks.create_task(services.scheduler.work())
            working = tasks.create_task(services.work(app))
            serving = tasks.create_task(server.serve([listener.socket]))
            while not (ending() or (server.started and services.scheduler.ready)):
                await asyncio.sleep(0.02)
            if not server.should_exit:
                gc.freeze()  # Or each full collection would walk all imports while requests wait.
                on_ready()
            while not (ending() or serving.done()):
                await asyncio.wait([serving], timeout=0.2)
            # A reply that is still going then gets an error and a receipt, not a cut connection.
            loop = asyncio.get_running_loop()
            loop.call_later(DRAIN_SECONDS - 2, services.scheduler.end_streams)
            await serving
            drained.set()
            working.cancel()
            scheduling.cancel()
            beating.cancel()
            services.prompters.close()

    uvloop.run(run())
    with suppress(SQLAlchemyError):
        membership.remove(membership.id)
    stopping.set()
    watch.join()


def _watch_ray(
    lives: Callable[[], bool], stopping: threading.Event, drained: threading.Event
) -> None:
    """Without Ray, answer what can be answered, and then leave it to the keeper."""
    while not stopping.wait(1):
        if not lives():
            _log.error("Ray is gone, so this gateway ends, and is started again")
            stopping.set()
            drained.wait(DRAIN_SECONDS + 1)
            os._exit(1)  # An orderly end would wait for Ray.


def _follow_nodes(cluster: Cluster, stopping: threading.Event) -> None:
    while not stopping.wait(_SURVEY_SECONDS):
        try:
            cluster.survey()
        except Exception as error:
            _log.warning("Cannot list Ray's nodes: %s", error)
