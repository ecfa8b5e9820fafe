"""The streams of one engine: what each has spent, and what it has yet to be told."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from luminal_billing.shares import Spent, share_step
from luminal_executors import BadInputError
from luminal_executors.generation import Delta, Ending, Engine, GrammarError, Step
from luminal_scheduler.frames import Send
from luminal_scheduler.orders import Fault, News, Start


@dataclass(eq=False)
class Tab:
    order: Start
    send: Send
    opened_ns: int
    spent: Spent = field(default_factory=Spent)
    unfinished: set[int] = field(default_factory=set)
    """By the engine's ids."""
    unsent: dict[tuple[int, int], Delta] = field(default_factory=dict)
    fault: Fault | None = None
    begun: bool = False
    """Whether any of its text has been sent."""

    @property
    def urgent(self) -> bool:
        """The first words and the last should not wait for company."""
        return not self.unfinished or (self.order.live and not self.begun and bool(self.unsent))

    def news(self) -> News | None:
        if self.unfinished and not (self.order.live and self.unsent):
            progress = News(self.order.stream, execution_ns=self.spent.execution_ns)
            return progress if self.order.watched else None
        deltas, self.unsent, self.begun = list(self.unsent.values()), {}, True
        free = self.fault is not None and self.fault.of != "model"
        spent = None if self.unfinished or free else self.spent
        return News(self.order.stream, deltas, spent, self.fault, self.spent.execution_ns)


class Tabs:
    """A stream may have several requests. It fails, ends and pays as one. No clock, no I/O."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._tabs: dict[tuple[Send, int], Tab] = {}
        self._owners: dict[int, tuple[Tab, int]] = {}

    def __iter__(self) -> Iterator[Tab]:
        return iter(list(self._tabs.values()))

    def open(self, tab: Tab) -> None:
        self._tabs[tab.send, tab.order.stream] = tab
        try:
            for place, request in enumerate(tab.order.requests):
                tab.unfinished.add(added := self.engine.add(request))
                self._owners[added] = tab, place
        except BadInputError as error:
            self.end(
                tab, Fault("grammar" if isinstance(error, GrammarError) else "request", str(error))
            )

    def cancel(self, send: Send, stream: int) -> None:
        if tab := self._tabs.get((send, stream)):
            self.end(tab)

    def end(self, tab: Tab, fault: Fault | None = None) -> None:
        tab.fault = tab.fault or fault
        for request in list(tab.unfinished):
            self._settle(self.engine.cancel(request))

    def record(self, step: Step, started_ns: int) -> None:
        work: dict[Tab, tuple[Spent, int, int]] = {}
        for request, tokens in step.work.items():
            tab = self._owners[request][0]
            if not tab.spent.steps:
                tab.spent.queue_ns = max(started_ns - tab.opened_ns - tab.spent.load_ns, 0)
            spent, before, redone = work.get(tab, (tab.spent, 0, 0))
            work[tab] = spent, before + tokens, redone + step.redone.get(request, 0)
        if work:
            share_step(step.execution_ns, list(work.values()))
        for delta in step.deltas:
            tab, delta.request = self._owners[delta.request]
            delta.merge_into(tab.unsent)
        for tab, ending in [(self._settle(ending), ending) for ending in step.endings]:
            if ending.error:
                self.end(tab, Fault("memory" if ending.out_of_memory else "model", ending.error))

    def news(self) -> dict[Send, list[News]]:
        """For each gateway that has a stream here. Those that have ended are then forgotten."""
        news: dict[Send, list[News]] = {}
        for tab in self:
            news.setdefault(tab.send, []).extend(filter(None, [tab.news()]))
            if not tab.unfinished:
                del self._tabs[tab.send, tab.order.stream]
        return news

    def _settle(self, ending: Ending) -> Tab:
        tab, _ = self._owners.pop(ending.request)
        tab.unfinished.remove(ending.request)
        tab.spent.prompt_tokens += ending.prompt_tokens
        tab.spent.cached_tokens += ending.cached_tokens
        tab.spent.completion_tokens += ending.completion_tokens
        return tab
