import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import insert, select

from luminal_infra.database import Database
from luminal_infra.errors import StartupError
from luminal_infra.schema import metadata
from luminal_infra.schema.accounts import orgs


def test_the_migrations_build_the_declared_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_failed_transaction_leaves_nothing(database):
    with pytest.raises(ZeroDivisionError), database.write() as connection:
        connection.execute(insert(orgs).values(name="acme"))
        raise ZeroDivisionError
    with database.read() as connection:
        assert connection.execute(select(orgs)).all() == []


def test_a_database_from_a_newer_release_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StartupError, match="newer Luminal"):
        database.migrate()


def test_a_damaged_database_is_named(tmp_path):
    (tmp_path / "bad.db").write_text("not a database" * 100)
    with pytest.raises(StartupError, match=r"bad\.db.*backup"):
        Database(f"sqlite:///{tmp_path / 'bad.db'}").migrate()


@pytest.mark.parametrize("rest", ["hunter2@more@127.0.0.1/x", "hunter2@127.0.0.1:port/x"])
def test_a_malformed_url_is_explained_without_its_password(rest):
    with pytest.raises(StartupError, match="Percent-encode") as caught:
        Database(f"postgresql://me:{rest}")
    assert "hunter2" not in str(caught.value)
