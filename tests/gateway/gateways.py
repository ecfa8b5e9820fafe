"""The real application in this process, with a database and no devices."""

from types import SimpleNamespace

from starlette.testclient import TestClient

from luminal_gateway.app import create_app
from luminal_gateway.services import Services
from luminal_infra.schema import now
from luminal_infra.settings import Settings


class Gateway:
    def __init__(self, database, home, url="https://luminal.test", **settings):
        cluster = SimpleNamespace(offers={}, warnings=[], default="cpu")
        self.services = Services(Settings(home=home, **settings), url, database, cluster)
        self.app = create_app(self.services)

    def key(self, org, role, **options):
        accounts = self.services.accounts
        if org not in (known.name for known in accounts.orgs()):
            accounts.create_org(org)
        return accounts.create_key(accounts.org_id(org), role, **options)

    def http(self, secret=None, cookies=None):
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        return TestClient(self.app, self.services.url, headers=headers, cookies=cookies)

    def skip(self, span):
        """Keys and sessions are then judged as if so much time had passed."""
        self.services.accounts.clock = lambda: now() + span
        self.services.forget_callers()


def fault(response):
    return response.status_code, response.json()["error"]["message"]
