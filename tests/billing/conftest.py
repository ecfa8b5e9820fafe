import pytest

from tests.billing.books import Books


@pytest.fixture
def books(database):
    return Books(database)
