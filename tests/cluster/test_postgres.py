from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from sqlalchemy import func, insert, select, text
from sqlalchemy.exc import IntegrityError

from luminal_infra.database import Database
from luminal_infra.errors import StartupError, UnavailableError
from luminal_infra.schema.accounts import orgs
from tests.platforms import eventually

pytestmark = pytest.mark.cluster
COUNT = select(func.count()).select_from(orgs)


@pytest.fixture
def pair(postgres):
    """One database, as two gateways have it."""
    url = postgres.new_database()
    with closing(Database(url)) as first, closing(Database(url)) as second:
        first.migrate()
        yield first, second


def test_what_a_write_reads_stays_true_on_all_gateways(pair):
    def add_the_next(database):
        with database.write() as connection:
            connection.execute(insert(orgs).values(name=str(connection.scalar(COUNT))))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add_the_next, 50 * pair))
    with pair[0].read() as connection:
        assert set(connection.scalars(select(orgs.c.name))) == set(map(str, range(100)))


def test_a_write_that_is_not_serial_waits_for_no_other(pair):
    with pair[0].write() as waiting:
        with pair[1].write(serial=False) as connection:
            connection.execute(insert(orgs).values(name="acme"))
        assert waiting.scalar(COUNT) == 1


def test_writers_that_wait_for_another_gateway_leave_connections_for_reads(pair):
    def write():
        with pair[1].write():
            pass

    def waiting():
        with pair[1].read() as connection:
            return connection.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted"))

    with ThreadPoolExecutor(32) as threads, pair[0].write():
        writes = [threads.submit(write) for _ in range(32)]
        eventually(lambda: all(each.running() for each in writes) and waiting())
        assert {waiting() for _ in range(200)} == {1}
    assert [each.result() for each in writes] == [None] * 32


def test_a_gateway_that_freezes_in_a_write_loses_its_rows_to_the_others(pair):
    """As with the receipt of a request that its caller then repeats through another gateway."""

    def add(connection):
        connection.execute(pair[0].insert_if_absent(orgs).values(name="acme"))

    with pytest.raises(UnavailableError), ExitStack() as frozen:
        add(frozen.enter_context(pair[0].write(serial=False)))
        with pair[1].write(serial=False) as connection:
            connection.exec_driver_sql("SET LOCAL lock_timeout = '20s'")
            add(connection)
    with pair[1].read() as connection:
        assert connection.scalar(COUNT) == 1


def test_a_read_sees_one_moment(pair):
    with pair[0].read() as reading:
        assert reading.scalar(COUNT) == 0
        with pair[1].write() as connection:
            connection.execute(insert(orgs).values(name="acme"))
        assert reading.scalar(COUNT) == 0


@pytest.mark.parametrize("change", ["DELETE FROM receipts", "TRUNCATE prices CASCADE"])
def test_the_ledger_cannot_be_emptied(pair, change):
    with pytest.raises(IntegrityError, match="append-only"), pair[0].write() as connection:
        connection.exec_driver_sql(change)


def test_a_server_that_went_away_is_used_again_when_it_returns(postgres, pair):
    def answers():
        with suppress(UnavailableError), pair[0].read() as connection:
            return connection.scalar(COUNT) == 0

    with postgres.killed():
        assert not answers() and not pair[0].reachable
    eventually(answers)
    assert pair[0].reachable


def test_a_wrong_password_is_named_but_not_shown(postgres):
    url = postgres.new_database().replace(postgres.password, "hunter2")
    with pytest.raises(StartupError, match="password authentication failed") as caught:
        Database(url).migrate()
    assert "hunter2" not in str(caught.value)
