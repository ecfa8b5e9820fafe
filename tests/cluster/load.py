"""Callers who keep asking while something breaks, and an audit of what they were told."""

import secrets
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from tests.e2e import graphs
from tests.platforms import Platform, eventually


class Load:
    """Callers who are `repeating` send an idempotency key, and ask until they are answered.

    The others ask once and without a key, so that only the platform can hide a fault.
    """

    def __init__(self, gateways: list[Platform], *, repeating: bool = True) -> None:
        self._gateways = gateways
        self._repeating = repeating
        with gateways[0].client() as operator:
            self._key = operator.create_key(role="inference").key
        self._done = threading.Event()
        self.answered: dict[Platform, list[str]] = {gateway: [] for gateway in gateways}
        self.refusals: dict[Platform, list[int | str]] = {gateway: [] for gateway in gateways}

    @contextmanager
    def running(self) -> Iterator["Load"]:
        """Every gateway answers before the block and after it. Then the books must be right."""
        with ThreadPoolExecutor(2 * len(self._gateways)) as threads:
            self._callers = [threads.submit(self._call, g) for g in 2 * self._gateways]
            try:
                self.wait_for_answers()
                yield self
                self.wait_for_answers()
            finally:
                self._done.set()
        for caller in self._callers:
            caller.result()
        self._audit()

    def wait_for_answers(self, *gateways: Platform) -> None:
        goals = {gateway: len(self.answered[gateway]) + 20 for gateway in gateways or self.answered}

        def reached() -> bool:
            for caller in filter(lambda caller: caller.done(), self._callers):
                caller.result()
            return all(len(self.answered[gateway]) >= goal for gateway, goal in goals.items())

        eventually(reached)

    def _call(self, gateway: Platform) -> None:
        with gateway.http(self._key) as http:
            while not self._done.wait(0.02):
                self._insist(gateway, http, secrets.randbelow(len(graphs.TABLE)))

    def _insist(self, gateway: Platform, http: httpx.Client, row: int) -> None:
        body = {"inputs": [{"name": "ids", "shape": [1], "datatype": "INT64", "data": [row]}]}
        headers = {"Idempotency-Key": secrets.token_hex(8)} if self._repeating else {}
        while True:
            try:
                response = http.post("/v2/models/lookup/infer", json=body, headers=headers)
            except httpx.TransportError as error:
                assert self._repeating
                self.refusals[gateway].append(type(error).__name__)
            else:
                if response.is_success:
                    assert response.json()["outputs"][0]["data"] == graphs.TABLE[row].tolist()
                    self.answered[gateway].append(response.headers["X-Request-Id"])
                    return
                assert self._repeating and response.status_code == 503, response.text
                self.refusals[gateway].append(503)
            if self._done.wait(0.2):
                return

    def _audit(self) -> None:
        """One paid receipt for each answer, and no other."""
        with self._gateways[-1].client(self._key) as client:
            receipts = client.requests(limit=1000)
            while page := client.requests(limit=1000, before=receipts[-1].id):
                receipts += page
            charge = client.usage().charge_nanousd
        paid = [receipt for receipt in receipts if receipt.status != "failed"]
        answers = Counter(answer for answers in self.answered.values() for answer in answers)
        assert Counter(receipt.id for receipt in paid) == answers
        assert charge == sum(receipt.charge_nanousd for receipt in paid) > 0
