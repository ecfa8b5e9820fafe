import os
import time
from functools import partial

from tests.gpu_check import jobs
from tests.gpu_check.jobs import Job, Journal


def finding(then, *arguments):
    yield {"process": os.getpid()}
    then(*arguments)


def test_a_crash_an_error_or_a_hang_costs_one_job_and_keeps_its_findings(tmp_path):
    work = [
        Job("crash", partial(finding, os._exit, 3)),
        Job("error", partial(finding, int, "x")),
        Job("hang", partial(finding, time.sleep, 600), seconds=1),
        Job("right", partial(finding, int)),
        Job("also right", partial(finding, int)),
    ]
    jobs.run(work, journal := Journal(tmp_path), time.monotonic() + 300)
    records = [journal.read(job.name) for job in work]
    errors = [record.get("error", "")[:10] for record in records]
    assert errors == ["Its proces", "ValueError", "It ran out", "", ""]
    assert len({record["process"] for record in records}) == 4


def test_nothing_outlasts_the_deadline(tmp_path):
    work = [Job("hang", partial(finding, time.sleep, 600)), Job("next", partial(finding, int))]
    jobs.run(work, journal := Journal(tmp_path), time.monotonic() + 0.2)
    assert journal.read("hang")["error"] == "It ran out of time."
    assert journal.read("next") == {"error": "No time was left to start it."}
