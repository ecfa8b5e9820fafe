"""A call's launches as CUDA graphs: one, unless the call repeats a part a dynamic number of times.

The events that time it lie within the graphs, so no wait for Python is ever counted.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeAlias

from luminal_executors.cuda.driver import Driver, Handle, Span
from luminal_executors.signature import Array, Size, evaluate


class Ready(NamedTuple):
    """A launch whose memory is known."""

    kernel: Handle
    blocks: tuple[int, int]
    threads: int
    arguments: Sequence[Span]
    timer: int | None = None


class Loop(NamedTuple):
    times: Size
    body: Sequence["Ready | Loop"]


class _Mark(NamedTuple):
    event: Handle


_Work: TypeAlias = Ready | Loop | _Mark


@dataclass(frozen=True)
class _Graph:
    handle: Handle
    laps: list[tuple[int, Handle, Handle]]
    """A timer, and the events around one of its launches."""


@dataclass(frozen=True)
class _Repeated:
    times: Size
    parts: list["_Graph | _Repeated"]


class Recording:
    def __init__(self, driver: Driver, work: Sequence[Ready | Loop], *, timed: bool) -> None:
        """If `timed`, there is an event after each launch, which slows the whole a little."""
        self._driver, self._timed = driver, timed
        self._start, self._end = driver.event(), driver.event()
        self._parts = self._record([_Mark(self._start), *work, _Mark(self._end)])

    def replay(self, sizes: Mapping[str, int]) -> None:
        for graph, times in _schedule(self._parts, sizes):
            for _ in range(times):
                self._driver.replay(graph.handle)

    def execution_ns(self) -> int:
        return self._driver.elapsed_ns(self._start, self._end)

    def add_times(self, kernel_ns: Array, sizes: Mapping[str, int]) -> None:
        """The last round of a loop stands for all."""
        for graph, times in _schedule(self._parts, sizes):
            for timer, start, end in graph.laps:
                if timer < len(kernel_ns):
                    kernel_ns[timer] += times * self._driver.elapsed_ns(start, end)

    def _record(self, work: Sequence[_Work]) -> list[_Graph | _Repeated]:
        parts: list[_Graph | _Repeated] = []
        for _, group in groupby(work, lambda item: isinstance(item, Loop)):
            items = list(group)
            if straight := [item for item in items if not isinstance(item, Loop)]:
                parts.append(self._capture(straight))
            parts += (
                _Repeated(x.times, self._record(x.body)) for x in items if isinstance(x, Loop)
            )
        return parts

    def _capture(self, work: Sequence[Ready | _Mark]) -> _Graph:
        driver, marked, laps = self._driver, list(work[:0]), []
        for item in work:
            if self._timed and isinstance(item, Ready) and item.timer is not None:
                if not marked or isinstance(marked[-1], Ready):
                    marked.append(_Mark(driver.event()))
                before, after = marked[-1], _Mark(driver.event())
                assert isinstance(before, _Mark)
                laps.append((item.timer, before.event, after.event))
                marked += (item, after)
            else:
                marked.append(item)

        def enqueue() -> None:
            for item in marked:
                if isinstance(item, _Mark):
                    driver.record(item.event)
                else:
                    driver.launch(item.kernel, item.blocks, item.threads, item.arguments)

        return _Graph(driver.capture(enqueue), laps)


def _schedule(
    parts: Sequence[_Graph | _Repeated], sizes: Mapping[str, int]
) -> Iterator[tuple[_Graph, int]]:
    """The graphs in order, each with the times that it runs in a row."""
    for part in parts:
        match part:
            case _Graph():
                yield part, 1
            case _Repeated(times, [_Graph() as graph]):
                if (count := evaluate(times, sizes)) > 0:
                    yield graph, count
            case _Repeated(times, inner):
                for _ in range(evaluate(times, sizes)):
                    yield from _schedule(inner, sizes)
