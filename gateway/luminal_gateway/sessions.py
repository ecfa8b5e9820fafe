"""Browsers that are logged in, and the links that log one in. Any gateway honours either."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, TypeAlias

from sqlalchemy import ColumnElement, delete, insert, select

from luminal.client.access import LoginToken
from luminal_gateway.accounts import Accounts, Caller, hashed
from luminal_infra.errors import AuthenticationError
from luminal_infra.schema.accounts import api_keys, sessions

Kind: TypeAlias = Literal["session", "link"]

_LIVES: dict[Kind, timedelta] = {"session": timedelta(hours=12), "link": timedelta(minutes=5)}


@dataclass(frozen=True)
class Session:
    """It has the rights of its key, for as long as that works."""

    secret: str = field(repr=False)
    caller: Caller
    expires_at: datetime

    @property
    def csrf_token(self) -> str:
        """A page can learn it only by reading an answer, and cannot get the cookie from it."""
        return hashed(f"csrf {self.secret}")


def is_link(secret: str) -> bool:
    return secret.startswith("lm_link_")


class Sessions:
    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._database = accounts.database

    def start(self, caller: Caller) -> Session:
        secret, expires_at = self._issue("session", caller)
        return Session(secret, caller, expires_at)

    def resume(self, secret: str) -> Session:
        with self._database.read() as connection:
            row = connection.execute(select(sessions).where(self._is("session", secret))).first()
            if row is None:
                raise AuthenticationError("Your session has ended. Log in again.")
            caller = self._accounts.admit(connection, api_keys.c.id == row.key_id)
        return Session(secret, caller, row.expires_at)

    def end(self, session: Session) -> None:
        with self._database.write(serial=False) as connection:
            connection.execute(delete(sessions).where(self._is("session", session.secret)))

    def link(self, caller: Caller) -> LoginToken:
        token, expires_at = self._issue("link", caller)
        return LoginToken(token=token, expires_at=expires_at)

    def redeem(self, token: str) -> Caller:
        """Of those who come with the same link, the one whose statement deletes it gets in."""
        statement = delete(sessions).where(self._is("link", token)).returning(sessions.c.key_id)
        with self._database.write(serial=False) as connection:
            if (key_id := connection.scalar(statement)) is None:
                raise AuthenticationError(
                    "This link was used already, or has expired. Run `luminal dashboard` again."
                )
            return self._accounts.admit(connection, api_keys.c.id == key_id)

    def sweep(self) -> None:
        expired = sessions.c.expires_at <= self._accounts.clock()
        with self._database.write(serial=False) as connection:
            connection.execute(delete(sessions).where(expired))

    def _issue(self, kind: Kind, caller: Caller) -> tuple[str, datetime]:
        secret, end = f"lm_{kind}_{secrets.token_hex(24)}", self._accounts.clock() + _LIVES[kind]
        expires_at = min(end, caller.expires_at or end)
        statement = insert(sessions).values(
            secret_sha256=hashed(secret), kind=kind, key_id=caller.key_id, expires_at=expires_at
        )
        with self._database.write(serial=False) as connection:
            connection.execute(statement)
        return secret, expires_at

    def _is(self, kind: Kind, secret: str) -> ColumnElement[bool]:
        row = sessions.c
        same = (row.secret_sha256 == hashed(secret)) & (row.kind == kind)
        return same & (row.expires_at > self._accounts.clock())
