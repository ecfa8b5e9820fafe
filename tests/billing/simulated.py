"""Three gateways, their callers and an operator, through two month ends and much bad luck."""

import asyncio
import itertools
from collections import Counter
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from luminal.client.invoices import NewCorrection, NewCredit
from luminal_billing.adjustments import Adjustments
from luminal_billing.caps import Caps
from luminal_billing.invoices import Invoices
from luminal_billing.ledger import Ledger
from luminal_billing.prices import PriceList
from luminal_billing.scope import Scope
from luminal_gateway.accounts import Accounts
from luminal_infra.database import DatabaseUnavailableError
from tests.billing.auditor import Auditor, Note
from tests.billing.desks import MS, Call, Desk
from tests.billing.virtual import HOST

_START = datetime(2030, 1, 31, 23, 59, 55, tzinfo=UTC)
_SCENES = [
    datetime(2030, *moment, tzinfo=UTC)
    for moment in (
        (2, 1, 0, 59, 59),  # January closes.
        (2, 14, 23, 59, 57),
        (2, 28, 23, 59, 57),
        (3, 1, 0, 59, 59),
        (5, 1, 2),
    )
]
_SCENE_SECONDS = 7
_GATEWAYS, _CALLERS = 3, 10
_CENT = 10**7
LEASE_LIFE = timedelta(seconds=2.5)
"""So short that many a freeze outlasts it."""


class Host:
    """One life of a gateway. It stands in for the database, so that it can die at any commit."""

    def __init__(self, world):
        self.dead, self.thaws_at, self.cut_off_until, self.notes = False, 0, 0, []
        self._world = world
        self.context = copy_context()
        self.context.run(HOST.set, self)
        self.desk = self.context.run(Desk, self, world.home, _GATEWAYS, queue_timeout_seconds=1)

    def __getattr__(self, name):
        return getattr(self._world.database, name)

    def now(self, connection):
        return self._world.now()

    def run(self, work):
        return asyncio.create_task(work, context=self.context.copy())

    def disturb(self):
        for note in self.notes:
            note.disturbed = True

    @property
    def ailing(self):
        return self.dead or max(self.thaws_at, self.cut_off_until) > self._world.loop.time()

    @contextmanager
    def write(self, **options):
        with self._world.database.write(**options) as connection:
            yield connection
            self._maybe_crash("crashes before a commit")
            if self.dead or self.cut_off_until > self._world.loop.time():
                raise DatabaseUnavailableError
        self._maybe_crash("crashes after a commit")

    def write_at_once(self, work):
        """Like PostgreSQL, so that every commit can be overtaken."""

    def crash(self, kind):
        self.dead = True
        self.disturb()
        self.desk.working.cancel()
        self._world.seen[kind] += 1
        self._world.hosts[self._world.hosts.index(self)] = Host(self._world)

    def _maybe_crash(self, kind):
        if not self.dead and self._world.unlucky and self._world.random.random() < 0.003:
            self.crash(kind)


