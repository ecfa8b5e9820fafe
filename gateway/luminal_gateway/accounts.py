"""Organisations and their API keys. Only a key's hash is stored."""

import hashlib
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, Row, Select, insert, select, update

from luminal.client.access import IssuedKey, Key, Org
from luminal.client.caps import NewCap
from luminal.client.records import CapPeriod, Role
from luminal_billing import caps
from luminal_billing.scope import Scope
from luminal_gateway.rates import RateLimit
from luminal_infra.database import Database
from luminal_infra.errors import AuthenticationError, ConflictError, ForbiddenError, NotFoundError
from luminal_infra.schema import now
from luminal_infra.schema.accounts import api_keys, key_ended, orgs
from luminal_scheduler.versions import check_name

_RANKS: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True)
class Caller:
    key_id: str
    org_id: int
    org: str
    role: Role
    model: str | None
    rate: RateLimit | None = None
    expires_at: datetime | None = None
    capped: bool = False

    def has(self, role: Role) -> bool:
        """Each role may do all that those before it may."""
        return _RANKS.index(self.role) >= _RANKS.index(role)

    def require(self, role: Role) -> None:
        if not self.has(role):
            raise ForbiddenError(
                f"This needs a key with the role {role!r}, and yours has {self.role!r}. "
                f"Ask for one: `luminal keys create --role {role}`."
            )

    def sees(self, reference: str) -> bool:
        return self.model is None or self.model == reference.partition("@")[0].partition(":")[0]

    def scope(self, org_id: int) -> Scope:
        """A key that can only call models sees only its own receipts."""
        return Scope(org_id, None if self.has("deploy") else self.key_id)


