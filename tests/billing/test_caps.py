"""Caps through a gateway's real metering. A millisecond costs 1,000 nano-dollars."""

import asyncio
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from sqlalchemy import event

from luminal_billing.leases import LIFE
from luminal_billing.ledger import Ledger
from luminal_billing.prices import PriceList
from luminal_billing.scope import Scope
from luminal_gateway import metering
from luminal_gateway.accounts import Accounts
from luminal_gateway.jobs.book import Submission
from luminal_infra.settings import Settings
from tests.billing import virtual
from tests.billing.desks import MS, Call, Desk
from tests.scheduler.pools import until

ORG = 1
START = datetime(2030, 3, 31, 23, 59, tzinfo=UTC)


class Shop:
    def __init__(self, database, home):
        self.database, self._home = database, home
        accounts = Accounts(database)
        accounts.create_org("acme")
        self.admin, self.key, self.other = (accounts.create_key(ORG, "admin") for _ in range(3))
        PriceList(database).set("cpu", 10**6)

    async def open(self, limit=None, period="month", *, gateways=1, of_key=False):
        self.desks = [Desk(self.database, self._home) for _ in range(gateways)]
        if limit is not None:
            await self.cap(limit, period, self.key.id if of_key else None)

    async def cap(self, limit, period="month", key_id=None):
        await self.desks[0].set_cap(self.admin.key, limit, period, key_id)

    def call(self, at=0, key=None, **script):
        return asyncio.create_task(self.desks[at].call(Call((key or self.key).key, **script)))

    def paid(self, call):
        receipt = Ledger(self.database).receipt(Scope(ORG), call.request_id)
        return receipt.charge_nanousd, receipt.waived_nanousd

    def spent(self):
        with self.database.read() as connection:
            return connection.exec_driver_sql("SELECT sum(charge_nanousd) FROM receipts").scalar()


@pytest.fixture
def shop(database, tmp_path):
    return Shop(database, tmp_path)


def in_virtual_time(test):
    def run(shop, monkeypatch):
        def now(*_):
            return START + timedelta(seconds=loops[0].time())

        async def main():
            loops.append(asyncio.get_running_loop())
            await test(shop)

        loops = []
        monkeypatch.setattr(metering, "now", now)
        monkeypatch.setattr(shop.database, "now", now)
        virtual.run(main(), Random(0))

    return run


