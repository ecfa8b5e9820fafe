"""Two gateways share a database and a store, and the clock is ours."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from luminal_billing.leases import Entry
from luminal_billing.ledger import Ledger
from luminal_billing.prices import PriceList
from luminal_billing.receipts import Ticket
from luminal_billing.scope import Scope
from luminal_billing.shares import Batch, Share
from luminal_gateway.accounts import Accounts
from luminal_gateway.errors import error_response
from luminal_gateway.jobs.book import JobBook, Reply, Submission
from luminal_gateway.jobs.claims import Claims
from luminal_gateway.jobs.runner import JobRunner
from luminal_infra.errors import ConflictError, NotFoundError, OverloadedError, UnavailableError
from luminal_infra.membership import Membership
from luminal_infra.schema import now
from luminal_infra.settings import Settings
from luminal_scheduler.executor import ExecutorLostError
from luminal_scheduler.storage import Storage

ASKED = Submission("/v1/embeddings", "model", {}, b"question")


class World:
    def __init__(self, database, home):
        self.database, self.moment, self.accounts = database, now(), Accounts(database)
        limits = {"max_waiting_jobs": 4, "max_waiting_job_bytes": 100, "max_queued_requests": 8}
        self.storage = Storage(Settings(home=home, **limits))
        self.book = JobBook(database, self.storage, lambda: self.moment)
        self.price = PriceList(database).set("cpu", 10**9)
        self.caller = self.customer("acme")

    def customer(self, org):
        self.accounts.create_org(org)
        return self.accounts.caller(self.accounts.create_key(self.accounts.org_id(org), "admin").id)

    def member(self):
        (membership := Membership(self.database)).beat()
        return membership

    def gateway(self):
        membership = self.member()
        return Claims(self.book, membership.id), lambda: membership.remove(membership.id)

    def submit(self, **changes):
        return self.book.submit(self.caller, replace(ASKED, **changes)).id

    def finish(self, claims, claim, text):
        ticket = Ticket(text, self.caller.key_id, now(), "model", 1, "artifact", self.price)
        receipt = ticket.answered([Share(Batch("batch", 1, 1, 5), 1, 5, 0, 0)])
        claims.finish(claim, Reply(200, {}, text.encode()), Entry(claim.org_id, receipt))

    def state(self, job):
        return self.book.get(self.caller, job).state

    def charged(self):
        return [receipt.id for receipt in Ledger(self.database).receipts(Scope(1), 10)]


@pytest.fixture
def world(database, tmp_path):
    return World(database, tmp_path)


def test_a_job_moves_on_when_its_gateway_ends_and_only_the_result_kept_is_charged(world):
    (first, end_first), (second, _), job = world.gateway(), world.gateway(), world.submit()
    (stale,) = first.take([])
    second.review([])
    assert second.take([]) == []
    end_first()
    second.review([])
    (fresh,) = second.take([])
    world.finish(second, fresh, "second")
    world.finish(first, stale, "first")  # It was only frozen.
    assert world.book.result(world.caller, job)[1].body == b"second"
    assert world.charged() == ["second"]


def test_a_job_whose_gateway_ends_after_the_receipt_does_not_run_again(world):
    (first, end_first), (second, _), job = world.gateway(), world.gateway(), world.submit()
    world.finish(first, *first.take([]), "first")
    end_first()
    second.review([])
    assert (second.take([]), world.state(job), world.charged()) == ([], "succeeded", ["first"])


def test_a_result_that_cannot_be_stored_is_not_charged_and_its_job_runs_again(world):
    (claims, _), job = world.gateway(), world.submit()
    (claim,) = claims.take([])
    (world.storage.settings.store_folder / "jobs" / f"{job}.1" / "obstacle").mkdir(parents=True)
    with pytest.raises((OSError, UnavailableError)):
        world.finish(claims, claim, "lost")
    claims.review([])
    world.finish(claims, *claims.take([]), "kept")
    assert world.charged() == ["kept"]


@pytest.mark.parametrize("stop", ["cancel", "revoke"])
def test_a_job_that_is_stopped_as_it_runs_costs_nothing(world, stop):
    (claims, _), job = world.gateway(), world.submit()
    (claim,) = claims.take([])
    if stop == "cancel":
        world.book.cancel(world.caller, job)
    else:
        world.accounts.revoke_key(world.caller, world.caller.key_id)
    world.finish(claims, claim, "late")
    assert claims.review([claim]) == [claim]
    assert (world.state(job), world.charged()) == ("cancelled", [])
    with pytest.raises(ConflictError, match="no result"):
        world.book.result(world.caller, job)


def test_a_job_that_ends_gateway_after_gateway_fails(world):
    job, states = world.submit(), []
    for _ in range(3):
        claims, end = world.gateway()
        claims.take([])
        end()
        claims.review([])
        states.append(world.state(job))
    assert states == ["queued", "queued", "failed"]


def test_one_organisations_backlog_leaves_room_for_anothers_job(world):
    mine = [world.submit() for _ in range(4)]
    theirs = world.book.submit(world.customer("other"), ASKED).id
    world.moment += timedelta(seconds=1)
    claims, _ = world.gateway()
    taken = claims.take([])
    assert len({claim.id for claim in taken} & set(mine)) == 2  # A quarter of its queue.
    assert theirs in {claim.id for claim in taken} and claims.take(taken) == []


def test_waiting_jobs_are_bounded_in_number_and_bytes_but_a_repeat_is_still_found(world):
    first = world.submit(fingerprint="same")
    with pytest.raises(OverloadedError, match="1 unfinished jobs of 8 bytes"):
        world.submit(body=bytes(93))
    others = [world.submit() for _ in range(3)]
    with pytest.raises(OverloadedError, match="4 unfinished jobs"):
        world.submit()
    assert world.submit(fingerprint="same") == first
    world.book.cancel(world.caller, first)
    assert world.submit() not in (first, *others)


def test_results_last_a_day_and_leave_nothing_behind(world):
    (claims, _), job = world.gateway(), world.submit(fingerprint="same")
    world.finish(claims, *claims.take([]), "answer")
    waiting = world.submit()
    world.moment += timedelta(hours=23)
    world.book.sweep()
    assert world.book.result(world.caller, job)[1].body == b"answer"
    assert len(list(world.storage.store.list("jobs"))) == 2  # That result, and the other's body.
    world.moment += timedelta(hours=2)
    with pytest.raises(NotFoundError, match="expired"):
        world.state(job)
    world.book.sweep()
    assert (world.state(waiting), list(world.storage.store.list("jobs"))) == ("failed", [])
    assert world.submit(fingerprint="same") != job


@pytest.mark.parametrize(
    ("faults", "state", "calls"),
    [
        ([OverloadedError("Full."), UnavailableError("Compiling.")] * 2, "succeeded", 5),
        ([ExecutorLostError("Crashed.")] * 9, "failed", 3),
        ([NotFoundError("Deleted.")], "failed", 1),
    ],
)
def test_overload_delays_a_job_and_only_its_own_faults_fail_it(world, faults, state, calls):
    job, faults, bodies = world.submit(), iter(faults), []
    membership = Membership(world.database, clock=lambda: 0)
    membership.beat()
    runner = JobRunner(world.book, membership)

    async def app(scope, receive, send):
        bodies.append((await receive())["body"])
        error = scope["state"]["attempt"].error = next(faults, None)
        status = error_response(error, "/v1").status_code if error else 200
        await send({"status": status, "headers": [(b"x-request-id", b"id")]})
        await send({"body": b"reply"})

    async def run():
        working = asyncio.create_task(runner.work(app))
        async with asyncio.timeout(60):
            while world.state(job) in ("queued", "running"):
                world.moment += timedelta(seconds=20)
                runner.wake()
                await asyncio.sleep(0.02)
        working.cancel()

    asyncio.run(run())
    assert (world.state(job), bodies) == (state, [b"question"] * calls)


def test_submitting_and_cancelling_cannot_fill_the_store(world):
    for _ in range(3):
        world.book.cancel(world.caller, world.submit(body=bytes(90)))
    world.submit()
    world.book.sweep()
    assert [found.size for found in world.storage.store.list("jobs")] == [len(ASKED.body)]
