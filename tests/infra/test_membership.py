from datetime import UTC, datetime

import pytest
from sqlalchemy import literal, select

from luminal_infra.membership import Membership, orphaned


class Pair:
    """Two gateways with a timeout of 10 s, and the time that they and their database see."""

    def __init__(self, database):
        self.seconds = 0
        self._database = database
        database.now = lambda _: datetime.fromtimestamp(self.seconds, UTC)
        self.old, self.young = (Membership(database, 10, lambda: self.seconds) for _ in range(2))
        self.live(12, self.old, self.young)

    def live(self, seconds, *beating):
        for _ in range(seconds):
            self.seconds += 1
            for gateway in beating:
                gateway.beat()

    def has_ended(self, gateway):
        with self._database.read() as connection:
            return connection.scalar(select(orphaned(literal(gateway.id))))


@pytest.fixture
def pair(database):
    return Pair(database)


def test_the_oldest_gateway_leads_and_hears_the_others(pair):
    pair.young.report = {"queued": 3}
    pair.live(1, pair.young, pair.old)
    assert (pair.old.leads, pair.young.leads, pair.old.count) == (True, False, 2)
    assert pair.old.reports[pair.young.id] == {"queued": 3}


def test_a_silent_leader_stands_down_before_another_takes_over_and_returns_as_a_follower(pair):
    pair.live(9, pair.young)
    assert (pair.old.leads, pair.young.leads, pair.has_ended(pair.old)) == (False, False, False)
    pair.live(2, pair.young)
    assert (pair.young.leads, pair.young.count, pair.has_ended(pair.old)) == (True, 1, True)
    pair.live(1, pair.old, pair.young)
    assert (pair.old.leads, pair.young.leads, pair.young.count) == (False, True, 2)


def test_nobody_is_given_up_for_a_spell_without_the_database(pair):
    pair.live(600)
    pair.live(5, pair.young)
    assert not pair.has_ended(pair.old)
    pair.live(1, pair.old)
    assert pair.old.leads


def test_a_gateway_that_says_goodbye_is_not_waited_for(pair):
    pair.old.remove(pair.old.id)
    pair.live(1, pair.young)
    assert pair.young.leads
