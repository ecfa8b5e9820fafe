"""What happened to each deployment, in words for its owner. `luminal logs` shows them."""

from sqlalchemy import Connection, insert

from luminal_infra.schema import events

_LONGEST = 4000


def record(connection: Connection, deployment_id: int, version: int | None, message: str) -> None:
    """In the transaction of the change itself, so that the log never tells of what did not last."""
    text = message[:_LONGEST].replace("\0", "?")  # PostgreSQL stores no NUL.
    connection.execute(
        insert(events).values(deployment_id=deployment_id, version=version, message=text)
    )
