"""Keys, organisations and the audit log."""

import json
import re
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from luminal.cli import quotas
from luminal.cli.options import Before, CapPeriod, Json, Limit, Org, leads_to_subcommand, nanousd
from luminal.cli.output import say, show, show_json, show_table

if TYPE_CHECKING:
    from luminal.client.access import AuditEntry

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

app = typer.Typer()
keys = typer.Typer()
orgs = typer.Typer()
app.add_typer(keys, name="keys")
app.add_typer(orgs, name="orgs")
orgs.command()(quotas.quota)


class Role(StrEnum):
    INFERENCE = "inference"
    DEPLOY = "deploy"
    ADMIN = "admin"
    OPERATOR = "operator"


@keys.callback(invoke_without_command=True)
def keys_by_default(context: typer.Context, org: Org = None, as_json: Json = False) -> None:
    """List, create and revoke API keys."""
    if not leads_to_subcommand(context):
        list_keys(org, as_json)


@keys.command("list")
def list_keys(org: Org = None, as_json: Json = False) -> None:
    """List an organisation's keys, without their secrets."""
    from luminal.client import Client

    with Client() as client:
        found = client.keys(org=org)
    if as_json:
        show_json(found)
        return
    show_table(
        ("ID", "NAME", "ROLE", "MODEL", "RATE", "CREATED", "EXPIRES (UTC)", "REVOKED"),
        (
            (
                k.id,
                k.name,
                k.role,
                k.model,
                k.rate,
                k.created_at.date(),
                k.expires_at and f"{k.expires_at:%Y-%m-%d %H:%M}",
                k.revoked_at and k.revoked_at.date(),
            )
            for k in found
        ),
        empty="No keys yet. Make one: luminal keys create",
    )


@keys.command("create")
def create_key(
    org: Org = None,
    name: Annotated[str | None, typer.Option(help="What the key is for.")] = None,
    role: Annotated[
        Role | None, typer.Option(help="[default: deploy; with --model, inference]")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Let it call this model, and no more.")] = None,
    rate: Annotated[
        str | None,
        typer.Option(metavar="N/s|N/min|N/h", help="Limit its requests."),
    ] = None,
    expires: Annotated[
        str | None,
        typer.Option(metavar="30d|DATE", help="A date is in UTC. [default: when your key does]"),
    ] = None,
    cap: Annotated[str | None, typer.Option(metavar="USD", help="The most that it spends.")] = None,
    cap_period: Annotated[CapPeriod | None, typer.Option(help="Of --cap. [default: month]")] = None,
    as_json: Json = False,
) -> None:
    """Make a key, and show its secret this once."""
    if cap_period and cap is None:
        raise typer.BadParameter("--cap-period goes with --cap.")
    expires_at = None if expires is None else expiry(expires, datetime.now(UTC))
    cap_nanousd = None if cap is None else nanousd(cap)
    from luminal.client import Client

    with Client() as client:
        key = client.create_key(
            org=org,
            name=name,
            role=role.value if role else None,
            model=model,
            rate=rate,
            expires=expires_at,
            cap_nanousd=cap_nanousd,
            cap_period=cap_period.value if cap_period else None,
        )
    until = f", until {key.expires_at:%Y-%m-%d %H:%M} UTC" if key.expires_at else ""
    say(f"Made {key.id} for {key.org}, with the role {key.role}{until}. It cannot be shown again.")
    if as_json:
        show_json(key)
    else:
        show(key.key)


@keys.command("revoke")
def revoke_key(key_id: Annotated[str, typer.Argument(metavar="ID")], as_json: Json = False) -> None:
    """Stop a key from working. Its receipts stay."""
    from luminal.client import Client

    with Client() as client:
        key = client.revoke_key(key_id)
    say(f"Revoked {key.id}.")
    if as_json:
        show_json(key)


@orgs.callback(invoke_without_command=True)
def orgs_by_default(context: typer.Context, as_json: Json = False) -> None:
    """List and create organisations, and see their quotas."""
    if not leads_to_subcommand(context):
        list_orgs(as_json)


@orgs.command("list")
def list_orgs(as_json: Json = False) -> None:
    """List the organisations. For the operator."""
    from luminal.client import Client

    with Client() as client:
        found = client.orgs()
    if as_json:
        show_json(found)
    else:
        show_table(("NAME", "CREATED"), ((org.name, org.created_at.date()) for org in found))


@orgs.command("create")
def create_org(name: Annotated[str, typer.Argument(metavar="ORG")], as_json: Json = False) -> None:
    """Make an organisation, which has its own models, keys and bill."""
    from luminal.client import Client

    with Client() as client:
        org = client.create_org(name)
    say(f"Made {org.name}. Give it a key: luminal keys create --org {org.name} --role admin")
    if as_json:
        show_json(org)


@app.command()
def audit(
    key: Annotated[str | None, typer.Option(metavar="ID", help="Only what this key did.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as deploy or create_key.")] = None,
    limit: Limit = 50,
    before: Before = None,
    org: Org = None,
    as_json: Json = False,
) -> None:
    """Show who changed what, newest first."""
    from luminal.client import Client

    with Client() as client:
        found = client.audit_log(key_id=key, action=action, before=before, limit=limit, org=org)
    if as_json:
        show_json(found)
        return
    show_table(
        ("ID", "TIME (UTC)", "WHO", "ORG", "ACTION", "ON", "OUTCOME", "DETAILS"),
        map(_audit_row, found),
        empty="No changes.",
    )


def expiry(text: str, now: datetime) -> datetime:
    """A date alone is the midnight at its start."""
    if span := re.fullmatch(r"([0-9]{1,5})([smhdw])", text):
        return now + timedelta(**{_UNITS[span[2]]: int(span[1])})
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not an expiry; write 30d, 12h, 2030-01-31 or 2030-01-31T18:00."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _audit_row(entry: "AuditEntry") -> tuple[object, ...]:
    actor, status = entry.actor, entry.status
    return (
        entry.id,
        f"{entry.created_at:%Y-%m-%d %H:%M:%S}",
        f"{actor.key_id} ({', '.join(filter(None, (actor.role, actor.key_name)))})",
        entry.org,
        entry.action,
        entry.subject or entry.path,
        "unknown" if status is None else "done" if status < 300 else f"failed ({status})",
        json.dumps(entry.details, ensure_ascii=False) if entry.details else None,
    )
