"""Hundreds of deployed models, without the hour that compiling each would take.

They differ only in their weights, by a factor, so the compiler would give them all the same code.
One is compiled. The others get its artifact with their own weights, as if from a compile job.
"""

import shutil
from pathlib import Path

import numpy as np

import luminal as lm
import luminal_compiler as compiler
from luminal.client.records import NewDeployment
from luminal_executors.artifact import Artifact, digest
from luminal_gateway.accounts import Accounts
from luminal_infra.database import Database
from luminal_infra.membership import Membership
from luminal_infra.settings import Settings
from luminal_scheduler.compile_task import Built
from luminal_scheduler.deployments import Deployments
from luminal_scheduler.graphs import Graphs
from luminal_scheduler.jobs import Jobs
from luminal_scheduler.quotas import Quotas
from luminal_scheduler.served import read_servable
from luminal_scheduler.storage import Storage

ORG = 1
WIDTH, HIDDEN = 16, 32_768
WEIGHTS = np.random.default_rng(0).standard_normal((2, WIDTH, HIDDEN), np.float32) / 16


def expected(number, x):
    up, down = WEIGHTS * _factor(number)
    return np.maximum(x @ up, 0) @ down.T


def install(home, count):
    """The models m0, m1 and so on, in a new home."""
    settings = Settings(home=home)
    database, storage = Database(settings.database), Storage(settings)
    database.migrate()
    Accounts(database).create_org("default")
    deployments = Deployments(database, Quotas(database, settings))
    (membership := Membership(database)).beat()
    graphs, jobs = Graphs(database, storage), Jobs(database, membership.id)
    with storage.scratch() as scratch:
        first = Path(scratch, "first")
        compiler.compile_program(_graph(0).program(), first, compiler.Options(budget=0))
        for number in range(count):
            _graph(number).save(file := Path(scratch, f"{number}.lmg"))
            graph = graphs.add(ORG, digest(file), file, read_servable(file))
            wanted = NewDeployment(name=f"m{number}", graph=graph.id, budget=0)
            deployments.deploy(ORG, wanted, {"cpu": None})
            artifact = storage.put_artifact(ORG, _scaled(first, number))
            job = jobs.claim("cpu", "lane", search=False)
            jobs.succeed(job, Built(artifact, compiler.VERSION), None)
    membership.remove(membership.id)
    database.close()


def _factor(number):
    return np.float32(1 + number / 100)


def _graph(number):
    graph, (up, down) = lm.Graph(), WEIGHTS * _factor(number)
    x = graph.input("x", (lm.dim("batch", 1, 64), WIDTH))
    ((x @ graph.constant(up)).relu() @ graph.constant(down).mT).retrieve("y")
    return graph


def _scaled(first, number):
    manifest = Artifact.open(first).manifest
    weights = shutil.copytree(first, first.with_name(str(number))) / manifest["weights"]
    (np.fromfile(weights, np.float32) * _factor(number)).tofile(weights)
    return Artifact.seal(weights.parent, manifest).folder
