"""The scheduler as the gateway sees it: deploy a model, find it, run it."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from luminal.client.footprints import footprint
from luminal.client.records import Allotment, NewDeployment
from luminal.errors import InputError
from luminal.ir import dims, signature
from luminal.ir.dtypes import Array
from luminal_executors import BadInputError
from luminal_executors.generation import ContextError, Limits, Request
from luminal_infra.database import Database
from luminal_infra.errors import BadRequestError, TooLargeError, UnavailableError
from luminal_infra.lookup import CachedLookup
from luminal_infra.membership import Membership
from luminal_infra.settings import Settings
from luminal_scheduler.bans import Bans
from luminal_scheduler.cluster import Cluster
from luminal_scheduler.deployments import Deployments
from luminal_scheduler.dispatcher import Answer, Dispatcher
from luminal_scheduler.fitting import fit
from luminal_scheduler.graphs import Graphs
from luminal_scheduler.lifecycle import Lifecycle
from luminal_scheduler.orders import ChatModel
from luminal_scheduler.pool import Pool
from luminal_scheduler.provisioner import Provisioner
from luminal_scheduler.quarantine import Quarantine
from luminal_scheduler.queueing import Runnable
from luminal_scheduler.quotas import Quotas
from luminal_scheduler.routing import Split
from luminal_scheduler.served import ServedGraph
from luminal_scheduler.storage import Storage
from luminal_scheduler.streams import Stream
from luminal_scheduler.timing import SMALLEST_FULL_BATCH, Timing
from luminal_scheduler.token_timing import TokenTiming, prompt_tokens
from luminal_scheduler.versions import Build, Version
from luminal_scheduler.warm_copies import WarmCopies

# About what the gateway and the executor hold for each.
_TOKEN_BYTES, _SCORE_BYTES = 16, 200


@dataclass(frozen=True)
class Model:
    """A version on one device. A request keeps its artifact, even if another is swapped in."""

    version: Version
    build: Build
    graph: ServedGraph
    runnable: Runnable

    @property
    def chat(self) -> ChatModel | None:
        version, allotment = self.version, self.build.allotment
        context = allotment and allotment.context
        return ChatModel(*self.runnable.key, version.graph.id, context) if context else None


class Scheduler:
    def __init__(
        self, database: Database, cluster: Cluster, settings: Settings, membership: Membership
    ) -> None:
        self.cluster = cluster
        self.membership = membership
        self.storage = Storage(settings)
        self.graphs = Graphs(database, self.storage)
        self.quotas = Quotas(database, settings)
        self.deployments = Deployments(database, self.quotas)
        quarantine = Quarantine(settings.quarantine_seconds)
        self.bans = Bans(database, quarantine)
        self.dispatchers = {
            name: Dispatcher(Pool(offer.device, settings), quarantine, settings)
            for name, offer in cluster.offers.items()
        }
        self._provisioners = {
            name: Provisioner(each, cluster, membership, settings)
            for name, each in self.dispatchers.items()
        }
        self.warm_copies = WarmCopies(
            database, self.quotas, self._provisioners, membership, self._loadable
        )
        self._settings = settings
        self._models = CachedLookup(self._find)
        self.lifecycle = Lifecycle(
            database,
            self.storage,
            self.graphs,
            self.dispatchers,
            membership,
            settings,
            self._models.forget,
        )

    @property
    def ready(self) -> bool:
        return all(provisioner.ready for provisioner in self._provisioners.values())

    async def work(self) -> None:
        """Run until cancelled. Nothing is kept from before but what the database says."""
        async with asyncio.TaskGroup() as tasks:
            for dispatcher in self.dispatchers.values():
                tasks.create_task(dispatcher.watch())
            for provisioner in self._provisioners.values():
                tasks.create_task(provisioner.work())
            tasks.create_task(self.bans.work())
            tasks.create_task(self.warm_copies.work())
            tasks.create_task(self.lifecycle.work())

    async def deploy(self, org_id: int, wanted: NewDeployment) -> Version:
        if wanted.budget > (most := self._settings.max_budget_seconds):
            raise BadRequestError(f"This platform searches for {most:g} s at most; ask for less.")
        await asyncio.to_thread(self._check_samples, org_id, wanted)
        allotments = await asyncio.to_thread(self._allot, org_id, wanted)
        version = await asyncio.to_thread(self.deployments.deploy, org_id, wanted, allotments)
        await self.bans.lift(org_id, version.id)
        self.lifecycle.wake()
        if wanted.promote and not version.live and version.state != "compiling":
            return await self.lifecycle.switches.promote(org_id, f"{version.name}@{version.number}")
        return version

    async def model(self, org_id: int, reference: str, repeat: str | None = None) -> Model:
        """On the first of its devices that can take a request now, or else on the first.

        `repeat` is the request's idempotency key, which keeps it on one side of a canary.
        """
        models = (await self._models((org_id, reference))).choose(repeat)
        able = (model for model in models if self.dispatchers[model.build.device].can_take(org_id))
        return next(able, models[0])

    async def run(
        self, model: Model, parts: Sequence[Mapping[str, Array]], patience: float | None = None
    ) -> list[Answer]:
        """Run a request. Its parts queue one after another, so a large one blocks nobody."""
        if (version := model.version).context:
            raise BadRequestError(
                f"{version.name} is a {version.graph.task} model, which takes no tensors. "
                f"Use {version.route}."
            )
        sizes = [signature.bind(model.graph.bundle.main, inputs) for inputs in parts]
        for each in sizes:
            self._check_work(dims.evaluate(model.graph.operations, each))
        replies = list(map(model.graph.reply_bytes, sizes))
        self._check_reply(sum(replies), "Send smaller inputs.")
        dispatcher = self.dispatchers[model.build.device]
        dispatcher.admit(model.runnable, patience)
        return [
            await dispatcher.run(model.runnable, *part, patience)
            for part in zip(parts, sizes, replies, strict=True)
        ]

    def generate(
        self,
        model: Model,
        requests: Sequence[Request],
        *,
        live: bool = True,
        watched: bool = False,
        patience: float | None = None,
    ) -> Stream:
        """Reply to some prompts. A stream that is not `live` has them only at its end."""
        version, build = model.version, model.build
        if build.allotment is None or (chat := model.chat) is None:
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
            chat,
            requests,
            prompt_tokens=prompt_tokens(timing, self._settings),
            live=live,
            watched=watched,
            nbytes=nbytes,
            patience=patience,
        )

    def end_streams(self) -> None:
        """For a platform that is stopping. Their callers are told so, and pay nothing."""
        for dispatcher in self.dispatchers.values():
            dispatcher.streams.end_all(UnavailableError("The platform is stopping. Retry."))

    async def _loadable(self, org_id: int, reference: str) -> tuple[Version, Runnable | ChatModel]:
        model = (await self._models((org_id, reference))).live[0]
        return model.version.pinned_to(model.build.device), model.chat or model.runnable

    def _check_reply(self, nbytes: int, fix: str) -> None:
        if nbytes > (most := self._settings.max_reply_bytes):
            raise TooLargeError(
                f"The outputs would take {nbytes:,} bytes, and the limit is {most:,}. {fix}"
            )

    def _check_work(self, operations: int) -> None:
        if operations > (most := self._settings.max_request_operations):
            raise TooLargeError(
                f"These inputs would take {operations:,} operations, and the limit is "
                f"{most:,.0f}. Send smaller inputs."
            )

    def _allot(self, org_id: int, wanted: NewDeployment) -> dict[str, Allotment | None]:
        offers = self.cluster.choose(wanted.device)
        graph = self.graphs.whole(org_id, self.graphs.get(org_id, wanted.graph).id)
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

    def _find(self, key: tuple[int, str]) -> Split[list[Model]]:
        version, canary = self.deployments.reached(*key)
        if canary is None or canary.stranded(self.dispatchers):
            return Split(self._on_devices(version))
        return Split(self._on_devices(version), self._on_devices(canary), canary.percent)

    def _on_devices(self, version: Version) -> list[Model]:
        org_id = version.org_id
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
    sound = len(request.speech.samples) if request.speech else 0
    return sound + request.n * ((prompt + reply) * _TOKEN_BYTES + scores * _SCORE_BYTES)
