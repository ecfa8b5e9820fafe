"""Every table. A change here needs a migration, and a test compares the two."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

# Named constraints can be dropped by later migrations, on SQLite too.
metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """Stored without a zone, so that no database session's zone can shift a billing period."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _created_at() -> Column[datetime]:
    return Column("created_at", UtcTime, nullable=False, default=now)


orgs = Table(
    "orgs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    _created_at(),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False, index=True),
    Column("secret_sha256", Text, nullable=False, unique=True),
    Column("name", Text),
    Column("role", Text, nullable=False),
    Column("model", Text),
    Column("rate", Text),
    _created_at(),
    Column("revoked_at", UtcTime),
)

# Those that live. The lowest number leads.
gateways = Table(
    "gateways",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("seen_at", UtcTime, nullable=False),
    Column("report", JSON, nullable=False),
)

graphs = Table(
    "graphs",
    metadata,
    Column("org_id", Integer, ForeignKey("orgs.id"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("name", Text),
    Column("task", Text, nullable=False),
    Column("signature", JSON, nullable=False),
    Column("not_batched_because", Text),
    Column("used_at", UtcTime, nullable=False, default=now),
    _created_at(),
)

# Part of a graph's file, named by its SHA-256. An upload announces it before it is stored.
pieces = Table(
    "pieces",
    metadata,
    Column("org_id", Integer, ForeignKey("orgs.id"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("stored_at", UtcTime),
    Column("wanted_until", UtcTime, nullable=False),
)

graph_pieces = Table(
    "graph_pieces",
    metadata,
    Column("org_id", Integer, primary_key=True),
    Column("graph_id", Text, primary_key=True),
    Column("piece_id", Text, primary_key=True),
    ForeignKeyConstraint(
        ["org_id", "graph_id"], ["graphs.org_id", "graphs.id"], ondelete="CASCADE"
    ),
    ForeignKeyConstraint(["org_id", "piece_id"], ["pieces.org_id", "pieces.id"]),
    Index(None, "org_id", "piece_id"),
)

# A row outlasts the versions under its name, so that no number is ever given twice.
deployments = Table(
    "deployments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False),
    Column("name", Text, nullable=False),
    Column("last_version", Integer, nullable=False, default=0),
    Column("live_version", Integer),
    Column("canary_version", Integer),
    Column("canary_percent", Integer, nullable=False, default=0),
    Column("warm_copies", Integer, nullable=False, default=0),
    _created_at(),
    UniqueConstraint("org_id", "name"),
)

versions = Table(
    "versions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("deployment_id", Integer, ForeignKey("deployments.id"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("org_id", Integer, nullable=False),
    Column("graph_id", Text, nullable=False),
    Column("precision", Text, nullable=False),
    Column("samples", Text),
    Column("awaited", Boolean, nullable=False, default=True),  # Takes the name once compiled.
    _created_at(),
    UniqueConstraint("deployment_id", "number"),
    ForeignKeyConstraint(["org_id", "graph_id"], ["graphs.org_id", "graphs.id"]),
)

# A version on one device. Their ids are in the order in which the deploy named the devices.
builds = Table(
    "builds",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("version_id", Integer, ForeignKey("versions.id"), nullable=False),
    Column("device", Text, nullable=False),
    Column("allotment", JSON(none_as_null=True)),
    Column("artifact", Text),
    Column("timing", JSON(none_as_null=True)),
    Column("compiler", Integer),  # A newer one than this rebuilds the artifact.
    UniqueConstraint("version_id", "device"),
)

# A search that has started outlasts its build, since it counts towards a quota.
compile_jobs = Table(
    "compile_jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False, index=True),
    Column("build_id", Integer, ForeignKey("builds.id"), index=True),
    Column("rebuild", Boolean, nullable=False, default=False),
    Column("owner", Text),
    Column("lane", Text),
    Column("not_before", UtcTime),
    Column("budget", Double, nullable=False),
    Column("state", Text, nullable=False, default="queued", index=True),
    Column("crashes", Integer, nullable=False, default=0),
    Column("progress", JSON(none_as_null=True)),
    Column("error", Text),
    Column("artifact", Text),
    Column("timing", JSON(none_as_null=True)),
    _created_at(),
    Column("finished_at", UtcTime),
)

# Each change in what a name reaches. `artifacts` has one for each device.
releases = Table(
    "releases",
    metadata,
    Column("deployment_id", Integer, ForeignKey("deployments.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("cause", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("canary_percent", Integer),
    Column("artifacts", JSON, nullable=False),
    _created_at(),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("deployment_id", Integer, ForeignKey("deployments.id"), nullable=False, index=True),
    Column("version", Integer),
    Column("message", Text, nullable=False),
    _created_at(),
)

# An artifact that has crashed or hung its executors, and gets no work until then.
quarantines = Table(
    "quarantines",
    metadata,
    Column("org_id", Integer, ForeignKey("orgs.id"), primary_key=True),
    Column("artifact", Text, primary_key=True),
    Column("reason", Text, nullable=False),
    Column("until", UtcTime, nullable=False),
)

# A limit that is null is the platform's default.
quotas = Table(
    "quotas",
    metadata,
    Column("org_id", Integer, ForeignKey("orgs.id"), primary_key=True),
    Column("warm_copies", Integer),
    Column("stored_bytes", BigInteger),
    Column("search_seconds", Double),
)

holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False),
    Column("sweep", Boolean, nullable=False),
    Column("until", UtcTime, nullable=False),
)

# An inference request that is answered later. Its body and its result are in the object store.
inference_jobs = Table(
    "inference_jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False),
    Column("key_id", Text, ForeignKey("api_keys.id"), nullable=False),
    Column("fingerprint", Text, unique=True),
    Column("route", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("headers", JSON, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("state", Text, nullable=False, default="queued"),
    Column("owner", Text),
    Column("attempts", Integer, nullable=False, default=0),
    Column("crashes", Integer, nullable=False, default=0),
    Column("due_at", UtcTime, nullable=False),
    Column("error", Text),
    Column("request_id", Text),
    Column("result_status", Integer),
    Column("result_headers", JSON(none_as_null=True)),
    _created_at(),
    Column("finished_at", UtcTime),
    Column("expires_at", UtcTime, nullable=False, index=True),
    Index(None, "state", "org_id", "due_at"),
    Index(None, "org_id", "id"),
)

# Triggers make `prices` and `receipts` append-only.

prices = Table(
    "prices",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("device", Text, nullable=False),
    Column("nanousd_per_second", BigInteger, nullable=False),
    _created_at(),
    CheckConstraint("nanousd_per_second >= 0", name="price"),
)

# A receipt names its model in words, not by reference, because it outlives the deployment.
receipts = Table(
    "receipts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False),
    Column("key_id", Text, ForeignKey("api_keys.id"), nullable=False),
    _created_at(),
    Column("model", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("device", Text, nullable=False),
    Column("artifact", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("error", Text),
    Column("input_tokens", BigInteger),
    Column("cached_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("queue_ns", BigInteger, nullable=False),
    Column("load_ns", BigInteger, nullable=False),
    Column("execution_ns", BigInteger, nullable=False),
    Column("waived_ns", BigInteger, nullable=False),
    Column("work", BigInteger, nullable=False),
    Column("batches", Integer, nullable=False),
    Column("batch_id", Text),
    Column("batch_size", Integer, nullable=False),
    Column("batch_work", BigInteger, nullable=False),
    Column("batch_execution_ns", BigInteger, nullable=False),
    Column("price_version", Integer, ForeignKey("prices.version"), nullable=False),
    Column("nanousd_per_second", BigInteger, nullable=False),
    Column("charge_nanousd", BigInteger, nullable=False),
    CheckConstraint("charge_nanousd >= 0", name="charge"),
    Index(None, "org_id", "created_at"),
)