class World:
    def __init__(self, database, home, random):
        self.database, self.home, self.random = database, home, random
        self.auditor, self.seen, self.unlucky = Auditor(self._query), Counter(), False
        self._numbers, self._corrected = itertools.count(), set()
        accounts = Accounts(database)
        self._orgs = [accounts.create_org(name) and accounts.org_id(name) for name in "abc"]
        self._admins = {org: accounts.create_key(org, "admin").key for org in self._orgs}
        self._keys = [(org, accounts.create_key(org, "inference")) for org in (1, 2, 3, 1)]

    def now(self):
        return _START + timedelta(seconds=self.loop.time())

    async def run(self):
        """The first organisation has caps, as has a key of the second. The third gets one late."""
        self.loop = asyncio.get_running_loop()
        self.hosts = [Host(self) for _ in range(_GATEWAYS)]
        self._change_price()
        (first, own), (second, other), (third, _) = self._keys[:3]
        places = [(first, None, "month"), (first, own.id, "day"), (second, other.id, "total")]
        await asyncio.gather(*(self._set_cap(place, _CENT) for place in places))
        self.unlucky = True
        async with asyncio.TaskGroup() as tasks:
            for work in (*[self._call] * _CALLERS, self._misfortune, self._operate):
                tasks.create_task(self._repeat(work))
            for place in places:
                tasks.create_task(self._recap(place))
            for number, moment in enumerate(_SCENES):
                await asyncio.sleep(_SCENE_SECONDS)
                self.auditor.check()
                if number == 1:
                    tasks.create_task(self._recap((third, None, "day"), first=True))
                if moment == _SCENES[-1]:
                    self.unlucky = False
                else:
                    self._skip_to(moment)
        self._skip_to(_SCENES[-1])
        Invoices(self.database).close_due(self.now())
        self.auditor.check()
        self.auditor.check_closed()

    async def _repeat(self, work):
        try:
            while self.unlucky:
                await work()
        finally:
            self.unlucky = False  # No gateway may start after a finding.

    def _skip_to(self, moment):
        """One gateway wakes well after the others, with all that it was doing."""
        self.loop.skip((moment - self.now()).total_seconds())
        self.random.choice(self.hosts).thaws_at = self.loop.time() + 5
        for host in self.hosts:
            host.disturb()

    async def _call(self):
        random, (org_id, key) = self.random, self.random.choice(self._keys)
        rows, steps = random.choice((1, 4, 25)), random.choice((0, 0, 0, 3, 15))
        call = Call(
            key.key,
            rows=rows,
            ns=round(rows * MS * random.lognormvariate(0, 0.8)),
            steps=steps,
            seconds=random.expovariate(20) * rows,
            fails=random.random() < 0.04,
            hangs_up_after=random.random() / 3 if random.random() < 0.08 else None,
            repeat=f"repeat-{next(self._numbers)}" if random.random() < 0.4 else None,
        )
        copies = random.choice((1, 1, 2)) if call.repeat else 1
        for _ in range(3):
            notes = await asyncio.gather(*(self._send(call, org_id, key) for _ in range(copies)))
            await asyncio.sleep(random.expovariate(4))
            if notes[0].told and notes[0].call.status in (200, 402) and random.random() < 0.9:
                break

    async def _send(self, call, org_id, key):
        host, call = self.random.choice(self.hosts), replace(call, name=f"{next(self._numbers):x}")
        note = Note(call, org_id, key.id, self.now(), disturbed=host.ailing)
        self.auditor.notes[call.name] = note
        host.notes.append(note)
        answered = host.run(host.desk.call(call))
        answered.add_done_callback(lambda _: self._hear(host, note))
        await asyncio.wait([answered], timeout=1.5)  # Then the caller tries elsewhere.
        return note

    def _hear(self, host, note):
        host.notes.remove(note)
        note.told = not host.dead
        self.seen[note.call.status if note.told else "unanswered"] += 1

    async def _misfortune(self):
        await asyncio.sleep(self.random.expovariate(0.4))
        host, until = self.random.choice(self.hosts), self.loop.time() + self.random.random() * 6
        host.disturb()
        match self.random.randrange(4):
            case 0:
                host.crash("crashes between commits")
            case 1 | 2:
                host.thaws_at = until
            case 3:
                host.cut_off_until = until

    async def _operate(self):
        await asyncio.sleep(self.random.expovariate(1))
        await self._until_done(lambda host: asyncio.to_thread(Invoices(host).close_due, self.now()))
        match self.random.randrange(4):
            case 0:
                self._change_price()
            case 1:
                amount = self.random.randrange(2 * _CENT)
                org_id = self.random.choice(self._orgs)
                await self._adjust("credit", NewCredit, org_id, -amount, nanousd=amount)
            case 2 if receipts := self.auditor.receipts():
                r = self.random.choice(sorted(receipts, key=lambda r: r["artifact"]))
                if r["id"] not in self._corrected:
                    self._corrected.add(r["id"])
                    fields = {"request_id": r["id"], "charge_nanousd": 7}
                    amount = 7 - r["charge_nanousd"]
                    await self._adjust("correct", NewCorrection, r["org_id"], amount, **fields)

    def _change_price(self):
        price = PriceList(self.database).set("cpu", self.random.randrange(_CENT, 3 * _CENT))
        self.auditor.prices.append((price.version, price.nanousd_per_second, self.now()))

    async def _adjust(self, method, kind, org_id, amount, **fields):
        wanted = kind(id=f"adj-{next(self._numbers)}", reason="Goodwill", **fields)
        self.auditor.adjustments[wanted.id] = org_id, amount
        for _ in range(self.random.choice((1, 2))):
            await self._until_done(
                lambda host: asyncio.to_thread(
                    getattr(Adjustments(host), method), org_id, wanted, self.now()
                )
            )

    async def _recap(self, place, first=False):
        """Near what is spent, since that is where caps are hard to keep."""
        while self.unlucky:
            self.auditor.check_caps(self.auditor.receipts())
            self.auditor.caps.pop(place, None)
            caps = Caps(self.database, Ledger(self.database)).of(Scope(place[0]), self.now())
            spent = sum(cap.spent_nanousd for cap in caps if (cap.key_id, cap.period) == place[1:])
            limit = max(spent + self.random.randint(-_CENT, 9 * _CENT) // 30, 0)
            await self._set_cap(place, limit, first)
            self.seen["changes of caps"] += 1
            await asyncio.sleep(self.random.uniform(4, 10))

    async def _set_cap(self, place, limit, first=False):
        org_id, key_id, period = place
        self.auditor.ever_capped.add(key_id or org_id)
        admin = self._admins[org_id]
        await self._until_done(lambda host: host.desk.set_cap(admin, limit, period, key_id))
        self.auditor.caps[place] = limit, self.now(), first

    async def _until_done(self, work):
        while True:
            host = self.random.choice(self.hosts)
            with suppress(DatabaseUnavailableError):
                await host.run(work(host))
                if not host.dead:
                    return

    def _query(self, text):
        with self.database.read() as connection:
            return [dict(row) for row in connection.exec_driver_sql(text).mappings()]
