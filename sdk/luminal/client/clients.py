"""The two drivers of the operations: one blocks, one awaits."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar

import httpx

from luminal.client import (
    access,
    billing,
    chatting,
    deploying,
    inference,
    lookups,
    quotas,
    releasing,
    transcribing,
    warming,
)
from luminal.client import caps as capping
from luminal.client import fleet as surveying
from luminal.client import invoices as invoicing
from luminal.client import jobs as later
from luminal.client.endpoints import AsyncEndpoint, Endpoint
from luminal.client.login import Login, LoginError, find_login
from luminal.client.records import Deployment
from luminal.client.steps import Call, Step, Steps, UnreachableError, patiently

P = ParamSpec("P")
T = TypeVar("T")
Pending: TypeAlias = Coroutine[Any, Any, T]


def _method(operation: Callable[P, Steps[T]]) -> Callable[Concatenate[Client, P], T]:
    @wraps(operation, assigned=("__name__", "__doc__"))
    def method(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with closing(patiently(operation(*args, **kwargs), self._retries)) as steps:
            result = None
            try:
                while True:
                    result = self._perform(steps.send(result))
            except StopIteration as end:
                value: T = end.value
                return value

    return _with_self(method)


def _async_method(
    operation: Callable[P, Steps[T]],
) -> Callable[Concatenate[AsyncClient, P], Pending[T]]:
    @wraps(operation, assigned=("__name__", "__doc__"))
    async def method(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with closing(patiently(operation(*args, **kwargs), self._retries)) as steps:
            result = None
            try:
                while True:
                    result = await self._perform(steps.send(result))
            except StopIteration as end:
                value: T = end.value
                return value

    return _with_self(method)


def _endpoint(
    operation: Callable[P, Steps[Deployment]],
) -> Callable[Concatenate[Client, P], Endpoint]:
    run = _method(operation)

    @wraps(run)
    def method(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Endpoint:
        return Endpoint.of(run(self, *args, **kwargs), self)

    return method


def _async_endpoint(
    operation: Callable[P, Steps[Deployment]],
) -> Callable[Concatenate[AsyncClient, P], Pending[AsyncEndpoint]]:
    run = _async_method(operation)

    @wraps(run)
    async def method(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> AsyncEndpoint:
        return AsyncEndpoint.of(await run(self, *args, **kwargs), self)

    return method


def _with_self(method: T) -> T:
    """Make `help` show the operation's parameters after a `self`, which binding then drops."""
    signature = inspect.signature(method)  # type: ignore[arg-type]
    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([first, *signature.parameters.values()])
    method.__signature__ = signature  # type: ignore[attr-defined]
    return method


