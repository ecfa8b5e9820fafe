"""One platform serves all of these tests. Each test is a customer with an empty bill."""

import itertools

import openai
import pytest

from tests.e2e import graphs
from tests.platforms import MINILM, SMOL, Platform

_numbers = itertools.count()


@pytest.fixture(scope="package")
def platform(tmp_path_factory):
    limits = {"max_request_bytes": 8 * 2**20, "max_queued_requests": 64}
    with Platform(tmp_path_factory.mktemp("platform"), **limits).running() as running:
        yield running


@pytest.fixture(scope="package")
def operator(platform):
    with platform.client() as client:
        yield client


@pytest.fixture
def key(operator):
    """It calls the operator's models, and sees only its own receipts."""
    return operator.create_key(role="inference").key


@pytest.fixture
def client(platform, key):
    with platform.client(key) as client:
        yield client


@pytest.fixture
def http(platform, key):
    with platform.http(key) as http:
        yield http


@pytest.fixture
def api(platform, key):
    transport = openai.DefaultHttpxClient(verify=platform.login.ssl_context(), trust_env=False)
    with openai.OpenAI(
        base_url=f"{platform.login.url}/v1", api_key=key, http_client=transport, max_retries=0
    ) as api:
        yield api


@pytest.fixture
def stranger(platform, operator):
    """The administrator of a new organisation."""
    org = operator.create_org(f"org-{next(_numbers)}")
    with platform.client(operator.create_key(org=org.name, role="admin").key) as client:
        yield client


@pytest.fixture(scope="package")
def minilm(platform):
    return platform.json("deploy", f"hf:{MINILM}", "--name", "minilm", "--budget", 0)


@pytest.fixture(scope="package")
def smol(platform):
    return platform.json("deploy", f"hf:{SMOL}", "--name", "chat", "--budget", 0)


@pytest.fixture(scope="package")
def lookup(operator):
    return operator.deploy(graphs.lookup(), "lookup", budget=0)


@pytest.fixture(scope="package")
def affine(operator):
    return operator.deploy(graphs.affine(), "affine", budget=0)
