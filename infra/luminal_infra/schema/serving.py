"""Gateways, deployments, and the jobs that compile and run them."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
)

from luminal_infra.schema.base import UtcTime, created_at, metadata

# Those that live. The lowest number leads.
gateways = Table(
    "gateways",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("seen_at", UtcTime, nullable=False),
    Column("report", JSON, nullable=False),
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
    created_at(),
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
    created_at(),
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
    created_at(),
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
    created_at(),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("deployment_id", Integer, ForeignKey("deployments.id"), nullable=False, index=True),
    Column("version", Integer),
    Column("message", Text, nullable=False),
    created_at(),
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
    created_at(),
    Column("finished_at", UtcTime),
    Column("expires_at", UtcTime, nullable=False, index=True),
    Index(None, "state", "org_id", "due_at"),
    Index(None, "org_id", "id"),
)
