"""Hard limits on what an organisation, or one of its keys, may spend."""

from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from luminal.client.records import CapPeriod, Order, Record
from luminal.client.steps import Call, Steps, fetch, order, parse, send

Setter: TypeAlias = Literal["admin", "operator"]
Limit: TypeAlias = Annotated[int, Field(ge=0, le=10**18, strict=True)]


class Cap(Record):
    key_id: str | None = Field(description="Null for the whole organisation.")
    period: CapPeriod
    set_by: Setter
    limit_nanousd: int
    spent_nanousd: int = Field(description="In the current period.")
    resets_at: datetime | None

    @property
    def left_nanousd(self) -> int:
        """Negative if the cap was set below what had been spent."""
        return self.limit_nanousd - self.spent_nanousd


class NewCap(Order):
    limit_nanousd: Limit | None = Field(description="Null removes the cap.")
    period: CapPeriod = "month"
    key_id: str | None = Field(None, pattern=r"^\w+$", description="Null for the organisation.")
    set_by: Setter | None = Field(None, description="The operator may change an admin's cap.")


def caps(*, org: str | None = None) -> Steps[list[Cap]]:
    """The caps, and what has been spent under each. An inference key sees only its own."""
    return fetch(list[Cap], "GET", "/api/caps", org=org)


def set_cap(
    limit_nanousd: int | None,
    period: CapPeriod = "month",
    *,
    key_id: str | None = None,
    set_by: Setter | None = None,
    org: str | None = None,
) -> Steps[list[Cap]]:
    """Cap a key, or else the organisation; a limit of None removes the cap. Gives all the caps."""
    wanted = order(NewCap, limit_nanousd=limit_nanousd, period=period, key_id=key_id, set_by=set_by)
    params, headers = {"org": org} if org else {}, {"Content-Type": "application/json"}
    call = Call("POST", "/api/caps", params, headers, wanted.model_dump_json().encode())
    return parse(list[Cap], (yield from send(call)))
