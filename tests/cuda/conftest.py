import pytest

from tests.cuda.emulator.driver import EmulatedDriver
from tests.cuda.emulator.standing_in import emulating


@pytest.fixture
def driver():
    """An emulated H100 of the test's own."""
    return EmulatedDriver()


@pytest.fixture
def emulated_gpu():
    """The driver of an emulated H100 that `open_device` finds, here and in child processes."""
    with emulating() as driver:
        yield driver
