import pytest


@pytest.fixture
def gateway(database, tmp_path):
    from tests.gateway.gateways import Gateway

    return Gateway(database, tmp_path)
