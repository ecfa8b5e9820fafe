"""What becomes of a compile job that did not finish."""

from dataclasses import dataclass
from typing import Literal

from ray import exceptions as ray
from sqlalchemy.exc import OperationalError

from luminal.errors import LuminalError
from luminal_executors import ExecutorError, OutOfMemoryError
from luminal_infra.database import DatabaseUnavailableError
from luminal_infra.errors import DiskFullError, OverloadedError, UnavailableError, named
from luminal_scheduler.compile_task import Job

TRIES = 3
_OUTAGES = ("store_unavailable", "no_executor")


@dataclass(frozen=True)
class Verdict:
    action: Literal["postpone", "retry", "fail"]
    why: str


def judge(job: Job, error: BaseException) -> Verdict:
    """An outage is never the job's fault, and a lost process may not be. The rest would recur."""
    if isinstance(full := named(error), DiskFullError):
        return Verdict("fail", str(full))
    if isinstance(error, DatabaseUnavailableError | OperationalError):
        return Verdict("postpone", "The platform's database was out of reach.")
    if isinstance(error, OverloadedError) or getattr(error, "code", None) in _OUTAGES:
        return Verdict("postpone", str(error))
    last_try = job.crashes + 1 >= TRIES
    # A kill cannot be told from a lack of memory, which would end every try alike.
    if isinstance(error, ray.WorkerCrashedError | ray.OutOfMemoryError):
        if last_try:
            return Verdict(
                "fail", f"The compiler's process died {TRIES} times; it may lack memory."
            )
        return Verdict("retry", "The compiler's process died.")
    if isinstance(error, ray.RayError):
        return Verdict("postpone", "The machine that was compiling is out of reach.")
    if isinstance(error, OutOfMemoryError) and job.budget:  # Serving comes before searching.
        return Verdict(
            "fail",
            "The GPU has no room for a search beside the models that it serves, so the default "
            "schedule stays. Use a larger GPU to search, or deploy with --budget 0.",
        )
    if isinstance(error, UnavailableError | OutOfMemoryError):
        return Verdict("fail" if last_try else "retry", str(error))
    if isinstance(error, LuminalError | ExecutorError):
        return Verdict("fail", str(error))
    return Verdict(
        "fail", f"An internal error ({type(error).__name__}); the platform's log has more."
    )
