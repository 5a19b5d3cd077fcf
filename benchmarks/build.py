"""`segue build` on eight independent tasks, side by side and one after another.

The agent program, git and pytest are real. The model is scripted, and takes a fixed time for each turn.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Options, tables
from harness.tables import Pieces

from segue.testing import isolated, serve
from segue.testing.model_server import Brain, Request, Step

TASKS = [
    {"id": f"m{n}", "title": f"Add m{n}", "instructions": "Do.", "scope": [f"test_m{n}.py"], "acceptance": "Passes."}
    for n in range(8)
]


def model(seconds: float) -> Brain:
    def brain(request: Request) -> Step:
        said = "\n".join(text for role, text in request.history if role == "user")
        if "Study the goal" in said:
            return {"sleep": seconds, "json": {"complexity": 1, "plan": {"specification": "Tests.", "tasks": TASKS}}}
        if "Review the change" in said:
            return {"sleep": seconds, "json": {"findings": []}}
        if any(role == "result" for role, _ in request.history):
            return {"text": "Done."}
        [name] = re.findall(r"Add (m\d)", said)
        return {"sleep": seconds, "write": f"test_{name}.py", "content": "def test_it():\n    assert 1 + 1 == 2\n"}

    return brain


def read(agent: str, seconds: float, limit: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as root, serve(brain=model(seconds)) as server:
        (project := Path(root, "project")).mkdir()
        (project / "test_first.py").write_text("def test_it():\n    assert 1 + 1 == 2\n")
        (project / "segue.toml").write_text(f"[build]\nlimit = {limit}\n")
        env = isolated(agent, server, Path(root, "home")).environ | {"SEGUE_HOME": str(Path(root, "state"))}
        who = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]
        for words in (["init", "-q"], ["add", "-A"], [*who, "commit", "-qm", "First"]):
            subprocess.run(["git", *words], cwd=project, env=env, check=True)
        command = [sys.executable, "-m", "segue", "build", "Add tests", "--auto", "--json", "-q", "--agent", agent]
        printed = subprocess.run(command, cwd=project, env=env, check=True, capture_output=True).stdout
    events = [json.loads(line) for line in printed.splitlines()]
    took = {event["type"]: event["elapsed_ms"] / 1000 for event in events if "elapsed_ms" in event}
    edit = next(event for event in events if event.get("kind") == "edit")
    turns = sum(event["type"] == "agent_done" for event in events if event["seq"] < edit["seq"])
    return {"tasks": took["graph_done"], "all": took["run_done"], "edit": edit["ts"] - events[0]["ts"], "turns": turns}


def measure(options: Options) -> Pieces:
    seconds, runs = (0.2, 1) if options.quick else (5, 3)
    return (compare(agent, seconds, runs) for agent in options.agents)


def compare(agent: str, seconds: float, runs: int) -> str:
    rows = {}
    for limit in (1, 8):
        readings = [read(agent, seconds, limit) for _ in range(runs)]
        rows[limit] = {key: statistics.median(each[key] for each in readings) for key in readings[0]}
    head = ["At once", "The tasks", "Sooner", "The whole build", "First edit", "Turns before it"]
    lines = [
        [
            limit,
            f"{row['tasks']:.1f} s",
            f"{rows[1]['tasks'] / row['tasks']:.1f}x",
            f"{row['all']:.1f} s",
            f"{row['edit']:.1f} s",
            row["turns"],
        ]
        for limit, row in rows.items()
    ]
    return tables.table(f"Eight tasks on {agent}, {seconds:g} s a turn", head, lines)
