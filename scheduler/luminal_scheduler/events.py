"""What happened to each deployment, in words for its owner. `luminal logs` shows them."""

from sqlalchemy import Connection, insert, select

from luminal.client.releasing import Event
from luminal_infra.schema.serving import events

_LONGEST = 4000


def record(connection: Connection, deployment_id: int, version: int | None, message: str) -> None:
    """In the transaction of the change itself, so that the log never tells of what did not last."""
    text = message[:_LONGEST].replace("\0", "?")  # PostgreSQL stores no NUL.
    connection.execute(
        insert(events).values(deployment_id=deployment_id, version=version, message=text)
    )


def read(
    connection: Connection, deployment_id: int, version: int | None, after: int | None, limit: int
) -> list[Event]:
    """The last ones, or else the first ones after an id. The oldest comes first."""
    query = select(events).where(events.c.deployment_id == deployment_id).limit(limit)
    if version is not None:
        query = query.where(events.c.version == version)
    if after is None:
        query = query.order_by(events.c.id.desc())
    else:
        query = query.where(events.c.id > after).order_by(events.c.id)
    found = [Event(**row) for row in connection.execute(query).mappings()]
    return sorted(found, key=lambda event: event.id)