class Client:
    """A connection to a platform. Arguments override `LUMINAL_*` and the saved login.

    A call that gets a 429 is sent again after its `Retry-After`, up to `max_retries` times.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        ca_bundle: str | Path | None = None,
        timeout: float = 600,
        max_retries: int = 2,
    ) -> None:
        self._retries = max_retries
        self.login = find_login(url, api_key, ca_bundle)
        self._http = httpx.Client(**_http_options(self.login, timeout))

    deploy = _endpoint(deploying.deploy)
    model = _endpoint(lookups.deployment)
    models = _method(lookups.models)
    explain = _method(lookups.explain)
    promote = _endpoint(releasing.promote)
    rollback = _endpoint(releasing.rollback)
    history = _method(releasing.history)
    logs = _method(releasing.logs)
    delete = _method(releasing.delete)
    infer = _method(inference.infer)
    chat = _method(chatting.chat)
    transcribe = _method(transcribing.transcribe)
    subtitles = _method(transcribing.subtitles)
    embed = _method(inference.embed)
    classify = _method(inference.classify)
    rerank = _method(inference.rerank)
    submit = _method(later.submit)
    submit_infer = _method(later.submit_infer)
    job = _method(later.job)
    jobs = _method(later.jobs)
    job_result = _method(later.job_result)
    cancel_job = _method(later.cancel_job)
    status = _method(lookups.status)
    receipt = _method(billing.receipt)
    requests = _method(billing.requests)
    usage = _method(billing.usage)
    prices = _method(billing.prices)
    set_price = _method(billing.set_price)
    keys = _method(access.keys)
    create_key = _method(access.create_key)
    revoke_key = _method(access.revoke_key)
    orgs = _method(access.orgs)
    create_org = _method(access.create_org)
    warm = _method(warming.warm)
    quota = _method(quotas.quota)
    set_quota = _method(quotas.set_quota)
    usage_series = _method(billing.usage_series)
    invoices = _method(invoicing.invoices)
    invoice = _method(invoicing.invoice)
    export_invoice = _method(invoicing.export_invoice)
    adjustments = _method(invoicing.adjustments)
    credit = _method(invoicing.credit)
    correct = _method(invoicing.correct)
    audit_billing = _method(invoicing.audit_billing)
    whoami = _method(access.whoami)
    dashboard_link = _method(access.dashboard_link)
    audit_log = _method(access.audit_log)
    fleet = _method(surveying.fleet)
    caps = _method(capping.caps)
    set_cap = _method(capping.set_cap)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform(self, step: Step) -> Any:
        if not isinstance(step, Call):
            return step()
        try:
            with self._http.stream(**_request_options(step)) as response:
                if step.each_line and response.is_success:
                    for line in response.iter_lines():
                        step.each_line(line)
                else:
                    response.read()
        except httpx.TransportError as error:
            return _unreachable(self.login, error)
        return response


class AsyncClient:
    """A `Client` whose methods are awaited."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        ca_bundle: str | Path | None = None,
        timeout: float = 600,
        max_retries: int = 2,
    ) -> None:
        self._retries = max_retries
        self.login = find_login(url, api_key, ca_bundle)
        self._http = httpx.AsyncClient(**_http_options(self.login, timeout))

    deploy = _async_endpoint(deploying.deploy)
    model = _async_endpoint(lookups.deployment)
    models = _async_method(lookups.models)
    explain = _async_method(lookups.explain)
    promote = _async_endpoint(releasing.promote)
    rollback = _async_endpoint(releasing.rollback)
    history = _async_method(releasing.history)
    logs = _async_method(releasing.logs)
    delete = _async_method(releasing.delete)
    infer = _async_method(inference.infer)
    chat = _async_method(chatting.chat)
    transcribe = _async_method(transcribing.transcribe)
    subtitles = _async_method(transcribing.subtitles)
    embed = _async_method(inference.embed)
    classify = _async_method(inference.classify)
    rerank = _async_method(inference.rerank)
    submit = _async_method(later.submit)
    submit_infer = _async_method(later.submit_infer)
    job = _async_method(later.job)
    jobs = _async_method(later.jobs)
    job_result = _async_method(later.job_result)
    cancel_job = _async_method(later.cancel_job)
    status = _async_method(lookups.status)
    receipt = _async_method(billing.receipt)
    requests = _async_method(billing.requests)
    usage = _async_method(billing.usage)
    prices = _async_method(billing.prices)
    set_price = _async_method(billing.set_price)
    keys = _async_method(access.keys)
    create_key = _async_method(access.create_key)
    revoke_key = _async_method(access.revoke_key)
    orgs = _async_method(access.orgs)
    create_org = _async_method(access.create_org)
    warm = _async_method(warming.warm)
    quota = _async_method(quotas.quota)
    set_quota = _async_method(quotas.set_quota)
    usage_series = _async_method(billing.usage_series)
    invoices = _async_method(invoicing.invoices)
    invoice = _async_method(invoicing.invoice)
    export_invoice = _async_method(invoicing.export_invoice)
    adjustments = _async_method(invoicing.adjustments)
    credit = _async_method(invoicing.credit)
    correct = _async_method(invoicing.correct)
    audit_billing = _async_method(invoicing.audit_billing)
    whoami = _async_method(access.whoami)
    dashboard_link = _async_method(access.dashboard_link)
    audit_log = _async_method(access.audit_log)
    fleet = _async_method(surveying.fleet)
    caps = _async_method(capping.caps)
    set_cap = _async_method(capping.set_cap)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _perform(self, step: Step) -> Any:
        if not isinstance(step, Call):
            return await asyncio.to_thread(step)
        try:
            async with self._http.stream(**_request_options(step)) as response:
                if step.each_line and response.is_success:
                    async for line in response.aiter_lines():
                        step.each_line(line)
                else:
                    await response.aread()
        except httpx.TransportError as error:
            return _unreachable(self.login, error)
        return response


def _http_options(login: Login, timeout: float) -> dict[str, Any]:
    try:
        url = httpx.URL(login.url)
    except httpx.InvalidURL as error:
        raise LoginError(f"{login.url!r} is not a platform's URL: {error}.") from None
    local = url.host in ("localhost", "127.0.0.1", "::1")
    return {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {login.api_key}", "Accept-Encoding": "identity"},
        "verify": login.ssl_context(),
        "timeout": httpx.Timeout(timeout, connect=min(timeout, 10)),
        "mounts": {f"all://{url.netloc.decode()}": None} if local else None,  # Never by a proxy.
    }


def _request_options(call: Call) -> dict[str, Any]:
    target = {"method": call.method, "url": call.path, "params": call.params}
    return {**target, "headers": call.headers, "content": call.content}


def _unreachable(login: Login, error: httpx.TransportError) -> UnreachableError:
    fix = (
        "Trust its certificate with `luminal login URL --ca-bundle FILE`."
        if "CERTIFICATE_VERIFY_FAILED" in str(error)
        else "Start it with `luminal up`, or point at another with `luminal login URL`."
    )
    cause = str(error) or type(error).__name__
    unreachable = UnreachableError(f"No answer from {login.url} ({cause}). {fix}")
    unreachable.__cause__ = error
    return unreachable
