"""Organisations, keys, deployments, compile jobs, prices and the ledger."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_accounts()
    _create_gateways()
    _create_deployments()
    _create_releases()
    _create_quarantines()
    _create_pieces()
    _create_inference_jobs()
    _create_ledger()
    _create_summaries()
    _create_invoices()
    _make_append_only("prices", "receipts", "adjustments", "invoices")
    _keep_off_final_invoices("receipts", "adjustments")


def _required(name: str, *kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *kind, nullable=False, **options)


def _create_accounts() -> None:
    op.create_table(
        "orgs",
        _required("id", sa.Integer, primary_key=True),
        _required("name", sa.Text, unique=True),
        _required("created_at", sa.DateTime),
    )
    op.create_table(
        "api_keys",
        _required("id", sa.Text, primary_key=True),
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id"), index=True),
        _required("secret_sha256", sa.Text, unique=True),
        sa.Column("name", sa.Text),
        _required("role", sa.Text),
        sa.Column("model", sa.Text),
        sa.Column("rate", sa.Text),
        _required("created_at", sa.DateTime),
        sa.Column("revoked_at", sa.DateTime),
    )


def _create_gateways() -> None:
    op.create_table(
        "gateways",
        _required("number", sa.Integer, primary_key=True),
        _required("id", sa.Text, unique=True),
        _required("seen_at", sa.DateTime),
        _required("report", sa.JSON),
    )


def _create_deployments() -> None:
    op.create_table(
        "graphs",
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id"), primary_key=True),
        _required("id", sa.Text, primary_key=True),
        _required("size", sa.BigInteger),
        sa.Column("name", sa.Text),
        _required("task", sa.Text),
        _required("signature", sa.JSON),
        sa.Column("not_batched_because", sa.Text),
        _required("used_at", sa.DateTime),
        _required("created_at", sa.DateTime),
    )
    op.create_table(
        "deployments",
        _required("id", sa.Integer, primary_key=True),
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id")),
        _required("name", sa.Text),
        _required("last_version", sa.Integer),
        sa.Column("live_version", sa.Integer),
        sa.Column("canary_version", sa.Integer),
        _required("canary_percent", sa.Integer),
        _required("warm_copies", sa.Integer),
        _required("created_at", sa.DateTime),
        sa.UniqueConstraint("org_id", "name"),
    )
    op.create_table(
        "versions",
        _required("id", sa.Integer, primary_key=True),
        _required("deployment_id", sa.Integer, sa.ForeignKey("deployments.id")),
        _required("number", sa.Integer),
        _required("org_id", sa.Integer),
        _required("graph_id", sa.Text),
        _required("precision", sa.Text),
        sa.Column("samples", sa.Text),
        _required("awaited", sa.Boolean),
        _required("created_at", sa.DateTime),
        sa.UniqueConstraint("deployment_id", "number"),
        sa.ForeignKeyConstraint(["org_id", "graph_id"], ["graphs.org_id", "graphs.id"]),
    )
    op.create_table(
        "builds",
        _required("id", sa.Integer, primary_key=True),
        _required("version_id", sa.Integer, sa.ForeignKey("versions.id")),
        _required("device", sa.Text),
        sa.Column("allotment", sa.JSON),
        sa.Column("artifact", sa.Text),
        sa.Column("timing", sa.JSON),
        sa.Column("compiler", sa.Integer),
        sa.UniqueConstraint("version_id", "device"),
    )
    op.create_table(
        "compile_jobs",
        _required("id", sa.Integer, primary_key=True),
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id"), index=True),
        sa.Column("build_id", sa.Integer, sa.ForeignKey("builds.id"), index=True),
        _required("rebuild", sa.Boolean),
        sa.Column("owner", sa.Text),
        sa.Column("lane", sa.Text),
        sa.Column("not_before", sa.DateTime),
        _required("budget", sa.Double),
        _required("state", sa.Text, index=True),
        _required("crashes", sa.Integer),
        sa.Column("progress", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("artifact", sa.Text),
        sa.Column("timing", sa.JSON),
        _required("created_at", sa.DateTime),
        sa.Column("finished_at", sa.DateTime),
    )


def _create_releases() -> None:
    op.create_table(
        "releases",
        _required("deployment_id", sa.Integer, sa.ForeignKey("deployments.id"), primary_key=True),
        _required("number", sa.Integer, primary_key=True),
        _required("cause", sa.Text),
        _required("version", sa.Integer),
        sa.Column("canary_percent", sa.Integer),
        _required("artifacts", sa.JSON),
        _required("created_at", sa.DateTime),
    )
    op.create_table(
        "events",
        _required("id", sa.Integer, primary_key=True),
        _required("deployment_id", sa.Integer, sa.ForeignKey("deployments.id"), index=True),
        sa.Column("version", sa.Integer),
        _required("message", sa.Text),
        _required("created_at", sa.DateTime),
    )
    op.create_table(
        "quotas",
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id"), primary_key=True),
        sa.Column("warm_copies", sa.Integer),
        sa.Column("stored_bytes", sa.BigInteger),
        sa.Column("search_seconds", sa.Double),
    )
    op.create_table(
        "holds",
        _required("id", sa.Text, primary_key=True),
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id")),
        _required("sweep", sa.Boolean),
        _required("until", sa.DateTime),
    )


def _create_quarantines() -> None:
    op.create_table(
        "quarantines",
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id"), primary_key=True),
        _required("artifact", sa.Text, primary_key=True),
        _required("reason", sa.Text),
        _required("until", sa.DateTime),
    )


def _create_pieces() -> None:
    op.create_table(
        "pieces",
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id"), primary_key=True),
        _required("id", sa.Text, primary_key=True),
        _required("size", sa.BigInteger),
        sa.Column("stored_at", sa.DateTime),
        _required("wanted_until", sa.DateTime),
    )
    op.create_table(
        "graph_pieces",
        _required("org_id", sa.Integer, primary_key=True),
        _required("graph_id", sa.Text, primary_key=True),
        _required("piece_id", sa.Text, primary_key=True),
        sa.ForeignKeyConstraint(
            ["org_id", "graph_id"], ["graphs.org_id", "graphs.id"], ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["org_id", "piece_id"], ["pieces.org_id", "pieces.id"]),
        sa.Index(None, "org_id", "piece_id"),
    )


def _create_inference_jobs() -> None:
    op.create_table(
        "inference_jobs",
        _required("id", sa.Text, primary_key=True),
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id")),
        _required("key_id", sa.Text, sa.ForeignKey("api_keys.id")),
        sa.Column("fingerprint", sa.Text, unique=True),
        _required("route", sa.Text),
        _required("model", sa.Text),
        _required("headers", sa.JSON),
        _required("size", sa.BigInteger),
        _required("state", sa.Text),
        sa.Column("owner", sa.Text),
        _required("attempts", sa.Integer),
        _required("crashes", sa.Integer),
        _required("due_at", sa.DateTime),
        sa.Column("error", sa.Text),
        sa.Column("request_id", sa.Text),
        sa.Column("result_status", sa.Integer),
        sa.Column("result_headers", sa.JSON),
        _required("created_at", sa.DateTime),
        sa.Column("finished_at", sa.DateTime),
        _required("expires_at", sa.DateTime, index=True),
        sa.Index(None, "state", "org_id", "due_at"),
        sa.Index(None, "org_id", "id"),
    )


def _create_ledger() -> None:
    op.create_table(
        "prices",
        _required("version", sa.Integer, primary_key=True),
        _required("device", sa.Text),
        _required("nanousd_per_second", sa.BigInteger),
        _required("created_at", sa.DateTime),
        sa.CheckConstraint("nanousd_per_second >= 0", name="price"),
    )
    op.create_table(
        "receipts",
        _required("id", sa.Text, primary_key=True),
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id")),
        _required("key_id", sa.Text, sa.ForeignKey("api_keys.id")),
        _required("created_at", sa.DateTime),
        _required("model", sa.Text),
        _required("version", sa.Integer),
        _required("device", sa.Text),
        _required("artifact", sa.Text),
        _required("status", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("input_tokens", sa.BigInteger),
        sa.Column("cached_tokens", sa.BigInteger),
        sa.Column("output_tokens", sa.BigInteger),
        _required("queue_ns", sa.BigInteger),
        _required("load_ns", sa.BigInteger),
        _required("execution_ns", sa.BigInteger),
        _required("waived_ns", sa.BigInteger),
        _required("work", sa.BigInteger),
        _required("batches", sa.Integer),
        sa.Column("batch_id", sa.Text),
        _required("batch_size", sa.Integer),
        _required("batch_work", sa.BigInteger),
        _required("batch_execution_ns", sa.BigInteger),
        _required("price_version", sa.Integer, sa.ForeignKey("prices.version")),
        _required("nanousd_per_second", sa.BigInteger),
        _required("charge_nanousd", sa.BigInteger),
        _required("waived_nanousd", sa.BigInteger),
        _required("invoice", sa.Text),
        sa.CheckConstraint("charge_nanousd >= 0", name="charge"),
    )
    op.create_index("ix_receipts_org_id_created_at", "receipts", ["org_id", "created_at"])


def _create_summaries() -> None:
    counts = ("requests", "failed_requests", "cold_starts", "nanobatches")
    amounts = ("queue_ns", "execution_ns", "charge_nanousd", "waived_nanousd")
    op.create_table(
        "summaries",
        _required("org_id", sa.Integer, primary_key=True),
        _required("span", sa.Text, primary_key=True),
        _required("start", sa.DateTime, primary_key=True),
        _required("model", sa.Text, primary_key=True),
        _required("key_id", sa.Text, primary_key=True),
        _required("version", sa.Integer, primary_key=True),
        _required("device", sa.Text, primary_key=True),
        _required("price_version", sa.Integer, primary_key=True),
        _required("invoice", sa.Text, primary_key=True),
        *(_required(name, sa.BigInteger) for name in (*counts, *amounts)),
        _required("latencies", sa.LargeBinary),
        sqlite_with_rowid=False,
    )


def _create_invoices() -> None:
    op.create_table(
        "adjustments",
        _required("number", sa.Integer, primary_key=True),
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id")),
        _required("id", sa.Text),
        _required("kind", sa.Text),
        _required("amount_nanousd", sa.BigInteger),
        sa.Column("request_id", sa.Text, sa.ForeignKey("receipts.id")),
        sa.Column("charge_nanousd", sa.BigInteger),
        _required("reason", sa.Text),
        _required("invoice", sa.Text),
        _required("created_at", sa.DateTime),
        sa.UniqueConstraint("org_id", "id"),
    )
    op.create_table(
        "invoices",
        _required("org_id", sa.Integer, sa.ForeignKey("orgs.id"), primary_key=True),
        _required("month", sa.Text, primary_key=True),
        _required("finalized_at", sa.DateTime),
        _required("usage_nanousd", sa.BigInteger),
        _required("adjustments_nanousd", sa.BigInteger),
        _required("brought_forward_nanousd", sa.BigInteger),
        _required("total_nanousd", sa.BigInteger),
        _required("due_cents", sa.BigInteger),
        _required("lines", sa.JSON),
    )


def _keep_off_final_invoices(*tables: str) -> None:
    final = "EXISTS (SELECT 1 FROM invoices WHERE org_id = NEW.org_id AND month >= NEW.invoice)"
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE FUNCTION refuse_if_final() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            f"IF {final} THEN RAISE integrity_constraint_violation "
            "USING MESSAGE = 'the invoice is final'; END IF; RETURN NEW; END $$"
        )
        action = "FOR EACH ROW EXECUTE FUNCTION refuse_if_final()"
    else:
        action = f"WHEN {final} BEGIN SELECT RAISE(ABORT, 'the invoice is final'); END"
    for table in tables:
        op.execute(f"CREATE TRIGGER {table}_not_final BEFORE INSERT ON {table} {action}")


def _make_append_only(*tables: str) -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            "RAISE integrity_constraint_violation "
            "USING MESSAGE = TG_TABLE_NAME || ' is append-only'; END $$"
        )
        for table in tables:
            op.execute(
                f"CREATE TRIGGER {table}_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
                "EXECUTE FUNCTION refuse_change()"
            )
        return
    for table in tables:
        for change in ("update", "delete"):
            op.execute(
                f"CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table} "
                f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
            )
