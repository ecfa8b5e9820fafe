"""Requests that are answered later."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from luminal.cli.options import Json, Limit, leads_to_subcommand, seconds
from luminal.cli.output import say, show, show_json, show_table
from luminal.errors import InputError

if TYPE_CHECKING:
    from luminal.client.jobs import Job

app = typer.Typer()
jobs = typer.Typer()
app.add_typer(jobs, name="jobs")

JobId = Annotated[str, typer.Argument(metavar="ID")]


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@jobs.callback(invoke_without_command=True)
def jobs_by_default(context: typer.Context, as_json: Json = False) -> None:
    """Submit requests to be answered later, and fetch their results."""
    if not leads_to_subcommand(context):
        list_jobs(as_json=as_json)


@jobs.command("list")
def list_jobs(
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """List the newest jobs."""
    from luminal.client import Client

    with Client() as client:
        found = client.jobs(state=state.value if state else None, limit=limit)
    if as_json:
        show_json(found)
        return
    show_table(
        ("ID", "STATE", "MODEL", "ROUTE", "SUBMITTED (UTC)"),
        ((j.id, j.state, j.model, j.route, f"{j.created_at:%Y-%m-%d %H:%M:%S}") for j in found),
        empty="No jobs. Make one: luminal jobs submit ROUTE FILE",
    )


@jobs.command()
def submit(
    route: Annotated[str, typer.Argument(help="Such as /v1/embeddings or /v2/models/NAME/infer.")],
    file: Annotated[Path, typer.Argument(help="The request's body as JSON, or - for stdin.")],
    idempotency_key: Annotated[
        str | None, typer.Option(help="A repeat with the same key gives the same job.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Queue a request, and print the job's id."""
    from luminal.client import Client

    try:
        body = json.loads(sys.stdin.buffer.read() if file == Path("-") else file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}.") from None
    with Client() as client:
        job = client.submit(route, body, idempotency_key=idempotency_key)
    say(f"The job's state is {job.state}. For its reply: luminal jobs result {job.id}")
    if as_json:
        show_json(job)
    else:
        show(job.id)


@jobs.command("show")
def show_job(job_id: JobId, as_json: Json = False) -> None:
    """Show a job's state."""
    from luminal.client import Client

    with Client() as client:
        _describe(client.job(job_id), as_json)


@jobs.command()
def result(
    job_id: JobId,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop waiting then. [default: never]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Wait for a job, and print its reply as JSON."""
    from luminal.client import Client
    from luminal.client.inference import Outputs

    patience = None if timeout is None else seconds(timeout)
    with Client() as client:
        reply = client.job_result(job_id, timeout=patience)
    if isinstance(reply, Outputs):
        reply = {name: array.tolist() for name, array in reply.items()}
    show_json(reply)


@jobs.command()
def cancel(job_id: JobId, as_json: Json = False) -> None:
    """Stop a job that has not finished. It costs nothing."""
    from luminal.client import Client

    with Client() as client:
        job = client.cancel_job(job_id)
    if job.state != "cancelled":
        say(f"It had already {job.state}, and stays so.")
    _describe(job, as_json)


def _describe(job: "Job", as_json: bool) -> None:
    if as_json:
        show_json(job)
    else:
        show_table((), job.model_dump(mode="json", exclude_none=True).items())
