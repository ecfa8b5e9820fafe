"""No test reads or changes the login, the platform or the caches of whoever runs it."""

import os
import platform
import shutil
import sys

import pytest

pytest.register_assert_rewrite("tests.platforms", "tests.cluster.load", "tests.cluster.servers")

# The emulated GPU needs these, and NVIDIA publishes no packages for a Mac.
if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("g++"):
    collect_ignore = ["cuda", "gpu_check"]

    def pytest_terminal_summary(terminalreporter):
        terminalreporter.line("LEFT OUT tests/cuda, tests/gpu_check: need x86-64 Linux and g++")


def pytest_addoption(parser):
    meaning = "run only the tests that use the `database` fixture, and run them on PostgreSQL"
    parser.addoption("--postgres", action="store_true", help=meaning)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a platform, or a module's fixtures, run in the same process."""
    if config.getoption("postgres"):
        items[:] = [item for item in items if "database" in item.fixturenames]
    for item in items:
        group = "e2e" if item.path.parent.name == "e2e" else item.module.__name__
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("LUMINAL_", "OPENAI_"))]:
            patch.delenv(name)
        patch.setenv("LUMINAL_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield


@pytest.fixture(scope="session")
def postgres():
    from tests.cluster.servers import Postgres

    with Postgres().running() as server:
        yield server


@pytest.fixture(scope="session")
def seaweed():
    from tests.cluster.servers import Seaweed

    with Seaweed().running() as server:
        yield server


@pytest.fixture
def database(request, tmp_path):
    """The platform's tables, empty."""
    from luminal_infra.database import Database

    if request.config.getoption("postgres"):
        database = Database(request.getfixturevalue("postgres").new_database())
    else:
        database = Database(f"sqlite:///{tmp_path / 'luminal.db'}")
    database.migrate()
    yield database
    database.close()
