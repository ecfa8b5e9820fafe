"""Putting an artifact on an executor before any request depends on it."""

import asyncio
from collections.abc import Mapping
from functools import partial

from luminal.client.records import Allotment
from luminal.ir.dtypes import Array
from luminal_billing.shares import Spent
from luminal_executors.generation import Request
from luminal_infra.settings import Settings
from luminal_scheduler.dispatcher import Dispatcher
from luminal_scheduler.graphs import Graphs
from luminal_scheduler.orders import ChatModel
from luminal_scheduler.queueing import Runnable
from luminal_scheduler.speech_timing import SpeechTiming, measure_speech
from luminal_scheduler.timing import Timing, measure
from luminal_scheduler.token_timing import TRIAL_PROMPT_TOKENS, TokenTiming, measure_tokens


class Trials:
    """These runs queue like the organisation's own, but they get no receipt and are free."""

    def __init__(self, graphs: Graphs, dispatcher: Dispatcher, settings: Settings) -> None:
        self._graphs = graphs
        self._dispatcher = dispatcher
        self._settings = settings

    async def load(
        self, org_id: int, graph_id: str, artifact: str, allotment: Allotment | None
    ) -> None:
        chat = allotment and ChatModel(org_id, artifact, graph_id, allotment.context)
        await self._dispatcher.load(chat or Runnable(org_id, artifact))

    async def time(
        self, org_id: int, graph_id: str, artifact: str, allotment: Allotment | None
    ) -> Timing | TokenTiming | SpeechTiming | None:
        """None if it takes no made-up request. It is loaded all the same."""
        await self.load(org_id, graph_id, artifact, allotment)
        graph = await asyncio.to_thread(self._graphs.whole, org_id, graph_id)
        if allotment:
            model = ChatModel(org_id, artifact, graph_id, allotment.context)
            measure_steps = measure_speech if graph.bundle.encoder else measure_tokens
            return await measure_steps(graph.limits(allotment), partial(self._generate, model))

        async def run(inputs: Mapping[str, Array]) -> int:
            answer = await self._dispatcher.run(Runnable(org_id, artifact), inputs, {})
            return answer.share.execution_ns

        return await measure(graph, run, self._settings)

    async def make_room(self) -> None:
        await self._dispatcher.pool.vacate()

    async def _generate(self, model: ChatModel, request: Request) -> Spent:
        stream = self._dispatcher.streams.open(model, [request], prompt_tokens=TRIAL_PROMPT_TOKENS)
        try:
            async for _ in stream:
                pass
        finally:
            spent = await stream.close()
        return spent
