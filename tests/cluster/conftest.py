import pytest

from luminal_infra.local_ray import private_environment


@pytest.fixture(scope="package")
def environment(seaweed, tmp_path_factory):
    """What every machine of a cluster has in common."""
    return private_environment(tmp_path_factory.mktemp("ray")) | seaweed.environment
