"""Every way in that needs no model, on an empty journal and on one with 1,000 runs and a million events.

The runs are real, with commands, steps, scripted turns and a question. A small one has about 800 events, and the big
one 200,000. The rest of the full journal is copies of a finished small run. The empty journal holds only the small run
that is being timed.

A command's time is its whole process, with its output read through a pipe. A dashboard request is the first of its kind
to a new server, in the order listed. An MCP call goes over stdio. Figures are medians of 3, taken on the two journals
in turn, and single readings for the big run. The goal compares the best of each 3, and allows 10 ms for noise.
"""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator

from harness import Options, tables
from harness.processes import new_folder, require, tick
from harness.tables import Goal, Pieces

from commands.project import Project
from segue.control.steering import within
from segue.testing import serve

SMALL_BRANCHES = 8
WAITING = 4
"""The exit code of a run that has come to its question."""
NOISE = 0.01
Timings = Iterator[tuple[str, float]]


def about_project(project: Project) -> Timings:
    segue = project.segue
    for words in ("--help", "ls", "ls -n 0", "config", "notes", "doctor --agent mock", "clean --dry-run"):
        yield f"`{words}`", segue(*words.split())
    completing = {"_SEGUE_COMPLETE": "bash_complete", "COMP_WORDS": "segue show ", "COMP_CWORD": "2"}
    yield "Completing a run's id", segue(**completing)
    yield "`run`, of one step", segue("run", "flows.py:chain", "--steps", 1)
    with project.started("run", "flows.py:idle") as running, project.journal() as journal:
        require(within(30, lambda: (run := journal.runs(1)[0]).flow == "idle" and run.attempts), "No run began.")
        yield "`stop`", segue("stop", journal.runs(1)[0].id)
        running.wait()
    yield from json.loads(project.python("library")).items()
    with project.dashboard() as get:
        yield "Dashboard: the list of runs", get("runs")
        yield "Dashboard: a search of it", get("runs?search=small")
    with project.mcp() as call:
        yield "MCP `list_runs`", call("list_runs")[0]
        yield "MCP `list_skills`", call("list_skills")[0]
        yield "MCP `query_knowledge`", call("query_knowledge", query="How are the tests run?")[0]
        seconds, started = call("run_workflow", file="flows.py:idle")
        yield "MCP `run_workflow`", seconds
        id = json.loads(started)["id"]
        yield "MCP `stop_run`", call("stop_run", run_id=id)[0]
        try:
            yield "MCP `resume_run`", call("resume_run", run_id=id)[0]
        finally:
            call("stop_run", run_id=id)


def about_run(project: Project, id: str) -> Timings:
    """What changes a run is done to a copy, so that every round finds the same one."""
    segue, file = project.segue, project.scratch / "exported"
    with project.journal() as journal:
        [(step,)] = journal.sql(
            "SELECT span FROM events WHERE id >> 32 = ? AND type = 'step_done' AND name = 'last'",
            journal.run(id).number,
        )
    for words in ("show RUN", "show RUN STEP", "show RUN --json", "logs RUN", "logs RUN --json", "diff RUN"):
        yield f"`{words}`", segue(*({"RUN": id, "STEP": step}.get(word, word) for word in words.split()))
    with project.dashboard() as get:
        for name, path in (
            ("the overview", ""),
            ("the first rows", "/rows"),
            ("the activity", "/activity"),
            ("the changes", "/changes"),
            ("a step", f"/steps/{step}"),
            ("a step's changes", f"/steps/{step}/changes"),
            ("a search of the rows", "/rows?search=last"),
        ):
            yield f"Dashboard: {name}", get(f"runs/{id}{path}")
    yield "`export --html`", segue("export", id, "--html", "-o", file)
    yield "`export`", segue("export", id, "-o", file)
    yield "`import`", segue("import", file, "--id", "copy")
    yield "`resume --dry-run`", segue("resume", id, "--dry-run", "--agent", "mock")
    yield "`answer`", segue("answer", "copy", "yes")
    yield "`resume`", segue("resume", "copy", "--agent", "mock")
    yield "`fork`", segue("fork", id, "--at", step, "--id", "fork", "--agent", "mock", expect=WAITING)
    with project.mcp() as call:
        seconds, state = call("get_run", run_id="fork")
        yield "MCP `get_run`", seconds
        yield "MCP `get_events`", call("get_events", run_id=id)[0]
        yield "MCP `get_events`, of a step", call("get_events", run_id=id, step=step)[0]
        question = json.loads(state)["questions"][0]["question_id"]
        yield "MCP `answer`", call("answer", run_id="fork", question_id=question, value="yes")[0]
    yield "`clean`, of two copies", segue("clean", "copy", "fork", "--yes")


def fill(project: Project, runs: int, big_branches: int) -> None:
    project.python("work", "done", SMALL_BRANCHES // 2)  # Its resume doubles its events.
    project.segue("answer", "done", "yes")
    project.segue("resume", "done", "--agent", "mock")
    project.multiply("done", runs - 3)
    project.python("work", "big", big_branches)


def measure(options: Options) -> Pieces:
    runs, big_branches, rounds = (100, 100, 1) if options.quick else (1_000, 2_000, 3)
    readings: dict[tuple[str, str], list[float]] = defaultdict(list)
    with new_folder() as one, new_folder() as other, serve() as server:
        projects = {"empty": Project(one, server), "full": Project(other, server)}
        fill(projects["full"], runs, big_branches)
        for project in projects.values():
            project.python("work", "small", SMALL_BRANCHES)
        with projects["full"].journal() as journal:
            [(events,)] = journal.sql("SELECT count(*) FROM events")
            small, big = (journal.last_seq(journal.run(id)) for id in ("small", "big"))
        if options.quick:  # A median would drop the first reading, which may compile bytecode.
            list(about_run(projects["empty"], "small"))
        for _ in range(rounds):
            for column, project in projects.items():
                for work, seconds in (*about_project(project), *about_run(project, "small")):
                    readings[work, column].append(seconds)
                tick()
        for work, seconds in about_run(projects["full"], "big"):
            readings[work, "big"].append(seconds)

    median = {key: statistics.median(each) for key, each in readings.items()}
    works = list(dict.fromkeys(work for work, _ in median))
    of_run = [work for work in works if (work, "big") in median]

    def cells(work: str) -> list[str]:
        return [work, tables.seconds(median[work, "empty"]), tables.seconds(median[work, "full"])]

    head = ["Work", "Empty journal", f"{runs:,} runs, {events:,} events"]
    yield tables.table("About the project", head, (cells(work) for work in works if work not in of_run))
    each_event = {work: max(0, median[work, "big"] - median[work, "full"]) / (big - small) for work in of_run}
    yield tables.table(
        f"About one run, of {small:,} events",
        [*head, f"A run of {big:,} there", "For each event"],
        ([*cells(work), tables.seconds(median[work, "big"]), tables.seconds(each_event[work])] for work in of_run),
    )
    # The best readings, because among so many rows, one would always have met a slow spell of the machine.
    growth, worst = max((min(readings[work, "full"]) / (min(readings[work, "empty"]) + NOISE), work) for work in of_run)
    yield Goal(f"A small run: the full journal over the empty one, at worst ({worst})", [growth], at_most=1.25)
