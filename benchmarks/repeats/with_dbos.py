"""DBOS on SQLite, with a child workflow for each branch, on a queue.

    python with_dbos.py start|resume|fork

`resume` lets DBOS recover the workflow, and takes its result. `fork` starts the edited branch again from the edited
turn, on the present application version, and then forks the parent with that child in place of the old one. Versions
and `DBOS.patch` are no further way: they keep old workflows on old code, and run no finished step again.
"""

import contextlib
import json
import sqlite3
import sys

import job
import model
from dbos import DBOS, SetWorkflowID

FILE = "dbos.db"
POLL_SECONDS = 0.02


@DBOS.step()
def take_turn(branch: int, turn: int, prompt: str) -> str:
    return job.take_turn(model.call, branch, turn, prompt)


@DBOS.workflow()
def work(branch: int) -> str:
    answer = ""
    for turn in range(job.TURNS):
        answer = take_turn(branch, turn, job.prompt_for(branch, turn, answer))
    return answer


@DBOS.workflow()
def every_branch() -> list[str]:
    handles = []
    for branch in range(job.BRANCHES):
        with SetWorkflowID(f"branch-{branch}"):
            handles.append(DBOS.enqueue_workflow("branches", work, branch))
    return [handle.get_result(polling_interval_sec=POLL_SECONDS) for handle in handles]


def fork() -> str:
    """Steps are counted from 1. The parent's first ones start the children, and it goes on from after those."""
    (branch, turn), version = job.EDITED, DBOS.application_version
    child = DBOS.fork_workflow(f"branch-{branch}", turn + 1, application_version=version)
    children = {f"branch-{branch}": child.workflow_id}
    parent = DBOS.fork_workflow("job", job.BRANCHES + 1, application_version=version, replacement_children=children)
    return parent.workflow_id


def main(how: str) -> list[str]:
    with contextlib.closing(sqlite3.connect(FILE)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{FILE}", "enable_otlp": False})
    DBOS.launch()
    DBOS.register_queue("branches", worker_concurrency=job.AT_ONCE, polling_interval_sec=POLL_SECONDS)
    if how == "start":
        with SetWorkflowID("job"):
            return every_branch()
    return DBOS.retrieve_workflow(fork() if how == "fork" else "job").get_result(polling_interval_sec=POLL_SECONDS)


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