@pytest.mark.parametrize("steps", [0, 3])
def test_32_callers_at_three_gateways_spend_nearly_all_of_a_cap_and_no_more(shop, steps):
    """With real threads, so that the gateways' transactions overlap."""

    async def spend(number):
        random, key = Random(number), (shop.key, shop.other)[number % 2]
        while True:
            script = {"ns": random.randrange(MS // 2, 3 * MS), "steps": steps, "seconds": 0.002}
            if (call := await shop.call(number % 3, key, **script)).status != 200:
                return call.status

    async def main():
        await shop.open(400_000, "total", gateways=3)
        return await asyncio.gather(*map(spend, range(32)))

    assert set(asyncio.run(main())) == {402}
    assert 0.9 * 400_000 <= shop.spent() <= 400_000


@in_virtual_time
async def test_a_refusal_names_the_cap_that_stays_reached_longest(shop):
    await shop.open(2500, "day", of_key=True)
    assert [(await shop.call()).status for _ in range(2)] == [200, 200]
    refused = await shop.call()
    assert (refused.status, refused.ran_ns, shop.paid(refused)) == (402, 0, (0, 0))
    assert f"key {shop.key.id}, $0.0000025 a day," in refused.message
    assert "resets at 2030-04-01 00:00 UTC" in refused.message
    assert (await shop.call(key=shop.other)).status == 200
    await shop.cap(3900, "total")
    assert "organisation, $0.0000039 in total," in (message := (await shop.call()).message)
    assert "never resets" in message


@in_virtual_time
async def test_large_work_is_refused_before_it_runs_and_small_work_still_fits(shop):
    await shop.open(10_000)
    for steps in (0, 1):
        large = await shop.call(rows=11, steps=steps)
        assert (large.status, large.ran_ns) == (402, 0)
    assert (await shop.call(rows=10, ns=10 * MS)).status == 200


@in_virtual_time
async def test_work_beyond_its_estimate_is_paid_in_full_waived_a_little_or_withheld(shop):
    await shop.open(100_000)
    calls = [await shop.call(ns=ms * MS) for ms in (60, 51, 50)]
    assert [call.status for call in calls] == [200, 402, 200]
    assert [shop.paid(call) for call in calls] == [(60_000, 0), (0, 0), (40_000, 10_000)]


@in_virtual_time
async def test_a_stream_renews_until_the_cap_and_pays_exactly_that(shop):
    await shop.open(100_500)
    call = await shop.call(steps=1000)
    assert (call.status, shop.spent()) == (402, 100_500)
    assert 100 <= call.tokens <= call.ran_ns // MS < 110
    assert shop.paid(call) == (100_500, call.ran_ns // 1000 - 100_500)


@in_virtual_time
async def test_a_request_of_many_streams_can_use_all_of_a_cap(shop):
    await shop.open(5_000_000)
    call = await shop.call(rows=50, ns=50 * MS, steps=1, windows=200)
    assert (call.status, call.tokens, shop.spent()) == (402, 100, 5_000_000)


@in_virtual_time
async def test_a_stream_that_nobody_reads_stops_at_the_cap_too(shop):
    await shop.open(50_000)
    call = await shop.call(steps=1000, reads_after=60)
    assert call.status == 402 and call.ran_ns < 60 * MS


@in_virtual_time
async def test_a_stream_gets_no_text_that_is_far_from_paid_for(shop):
    await shop.open(2000)
    call = await shop.call(steps=1, ns=500 * MS)
    assert (call.status, call.tokens, shop.spent()) == (402, 0, 2000)


@in_virtual_time
async def test_a_paid_repeat_passes_a_reached_cap_and_uses_up_nothing(shop):
    await shop.open(20_000, gateways=2)
    twins = await asyncio.gather(*(shop.call(at, repeat="a", seconds=1) for at in (0, 0, 1)))
    assert len({call.request_id for call in twins}) == 1
    assert (await shop.call(rows=19, ns=19 * MS)).status == 200
    assert [(await shop.call(repeat=name)).status for name in "ab"] == [200, 402]
    assert shop.spent() == 20_000


@in_virtual_time
async def test_a_repeat_is_free_even_if_it_is_cut_short_but_not_from_another_model(shop):
    await shop.open()
    await shop.call(steps=4, repeat="a")
    assert (await shop.call(steps=4, repeat="a", hangs_up_after=0.03)).status == 499
    assert shop.spent() == 4000
    await shop.call(steps=4, repeat="a", graph="second")
    await shop.call(steps=4, repeat="a", context=4096)
    assert shop.spent() == 12_000


@in_virtual_time
async def test_a_request_that_will_pay_nothing_takes_nothing_from_streams(shop):
    await shop.open(600_000)
    await shop.call(ns=500 * MS, repeat="paid")
    writer = shop.desks[0].services.ledger_writer

    async def slowly(entry, write=writer.write):
        await asyncio.sleep(0.1)
        return await write(entry)

    writer.write = slowly
    streams = [shop.call(steps=20) for _ in range(3)]
    await asyncio.sleep(0.1)
    large = [await shop.call(ns=500 * MS, repeat=name) for name in (None, "paid")]
    assert [call.status for call in large] == [402, 200]
    assert [call.status for call in await asyncio.gather(*streams)] == [200] * 3


@in_virtual_time
async def test_a_running_request_takes_the_margins_of_others_before_it_is_refused(shop):
    await shop.open(20_000)
    slow = shop.call(rows=4, ns=4 * MS, seconds=10)
    await asyncio.sleep(1)
    assert [shop.paid(await shop.call(ns=16 * MS)), shop.paid(await slow)] == [
        (16_000, 0),
        (4000, 0),
    ]


@in_virtual_time
async def test_no_stream_among_many_stops_while_much_of_the_cap_is_unspent(shop):
    await shop.open(200_000)
    calls = await asyncio.gather(*(shop.call(steps=20) for _ in range(9)))
    assert {call.status for call in calls} == {200}
    assert shop.spent() == 180_000


@in_virtual_time
async def test_a_refusal_says_so_if_the_rest_of_the_cap_is_only_reserved(shop):
    await shop.open(50_000, "day")
    await shop.cap(10_000, key_id=shop.key.id)
    slow = shop.call(rows=6, ns=MS, seconds=10)
    await asyncio.sleep(1)
    message = (await shop.call(ns=7 * MS)).message
    assert "others in progress have reserved" in message
    assert f"key {shop.key.id}, $0.00001 a month" in message
    assert (await slow).status == 200


@in_virtual_time
async def test_a_refusal_names_the_cap_that_is_reserved_and_not_the_smallest(shop):
    await shop.open(50_000, "day")
    await shop.cap(10_000, key_id=shop.key.id)
    slow = shop.call(key=shop.other, rows=48, ns=MS, seconds=10)
    await asyncio.sleep(1)
    shop.desks[0].services.settings = Settings(queue_timeout_seconds=1)
    refused = await shop.call(rows=7, ns=7 * MS)
    assert refused.status == 429 and "your organisation, $0.00005 a day" in refused.message
    assert (await slow).status == 200


@in_virtual_time
async def test_a_request_counts_in_the_period_of_its_arrival(shop):
    await shop.open(30_000)
    slow = shop.call(ns=25 * MS, seconds=70)
    await asyncio.sleep(61)
    april = await shop.call(rows=30, ns=30 * MS)
    assert (shop.paid(april), shop.paid(await slow)) == ((30_000, 0), (25_000, 0))
    assert "resets at 2030-05-01" in (await shop.call()).message


@in_virtual_time
async def test_lowering_a_cap_stops_new_requests_and_makes_no_running_one_free(shop):
    await shop.open(10**9)
    running = shop.call(rows=500, ns=500 * MS, seconds=10)
    await asyncio.sleep(1)
    await shop.cap(0)
    assert (await shop.call()).status == 402
    assert shop.paid(await running) == (500_000, 0)
    await shop.cap(None)
    assert (await shop.call()).status == 200


@in_virtual_time
async def test_a_request_reserves_and_pays_at_the_price_of_its_arrival(shop):
    await shop.open(10_000)
    running = shop.call(ns=5 * MS, seconds=10)
    await asyncio.sleep(1)
    PriceList(shop.database).set("cpu", 6 * 10**6)
    assert shop.paid(await running) == (5000, 0)
    assert (await shop.call()).status == 402
    PriceList(shop.database).set("cpu", 0)
    await shop.cap(0)
    await asyncio.sleep(3)
    assert (await shop.call()).status == 200


@in_virtual_time
async def test_a_silent_gateways_reservation_expires_and_it_then_pays_only_what_is_left(shop):
    await shop.open(10_000, "total", gateways=2)
    shop.desks[0].working.cancel()
    late = shop.call(rows=8, ns=8 * MS, seconds=100)
    await asyncio.sleep(1)
    shop.desks[1].services.settings = Settings(queue_timeout_seconds=1)
    refused = await shop.call(1, rows=7, ns=7 * MS)
    assert refused.status == 429 and "your organisation, $0.00001 in total" in refused.message
    await asyncio.sleep(LIFE.total_seconds())
    assert (await shop.call(1, rows=7, ns=7 * MS)).status == 200
    assert shop.paid(await late) == (3000, 5000)


@in_virtual_time
async def test_a_long_request_keeps_its_reservation_and_an_idle_gateway_holds_nothing(shop):
    await shop.open(10_000, "total", gateways=2)
    long = shop.call(rows=8, ns=8 * MS, seconds=40)
    await asyncio.sleep(35)
    waiting = shop.call(1, rows=2, ns=2 * MS)
    refused = shop.call(1, shop.other, rows=3)
    assert (shop.paid(await long), shop.paid(await waiting)) == ((8000, 0), (2000, 0))
    assert (await refused).status == 402
    await asyncio.sleep(10)
    with shop.database.read() as connection:
        assert connection.exec_driver_sql("SELECT * FROM leases").all() == []


@in_virtual_time
async def test_only_a_capped_keys_first_request_asks_the_database_before_it_runs(shop):
    await shop.open(10**9, of_key=True)
    writes, shop.database.write_at_once = [], lambda work: None  # So the engine sees each commit.
    event.listen(shop.database._engine, "commit", writes.append)
    await shop.desks[0].services.price_of("cpu")
    for key, expected in ((shop.other, 10), (shop.key, 11)):
        await shop.desks[0].services.caller_with(key.key)
        writes.clear()
        for _ in range(10):
            await shop.call(key=key)
        assert len(writes) == expected


def test_a_job_holds_its_reservation_until_its_result_is_charged_and_fails_at_the_cap(shop):
    async def app(scope, receive, send):
        attempt = scope["state"]["attempt"]
        call = await shop.desks[0].call(Call(shop.key.key), attempt=attempt)
        await send({"status": call.status, "headers": [(b"x-request-id", b"id")]})
        await send({"body": b""})

    async def main():
        await shop.open(3000)
        services = shop.desks[0].services
        services.membership.beat()
        book, caller = services.jobs, services.accounts.caller(shop.key.id)
        jobs = [book.submit(caller, Submission("/", "model", {}, b"")).id for _ in range(6)]
        working = asyncio.create_task(services.job_runner.work(app))
        await until(lambda: all(book.get(caller, job).finished for job in jobs))
        working.cancel()
        return sorted(book.result(caller, job)[1].status for job in jobs)

    assert asyncio.run(main()) == [200] * 3 + [402] * 3
    assert shop.spent() == 3000
