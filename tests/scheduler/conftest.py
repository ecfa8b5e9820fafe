"""One organisation's deployments in a database, with no platform around them."""

import pytest
from sqlalchemy import insert

from luminal.client.records import NewDeployment
from luminal_infra import schema
from luminal_infra.settings import Settings
from luminal_scheduler.deployments import Deployments
from luminal_scheduler.jobs import Jobs
from luminal_scheduler.quotas import Quotas
from tests.scheduler.deploying import ORG


@pytest.fixture
def jobs(database):
    return Jobs(database, "this gateway")


@pytest.fixture
def quotas(database):
    return Quotas(database, Settings())


@pytest.fixture
def deployments(database, quotas):
    return Deployments(database, quotas)


@pytest.fixture
def deploy(database, deployments):
    """Deploys as `model` one of the graphs `first`, `second` and `third`, or the unlike `other`."""
    tasks = {"first": "tensor", "second": "tensor", "third": "tensor", "other": "embedding"}
    graph = {"org_id": ORG, "size": 1, "signature": {"inputs": [], "outputs": [], "sizes": {}}}
    with database.write() as connection:
        connection.execute(insert(schema.accounts.orgs).values(name="acme"))
        for name, task in tasks.items():
            connection.execute(insert(schema.files.graphs).values(id=name, task=task, **graph))

    def deploy(graph, budget=0, devices=("cpu",), **options):
        wanted = NewDeployment(name="model", graph=graph, budget=budget, **options)
        return deployments.deploy(ORG, wanted, dict.fromkeys(devices))

    return deploy
