"""The scheduler as the gateway sees it: deploy a model, find it, run it."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from luminal.client.footprints import footprint
from luminal.client.records import Allotment, NewDeployment
from luminal.errors import InputError
from luminal.ir import signature
from luminal.ir.dtypes import Array
from luminal_executors import BadInputError
from luminal_executors.generation import ContextError, Limits, Request
from luminal_infra.database import Database
from luminal_infra.errors import BadRequestError, TooLargeError, UnavailableError
from luminal_infra.lookup import CachedLookup
from luminal_infra.membership import Membership
from luminal_infra.settings import Settings
from luminal_scheduler.builder import Builder
from luminal_scheduler.cluster import Cluster
from luminal_scheduler.deployments import Deployments
from luminal_scheduler.dispatcher import Answer, Dispatcher
from luminal_scheduler.fitting import fit
from luminal_scheduler.graphs import Graphs, ServedGraph
from luminal_scheduler.jobs import Jobs
from luminal_scheduler.orders import ChatModel
from luminal_scheduler.pool import Pool
from luminal_scheduler.queueing import Runnable
from luminal_scheduler.quotas import Quotas
from luminal_scheduler.storage import Storage
from luminal_scheduler.streams import Stream
from luminal_scheduler.timing import SMALLEST_FULL_BATCH, Timing
from luminal_scheduler.token_timing import TokenTiming, prompt_tokens
from luminal_scheduler.versions import Build, Version

# About what the gateway and the executor hold for each.
_TOKEN_BYTES, _SCORE_BYTES = 16, 200


@dataclass(frozen=True)
class Model:
    """A version on one device. A request keeps its artifact, even if another is swapped in."""

    version: Version
    build: Build
    graph: ServedGraph
    runnable: Runnable


class Scheduler:
    def __init__(
        self, database: Database, cluster: Cluster, settings: Settings, membership: Membership
    ) -> None:
        """Starts the pools, so Ray must be running."""
        self.cluster = cluster
        self.membership = membership
        self.storage = Storage(settings)
        self.graphs = Graphs(database, self.storage)
        self.quotas = Quotas(database, settings)
        self.deployments = Deployments(database)
        self.dispatchers = {
            name: Dispatcher(name, Pool(offer, settings), settings)
            for name, offer in cluster.offers.items()
        }
        self._settings = settings
        self._jobs = Jobs(database)
        self._models = CachedLookup(self._find)
        self._builders = {
            name: Builder(
                offer.device,
                self._jobs,
                self.graphs,
                self.dispatchers[name],
                settings,
                self._models.forget,
            )
            for name, offer in cluster.offers.items()
        }

    @property
    def ready(self) -> bool:
        present = (name for name, offer in self.cluster.offers.items() if offer.count)
        return all(self.dispatchers[name].executors for name in present)

    async def work(self) -> None:
        """Run until cancelled. Nothing is kept from before but what the database says."""
        await asyncio.to_thread(self._jobs.resume)
        async with asyncio.TaskGroup() as tasks:
            for name, dispatcher in self.dispatchers.items():
                tasks.create_task(dispatcher.watch())
                tasks.create_task(self._builders[name].work())

    async def deploy(self, org_id: int, wanted: NewDeployment) -> Version:
        if wanted.budget > (most := self._settings.max_budget_seconds):
            raise BadRequestError(f"This platform searches for {most:g} s at most; ask for less.")
        await asyncio.to_thread(self._check_samples, org_id, wanted)
        allotments = await asyncio.to_thread(self._allot, org_id, wanted)
        version = await asyncio.to_thread(self.deployments.deploy, org_id, wanted, allotments)
        for device in allotments:
            self._builders[device].wake()
        return version

    async def model(self, org_id: int, reference: str) -> Model:
        """On the first of its devices that can take a request now, or else on the first."""
        models = await self._models((org_id, reference))
        able = (model for model in models if self.dispatchers[model.build.device].can_take(org_id))
        return next(able, models[0])

    async def run(self, model: Model, parts: Sequence[Mapping[str, Array]]) -> list[Answer]:
        """Run a request. Its parts queue one after another, so a large one blocks nobody."""
        if (version := model.version).context:
            raise BadRequestError(
                f"{version.name} is a chat model, which takes no tensors. Use {version.route}."
            )
        sizes = [signature.bind(model.graph.bundle.main, inputs) for inputs in parts]
        replies = list(map(model.graph.reply_bytes, sizes))
        self._check_reply(sum(replies), "Send smaller inputs.")
        dispatcher = self.dispatchers[model.build.device]
        dispatcher.admit(model.version.org_id)
        return [
            await dispatcher.run(model.runnable, *part)
            for part in zip(parts, sizes, replies, strict=True)
        ]

    def generate(self, model: Model, requests: Sequence[Request], *, live: bool = True) -> Stream:
        """Reply to some prompts. A stream that is not `live` has them only at its end."""
        version, build = model.version, model.build
        if build.allotment is None:
            raise BadRequestError(f"{version.name} does not generate text. Use {version.route}.")
        limits = model.graph.limits(build.allotment)
        try:
            for request in requests:
                limits.check(request)
        except BadInputError as error:
            code = "context_length_exceeded" if isinstance(error, ContextError) else None
            raise BadRequestError(str(error), code=code) from None
        nbytes = sum(_largest_reply(request, limits) for request in requests)
        self._check_reply(nbytes, "Ask for fewer choices, tokens or logprobs.")
        streams = self.dispatchers[build.device].streams
        streams.admit(version.org_id)
        timing = build.timing if isinstance(build.timing, TokenTiming) else None
        return streams.open(
            ChatModel(version.org_id, model.runnable.artifact, version.graph.id, limits.context),
            requests,
            prompt_tokens=prompt_tokens(timing, self._settings),
            live=live,
            nbytes=nbytes,
        )

    def end_streams(self) -> None:
        """For a platform that is stopping. Their callers are told so, and pay nothing."""
        for dispatcher in self.dispatchers.values():
            dispatcher.streams.end_all(UnavailableError("The platform is stopping. Retry."))

    def _check_reply(self, nbytes: int, fix: str) -> None:
        if nbytes > (most := self._settings.max_reply_bytes):
            raise TooLargeError(
                f"The outputs would take {nbytes:,} bytes, and the limit is {most:,}. {fix}"
            )

    def _allot(self, org_id: int, wanted: NewDeployment) -> dict[str, Allotment | None]:
        offers = self.cluster.choose(wanted.device)
        graph = self.graphs.served(org_id, self.graphs.get(org_id, wanted.graph).id)
        needs = footprint(graph.bundle, wanted.precision)
        return fit(needs, wanted.max_context, offers, self._settings)

    def _check_samples(self, org_id: int, wanted: NewDeployment) -> None:
        if wanted.samples is None:
            return
        if wanted.precision != "fast":
            raise BadRequestError("Samples only judge the precision 'fast'; ask for that too.")
        graph = self.graphs.served(org_id, self.graphs.get(org_id, wanted.graph).id)
        for number, inputs in enumerate(self.storage.samples(org_id, wanted.samples), 1):
            try:
                signature.bind(graph.bundle.main, inputs)
            except InputError as fault:
                raise InputError(f"Sample {number} does not fit the graph. {fault}") from None

    def _find(self, key: tuple[int, str]) -> list[Model]:
        org_id, reference = key
        version = self.deployments.get(org_id, reference)
        if why := version.stranded(self.dispatchers):
            raise UnavailableError(why)
        version.check_compiled()
        builds = [build for build in version.builds if build.device in self.dispatchers]
        graph = self.graphs.served(org_id, version.graph.id)
        return [Model(version, build, graph, _runnable(org_id, build, graph)) for build in builds]


def _runnable(org_id: int, build: Build, graph: ServedGraph) -> Runnable:
    assert build.artifact is not None
    work = build.timing.batch_work if isinstance(build.timing, Timing) else SMALLEST_FULL_BATCH
    return Runnable(org_id, build.artifact, graph.batching, work)


def _largest_reply(request: Request, limits: Limits) -> int:
    """In bytes, if nobody reads any of it until its end."""
    prompt, reply = len(request.prompt), limits.reply_tokens(request)
    scored = prompt * request.prompt_logprobs + reply * (request.logprobs is not None)
    scores = scored * (1 + (request.logprobs or 0))
    return request.n * ((prompt + reply) * _TOKEN_BYTES + scores * _SCORE_BYTES)
