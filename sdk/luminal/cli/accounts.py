"""Keys and organisations."""

from enum import StrEnum
from typing import Annotated

import typer

from luminal.cli import quotas
from luminal.cli.options import Json, Org
from luminal.cli.output import say, show, show_json, show_table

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
    if not context.invoked_subcommand:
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
        ("ID", "NAME", "ROLE", "MODEL", "RATE", "CREATED", "REVOKED"),
        (
            (
                k.id,
                k.name,
                k.role,
                k.model,
                k.rate,
                k.created_at.date(),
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
    role: Annotated[Role | None, typer.Option(help="[default: deploy]")] = None,
    model: Annotated[str | None, typer.Option(help="Let it call this model, and no more.")] = None,
    rate: Annotated[
        str | None,
        typer.Option(metavar="N/s|N/min|N/h", help="Limit its requests."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a key, and show its secret this once."""
    from luminal.client import Client

    with Client() as client:
        key = client.create_key(
            org=org, name=name, role=role.value if role else None, model=model, rate=rate
        )
    say(f"Made {key.id} for {key.org}, with the role {key.role}. It cannot be shown again.")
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
    """List and create organisations. For the operator."""
    if not context.invoked_subcommand:
        list_orgs(as_json)


@orgs.command("list")
def list_orgs(as_json: Json = False) -> None:
    """List the organisations."""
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