class Accounts:
    def __init__(self, database: Database, clock: Callable[[], datetime] = now) -> None:
        self.database = database
        self.clock = clock

    def authenticate(self, secret: str) -> Caller:
        with self.database.read() as connection:
            return self.admit(connection, api_keys.c.secret_sha256 == hashed(secret))

    def admit(self, connection: Connection, which: ColumnElement[bool]) -> Caller:
        """The holder of a key that still works."""
        key = connection.execute(_keys().where(which)).first()
        if key is None:
            fault = "is not known here"
        elif key.revoked_at:
            fault = "is revoked"
        elif key.expires_at and key.expires_at <= self.clock():
            fault = f"expired at {key.expires_at:%Y-%m-%d %H:%M:%S} UTC"
        else:
            return _caller(key)
        raise AuthenticationError(
            f"The API key {fault}. Check LUMINAL_API_KEY or OPENAI_API_KEY; `luminal env` prints "
            "those of your login, and an admin can make a new one."
        )

    def caller(self, key_id: str) -> Caller:
        """On whose behalf a job runs."""
        with self.database.read() as connection:
            return _caller(connection.execute(_keys().where(api_keys.c.id == key_id)).one())

    def ended(self, key_ids: Collection[str]) -> list[str]:
        """Those of these keys that are revoked or have expired."""
        query = select(api_keys.c.id).where(api_keys.c.id.in_(key_ids), key_ended(self.clock()))
        with self.database.read() as connection:
            return list(connection.scalars(query))

    def create_org(self, name: str) -> Org:
        check_name(name)
        statement = self.database.insert_if_absent(orgs).values(name=name).returning(orgs)
        with self.database.write() as connection:
            if (row := connection.execute(statement).mappings().first()) is None:
                raise ConflictError(f"The organisation {name!r} exists; choose another name.")
            return Org(**row)

    def orgs(self) -> list[Org]:
        with self.database.read() as connection:
            rows = connection.execute(select(orgs).order_by(orgs.c.name))
            return [Org(**row) for row in rows.mappings()]

    def org_id(self, name: str) -> int:
        query = select(orgs.c.id).where(orgs.c.name == name)
        with self.database.read() as connection:
            found: int | None = connection.scalar(query) if name.isprintable() else None
        if found is None:
            raise NotFoundError(f"No organisation {name!r}; make it with `luminal orgs create`.")
        return found

    def org_named_by(self, caller: Caller, name: str | None) -> int:
        """For all but the operator, other organisations do not exist."""
        if name is None or name == caller.org:
            return caller.org_id
        if not caller.has("operator"):
            raise NotFoundError(
                f"No organisation {name!r} for this key, which is of {caller.org!r}. "
                "Only the operator may name another."
            )
        return self.org_id(name)

    def create_key(
        self,
        org_id: int,
        role: Role,
        name: str | None = None,
        model: str | None = None,
        rate: str | None = None,
        *,
        expires_at: datetime | None = None,
        maker: Caller | None = None,
        cap: tuple[int, CapPeriod] | None = None,
    ) -> IssuedKey:
        """A `cap`, which needs a `maker`, binds the key from its first moment."""
        key_id, secret = f"key_{secrets.token_hex(8)}", f"lm_{secrets.token_hex(24)}"
        fields = {"org_id": org_id, "role": role, "name": name, "model": model, "rate": rate}
        statement = insert(api_keys).values(
            id=key_id, secret_sha256=hashed(secret), expires_at=expires_at, **fields
        )
        with self.database.write() as connection:
            connection.execute(statement)
            if maker:
                self.admit(connection, api_keys.c.id == maker.key_id)  # A gateway's memory lags.
                caps.require_uncapped(connection, maker.key_id, "make keys")
            if cap:
                assert maker is not None
                author = caps.Author(maker.key_id, maker.has("operator"))
                own = NewCap(limit_nanousd=cap[0], period=cap[1], key_id=key_id, set_by=None)
                caps.change_within(connection, author, org_id, own)
            return IssuedKey(key=secret, **dict(_key(connection, key_id)))

    def adopt_operator_key(self, org_id: int, secret: str) -> None:
        """A key that the operator chose. One that is known already stays as it is, even revoked."""
        fields = {"org_id": org_id, "role": "operator", "name": "LUMINAL_OPERATOR_KEY"}
        statement = self.database.insert_if_absent(api_keys).values(
            id=f"key_{secrets.token_hex(8)}", secret_sha256=hashed(secret), **fields
        )
        with self.database.write() as connection:
            connection.execute(statement)

    def key(self, key_id: str) -> Key:
        with self.database.read() as connection:
            return _key(connection, key_id)

    def keys(self, org_id: int) -> list[Key]:
        query = _keys().where(api_keys.c.org_id == org_id).order_by(api_keys.c.created_at)
        with self.database.read() as connection:
            return [Key(**row) for row in connection.execute(query).mappings()]

    def revoke_key(self, caller: Caller, key_id: str) -> Key:
        this = api_keys.c.id == key_id
        with self.database.write() as connection:
            key = connection.execute(_keys().where(this)).first()
            if key is None or not (key.org_id == caller.org_id or caller.has("operator")):
                raise NotFoundError(f"No key {key_id!r}; `luminal keys` lists their ids.")
            caller.require(key.role)
            if key.revoked_at is None:
                connection.execute(update(api_keys).where(this).values(revoked_at=self.clock()))
            return _key(connection, key_id)


def _caller(key: Row[Any]) -> Caller:
    rate = RateLimit.parse(key.rate) if key.rate else None
    return Caller(
        key.id, key.org_id, key.org, key.role, key.model, rate, key.expires_at, key.capped
    )


def _key(connection: Connection, key_id: str) -> Key:
    return Key(**connection.execute(_keys().where(api_keys.c.id == key_id)).mappings().one())


def _keys() -> Select[*tuple[Any, ...]]:
    return select(api_keys, orgs.c.name.label("org"), caps.CAPPED.label("capped")).join(orgs)


def hashed(secret: str) -> str:
    # A secret is 192 random bits, so a slow, salted hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
