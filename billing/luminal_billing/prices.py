"""Prices per device-second. A change is a new version, so no past charge moves."""

from collections.abc import Mapping

from sqlalchemy import func, insert, select

from luminal.client.billing import Price
from luminal_infra.database import Database
from luminal_infra.schema.ledger import prices

FIRST_PRICES: Mapping[str, int] = {
    "cpu": 50_000,
    "t4": 150_000,
    "a10g": 300_000,
    "l4": 250_000,
    "l40s": 550_000,
    "a100": 700_000,
    "h100": 1_100_000,
    "h200": 1_250_000,
    "b200": 1_750_000,
}
"""Nano-dollars per second, until the operator sets others. 50,000 is $0.18 an hour."""


class PriceList:
    def __init__(self, database: Database) -> None:
        self._database = database

    def current(self) -> dict[str, Price]:
        newest = select(func.max(prices.c.version)).group_by(prices.c.device)
        query = select(prices).where(prices.c.version.in_(newest)).order_by(prices.c.device)
        with self._database.read() as connection:
            return {row["device"]: Price(**row) for row in connection.execute(query).mappings()}

    def set(self, device: str, nanousd_per_second: int) -> Price:
        statement = insert(prices).values(device=device, nanousd_per_second=nanousd_per_second)
        with self._database.write() as connection:
            return Price(**connection.execute(statement.returning(prices)).mappings().one())

    def price_new_devices(self) -> None:
        priced = self.current()
        for device, price in FIRST_PRICES.items():
            if device not in priced:
                self.set(device, price)
