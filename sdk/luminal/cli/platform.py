"""Running a platform, and pointing the client at one."""

import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from luminal import server
from luminal.cli.options import Json
from luminal.cli.output import say, show, show_json, show_table
from luminal.text import stdin_lines, variable

app = typer.Typer()


@app.command()
def up(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="0 takes any free one. [default: 8443]")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return when it is ready.")] = False,
    no_tls: Annotated[bool, typer.Option("--no-tls", help="Plain HTTP.")] = False,
    host: Annotated[str | None, typer.Option(help="Where to listen. [default: 127.0.0.1]")] = None,
    public_url: Annotated[str | None, typer.Option(help="The URL that others use.")] = None,
    cert: Annotated[Path | None, typer.Option(help="Your own PEM certificate.")] = None,
    key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="A web origin that may call the API. Repeatable.")
    ] = None,
    gpus: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE,…|none", help="The type of each GPU in turn. [default: detected]"
        ),
    ] = None,
    ray_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Be a gateway of this Ray cluster.")
    ] = None,
    store: Annotated[
        str | None, typer.Option(metavar="s3://BUCKET/PREFIX", help="Or a shared folder.")
    ] = None,
    store_endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="An S3 server other than Amazon's.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Start the platform here, or one gateway of a cluster."""
    settings = server.platform.Settings.load(
        port=port,
        host=host,
        tls=False if no_tls else None,
        public_url=public_url,
        tls_cert=cert,
        tls_key=key,
        allow_origins=allow_origin or None,
        gpus=gpus,
        ray_address=ray_address,
        store_url=store,
        store_endpoint=store_endpoint,
    )

    def announce(running: "server.platform.Running") -> None:
        say(f"Luminal is up at {running.url}, and you are logged in. Its log is {running.log}.")
        say(" ".join([f"Devices: {', '.join(running.devices)}.", *running.warnings]))
        say(
            f"Next: luminal deploy SOURCE. Stop it with {'`luminal down`' if detach else 'Ctrl-C'}."
        )
        if as_json:
            show_json(asdict(running))

    say("Starting Luminal...")
    if detach:
        announce(server.platform.start(settings))
    else:
        server.platform.run(settings, announce)
        say("Stopped.")


@app.command()
def down(as_json: Json = False) -> None:
    """Stop the platform on this machine. Its models and its ledger stay."""
    stopped = server.platform.stop(server.platform.Settings.load())
    say("Stopped." if stopped else "Luminal was not running.")
    if as_json:
        show_json({"stopped": stopped})


@app.command()
def login(
    url: str,
    ca_bundle: Annotated[
        Path | None, typer.Option(help="The certificate of a platform that made its own.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Point the client at a platform. The key comes from LUMINAL_API_KEY, stdin or a prompt."""
    from luminal.client import Client
    from luminal.client.login import save_login, saved_logins

    saved = saved_logins().by_url.get(url.rstrip("/"))
    if not (api_key := variable("LUMINAL_API_KEY")):
        if sys.stdin.isatty():
            question = "API key (leave empty to keep the saved one)" if saved else "API key"
            default = "" if saved else None
            api_key = typer.prompt(question, default, hide_input=True, show_default=False, err=True)
        else:
            api_key = next(stdin_lines(), "").strip()
    with Client(url, api_key, ca_bundle=ca_bundle) as client:
        found = client.status()
    save_login(client.login)
    say(f"Logged in to {client.login.url} as {found.org}, with the role {found.role}.")
    if as_json:
        show_json({"url": client.login.url, "org": found.org, "role": found.role})


@app.command()
def env(as_json: Json = False) -> None:
    """Print the login as shell exports. Use: eval "$(luminal env)"."""
    from luminal.client.login import environment, find_login

    variables = environment(find_login())
    if as_json:
        show_json(variables)
    else:
        print("\n".join(f"export {name}={shlex.quote(text)}" for name, text in variables.items()))


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="A model: NAME[:DEVICE][@VERSION].")] = None,
    as_json: Json = False,
) -> None:
    """Show the platform, or one model."""
    from luminal.cli.summary import show_deployment
    from luminal.client import Client

    with Client() as client:
        if name is not None:
            (show_json if as_json else show_deployment)(client.model(name))
            return
        found = client.status()
    if as_json:
        show_json(found)
        return
    show(f"Luminal {found.version} at {found.url} is {'ready' if found.ready else 'not ready'}.")
    show(f"You are {found.org}, with the role {found.role}.\n")
    pools = (
        (p.device, p.executors, f"{p.memory_bytes / 1e9:.1f} GB", p.queued_requests)
        for p in found.pools
    )
    show_table(("DEVICE", "EXECUTORS", "MEMORY", "QUEUED"), pools)
    for ban in found.quarantined:
        until = f"{ban.until.astimezone():%H:%M:%S %Z}"
        show(f"\n{ban.model} is quarantined on {ban.device} until {until}: {ban.reason}.")
    show("\n".join([f"\nThe default device is {found.default_device}.", *found.warnings]))


@app.command()
def fleet(as_json: Json = False) -> None:
    """Show the gateways, the executors and what they hold. For the operator."""
    from luminal.client import Client

    with Client() as client:
        found = client.fleet()
    if as_json:
        show_json(found)
        return
    show_table(
        ("GATEWAY", "HOST", "VERSION", "LEADS", "QUEUED", "STREAMS"),
        (
            (g.id, g.host, g.version, "yes" if g.leads else "no", g.queued_requests, g.streams)
            for g in found.gateways
        ),
    )
    show("")
    show_table(
        ("EXECUTOR", "DEVICE", "BUSY", "FREE", "HOLDS"),
        (
            (
                f"{executor.name} (draining)" if executor.draining else executor.name,
                pool.device,
                f"{executor.busy:.0%}",
                f"{executor.free_bytes / 1e9:.1f} GB",
                " ".join(f"{h.org}/{name}" for h in executor.held for name in h.models) or None,
            )
            for pool in found.pools
            for executor in pool.executors
        ),
        empty="No executor is running.",
    )
    for warning in found.warnings:
        say(warning)


@app.command()
def dashboard(
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Print the link.")] = False,
    as_json: Json = False,
) -> None:
    """Open the dashboard, logged in with your key's rights."""
    from luminal.client import Client

    with Client() as client:
        link = client.dashboard_link()
    if as_json:
        show_json(link)
    elif not no_browser and _open_in_browser(link.url):
        say("Opened the dashboard in your browser. For a link instead, add --no-browser.")
    else:
        say(f"This link logs one browser in, until {link.expires_at.astimezone():%H:%M %Z}:")
        show(link.url)


def _open_in_browser(url: str) -> bool:
    import webbrowser

    # Without a display it would start a text browser, which cannot run the dashboard.
    chosen = any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    return (chosen or sys.platform != "linux") and webbrowser.open(url)
