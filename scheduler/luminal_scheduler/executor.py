"""An executor: one device that runs any organisation's artifacts, a batch or a step at a time.

None of them is billed for longer than it held the device by this machine's clock, whatever the
device reports. They hold it in turn, so an executor never bills more time than has passed.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from luminal.errors import InputError
from luminal.ir.dtypes import Array
from luminal_executors import BadInputError, DeviceLostError, OutOfMemoryError
from luminal_infra.errors import DeviceFullError, UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.devices import DeviceType
from luminal_scheduler.frames import Send
from luminal_scheduler.generating import Letter, Loop
from luminal_scheduler.lease import lease
from luminal_scheduler.orders import ChatModel, Errand, Fault, Order, Pulse, Start
from luminal_scheduler.residency import MOST_MODELS, Holdings, Key
from luminal_scheduler.shelf import Shelf
from luminal_scheduler.turns import Turns
from luminal_scheduler.witness import Witness

_log = logging.getLogger(__name__)


class ExecutorLostError(UnavailableError):
    """The executor is gone, and its work with it."""


@dataclass(frozen=True)
class Execution:
    outputs: Mapping[str, Array]
    load_ns: int
    lease_ns: int
    """The wait for a search, or a model that is generating, to hand the device over."""
    execution_ns: int
    holdings: Holdings | None = None


class Executor:
    def __init__(
        self,
        device: DeviceType,
        lease_name: str,
        settings: Settings,
        clock: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        self.leaving = False
        """Gateways then send nothing new."""
        self.witness = Witness()
        self._settings = settings
        self._clock = clock
        self._shelf = Shelf(device, settings, self.witness)
        settings.run_folder.mkdir(parents=True, exist_ok=True)
        self._lease = partial(lease, settings.run_folder, lease_name)
        self._turns = Turns()
        self._running: tuple[Key, float] | None = None
        """Which model has the device, and since when."""
        self._loops: dict[ChatModel, Loop] = {}
        self._loops_lock = threading.Lock()
        # New threads would take turns at malloc's arenas, and leave a step's tensors in each.
        self._attendants = ThreadPoolExecutor(MOST_MODELS)
        self.holdings, self.vacate = self._shelf.holdings, self._shelf.vacate

    def run(self, org_id: int, artifact_id: str, inputs: Mapping[str, Array]) -> Execution:
        """The model is here already, unless it has been evicted since its gateway last heard."""
        with _exit_if_lost(), self._shelf.using(key := (org_id, artifact_id)) as (loaded, load_ns):
            asked = self._clock()
            with self._turns.take(org_id), self._on_device(key):
                started = self._clock()
                try:
                    run = loaded.model.run(inputs)
                except BadInputError as error:
                    raise InputError(str(error)) from None
                except OutOfMemoryError as error:
                    raise DeviceFullError(str(error)) from None
                held_ns = self._clock() - started
        return Execution(run.outputs, load_ns, started - asked, min(run.execution_ns, held_ns))

    def do(self, errand: Errand) -> Pulse:
        if errand.load is None:
            running, limit = self._running, self._settings.executor_timeout_seconds
            stuck = running[0] if running and time.monotonic() - running[1] > limit else None
            return Pulse(self.holdings(errand.seen), self.leaving, stuck)
        try:
            with _exit_if_lost(), self._shelf.using(errand.load, errand.keep) as (_, load_ns):
                return Pulse(self.holdings(errand.seen), load_ns=load_ns)
        except Exception as error:
            return Pulse(self.holdings(errand.seen), fault=Fault.of_platform(error))

    def obey(self, order: Order, send: Send) -> None:
        """Returns at once. The news of a stream goes to `send`, from another thread."""
        model = order.model
        with self._loops_lock:
            if model not in self._loops and isinstance(order, Start):
                on_device = partial(self._on_device, model.key)
                preparing = partial(self.witness.preparing, model.key)
                self._loops[model] = Loop(
                    model.org_id, self._turns, on_device, preparing, self._settings
                )
                self._attendants.submit(self._attend, model)
            if model in self._loops:
                self._loops[model].inbox.append(Letter(order, send, time.monotonic_ns()))

    def keep_tidy(self) -> None:
        """For a thread of its own, as long as the process lives."""
        while True:
            time.sleep(self._settings.garbage_seconds)
            with suppress(UnavailableError, OSError), _exit_if_lost():
                self._shelf.drop_removed()

    def _attend(self, model: ChatModel) -> None:
        while True:
            with self._loops_lock:
                if not (loop := self._loops[model]).inbox:
                    del self._loops[model]
                    return
            try:
                self._generate(model, loop)
            except BaseException as error:  # Even a panic in llguidance must end the streams.
                loop.fail(error)

    def _generate(self, model: ChatModel, loop: Loop) -> None:
        with _exit_if_lost(), self._shelf.using(model) as (loaded, load_ns):
            engine, loaded.engine = loaded.engine, None  # One that fails is not kept.
            engine = engine or self._shelf.engine(model, loaded)
            loop.run(engine, load_ns)
            loaded.engine = engine

    @contextmanager
    def _on_device(self, key: Key) -> Iterator[None]:
        self.witness.running(key)
        with self._lease():
            self._running = key, time.monotonic()
            try:
                yield
            finally:
                self._running = None


@contextmanager
def _exit_if_lost() -> Iterator[None]:
    """The gateway then treats this executor's work as after any crash, and Serve starts another."""
    try:
        yield
    except DeviceLostError:
        _log.exception("The device has failed, so this executor ends")
        os._exit(1)
