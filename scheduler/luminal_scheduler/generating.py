"""The loop of one model that is generating. It runs beside the device, in a thread of its own."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from luminal_executors.generation import Engine
from luminal_infra.settings import Settings
from luminal_scheduler.frames import Send
from luminal_scheduler.orders import NEWS, Cancel, Fault, News, Order, Start
from luminal_scheduler.tabs import Tab, Tabs
from luminal_scheduler.turns import Turns

# News wakes the gateway and its clients, who may take a core from the kernels. So it goes out
# as often as text needs to look smooth, and less often the more streams there are to wake.
_NEWS_NS = 25_000_000
_NEWS_NS_PER_STREAM = 6_000_000
_LATEST_NEWS_NS = 100_000_000
_HEARTBEAT_NS = 1_000_000_000


class Letter(NamedTuple):
    order: Order
    send: Send
    received_ns: int


class Loop:
    def __init__(
        self,
        org_id: int,
        turns: Turns,
        lease: Callable[[], AbstractContextManager[None]],
        preparing: Callable[[], AbstractContextManager[None]],
        settings: Settings,
    ) -> None:
        self.inbox: deque[Letter] = deque()
        """Any thread may append."""
        self._org_id = org_id
        self._turns = turns
        self._lease = lease
        self._preparing = preparing
        self._lease_ns = int(settings.batch_seconds * 1e9)
        self._patience = settings.queue_timeout_seconds
        self._prompt_tokens = 1
        self._due_ns = 0
        self._tabs: Tabs | None = None

    def run(self, engine: Engine, load_ns: int) -> None:
        """Until all streams have ended."""
        tabs = self._tabs = Tabs(engine)
        while self._read_orders(tabs, load_ns):
            load_ns = 0
            with self._turns.take(self._org_id):
                while self._hold_device(tabs):
                    pass

    def fail(self, error: BaseException) -> None:
        """End every stream, also those that have not started."""
        fault = Fault.of_platform(error)
        streams: list[tuple[Order, Send]] = [(tab.order, tab.send) for tab in self._tabs or ()]
        self._tabs = None
        while self.inbox:
            streams.append(self.inbox.popleft()[:2])
        for order, send in streams:
            with suppress(OSError):
                send(NEWS.encode([News(order.stream, fault=fault)]))

    def _read_orders(self, tabs: Tabs, load_ns: int) -> bool:
        """Outside the turn, since a grammar can take long to compile. Whether there is work."""
        while self.inbox:
            match self.inbox.popleft():
                case Start() as order, send, received_ns:
                    with self._preparing():
                        tabs.open(tab := Tab(order, send, received_ns))
                    tab.spent.load_ns = load_ns
                    self._prompt_tokens = order.prompt_tokens
                case Cancel() as order, send, _:
                    tabs.cancel(send, order.stream)
        self._tell(tabs)
        return tabs.engine.busy

    def _hold_device(self, tabs: Tabs) -> bool:
        """Take steps for as long as a batch would take. Whether the turn goes on after that."""
        with self._lease():
            until = time.monotonic_ns() + self._lease_ns
            while (now := time.monotonic_ns()) < until:
                step = tabs.engine.step(self._prompt_tokens)
                step.execution_ns = min(step.execution_ns, time.monotonic_ns() - now)
                tabs.record(step, now)
                self._tell(tabs)
                if self.inbox or not tabs.engine.busy or self._turns.over():
                    return False
        return True

    def _tell(self, tabs: Tabs) -> None:
        now = time.monotonic_ns()
        if now < self._due_ns and not any(tab.urgent for tab in tabs):
            return
        for tab in tabs:
            patience = tab.order.patience or self._patience
            if not tab.spent.steps and now - tab.opened_ns > patience * 1e9:
                message = f"The model had no room for it within {patience:.3g} s. Retry."
                tabs.end(tab, Fault("platform", message, "no_executor"))
        for send, news in tabs.news().items():
            try:
                send(NEWS.encode(news))  # Even an empty list says that the executor is alive.
            except OSError:
                for tab in tabs:
                    if tab.send is send:
                        tabs.end(tab)
        live = sum(tab.order.live or tab.order.watched for tab in tabs)
        pause = min(max(live * _NEWS_NS_PER_STREAM, _NEWS_NS), _LATEST_NEWS_NS)
        self._due_ns = now + (pause if live else _HEARTBEAT_NS)
