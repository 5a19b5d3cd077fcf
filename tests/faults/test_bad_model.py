"""Each real agent, in a real run, against a model that drops, stalls and refuses at random."""

import json
import random
import re
from collections import Counter
from contextlib import suppress

import psutil
import pytest
from faults.scale import SEED, size
from support import Project, eventually, of_type, posix_only

from segue import AgentMissing
from segue.testing import isolated, serve

pytestmark = posix_only

RUNS = {"claude": size(1, 2), "codex": size(1, 2), "api": size(0, 3), "opencode": size(0, 1), "gemini": size(0, 1)}
API_MODELS = ["anthropic:claude-haiku-4-5", "openai:some-model", "openai-chat:local"]
FAULTS_IN_A_RUN = 4
FAULTS = {
    "drop": {"drop": True},
    "clean drop": {"drop": True, "clean": True},
    "stall": {"drop": True, "sleep": 600},
    "stall in mid-stream": {"drop": True, "hang": 600},
    "429": {"status": 429, "retry_after": 1},
    "500": {"status": 500},
}
# What the error must say, and the faults that it can be true of. A busy machine can keep an agent silent too.
CAUSES = {
    r"silent for": set(FAULTS),
    r"\b500\b|high demand": {"500"},
    r"(?i)connection|stream|terminated|ended early|cut off": {"drop", "clean drop", "stall in mid-stream"},
}

FLOW = """
import json
from segue.agents import clock, cooldowns

OPTIONS = json.loads(os.environ["OPTIONS"])
cooldowns.FIRST_SECONDS, clock.SILENCE_SECONDS = 0.1, float(os.environ["SILENCE"])

def noted(task, answer):
    note(json.dumps([task, answer]))
    return answer

def branch(dev, task):
    return noted(task, dev.data(f"Count. task-{task}", list[int]))

@flow
def main():
    dev = agent(**OPTIONS, access="full")
    first = noted(1, dev("Work. task-1"))
    counts = parallel(lambda task: branch(dev.fork(), task), [2, 3])
    return [first, *counts, noted(4, dev("Work. task-4"))]
"""
ANSWERS = {1: "I have finished, knowing of [1].", 2: [1, 2], 3: [1, 3], 4: "I have finished, knowing of [1, 4]."}


class BadModel:
    """An answer names the tasks that its conversation holds. Each task's faults come in an order fixed by the seed."""

    def __init__(self, seed, project):
        dice, self.project = random.Random(seed), project
        self.planned = {task: [] for task in ANSWERS}
        for _ in range(FAULTS_IN_A_RUN):
            fault = dice.choice(list(FAULTS)), dice.choice([0, 0.3, 0.5, 0.7, 0.9, 0.9])
            self.planned[dice.choice(list(ANSWERS))] += [None] * (dice.random() < 0.3) + [fault]
        self.dealt, self.repeated = [], []

    def __call__(self, request):
        said = "\n".join(text if role == "user" else f"<{role}>" for role, text in request.history)
        tasks = list(dict.fromkeys(map(int, re.findall(r"task-(\d)", said))))
        task = tasks[-1]
        if self.project.noted(f"[{task}, "):
            self.repeated.append(task)
        if task in (2, 3):
            step = {"text": json.dumps(tasks)}
        elif "<result>" in said.partition(f"task-{task}")[2]:
            step = {"text": f"I have finished, knowing of {tasks}."}
        else:
            step = {"text": "Let me look first.", "shell": "echo hello"}
        if self.planned[task] and (fault := self.planned[task].pop(0)):
            self.dealt.append(fault[0])
            return step | FAULTS[fault[0]] | {"after": fault[1]}
        return step


def let_it_retry(program):
    """As it does for users. `isolated` turns that off."""
    for file, old, new in [
        (".codex/config.toml", "retries = 0", "retries = 2"),
        (".gemini/settings.json", '"maxAttempts": 1', '"maxAttempts": 2'),
    ]:
        if (path := program.home / file).exists():
            path.write_text(path.read_text().replace(old, new))
    program.environ["CLAUDE_CODE_MAX_RETRIES"] = "2"


def survivors(home):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == str(home) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def see_through(name, number, project):
    """Run the flow, and resume it until it completes. Returns how much was tried."""
    model = BadModel(f"{SEED} {name} {number}", project)
    with serve(model) as server:
        try:
            program = isolated(name, server, project.root / name)
        except AgentMissing as error:
            pytest.skip(str(error))
        if number % 2 == SEED % 2:
            let_it_retry(program)
        options = {"name": name, "env": program.environ, "model": program.model and API_MODELS[number % 3]}
        project.env["OPTIONS"] = json.dumps(options)
        project.write(FLOW)
        for attempt in range(3 * FAULTS_IN_A_RUN):
            # Only a stall needs a short clock, and a slow start must not use up the attempts.
            stalls = any(fault and "stall" in fault[0] for plan in model.planned.values() for fault in plan)
            project.env["SILENCE"] = str((2 if name in ("claude", "codex") else 6) + attempt if stalls else 600)
            before = len(model.dealt)
            done = (project.resume if attempt else project.run)("--json", expect=None)
            events = [json.loads(line) for line in done.stdout.splitlines()]
            eventually(lambda: not survivors(program.home), 20)
            for failed in of_type(events, "agent_done", status="failed"):
                message, dealt = failed["error"]["message"], set(model.dealt[before:])
                assert "silent for" in message or any(
                    re.search(words, message) and dealt & faults for words, faults in CAUSES.items()
                ), f"after {dealt}: {message}"
            if done.returncode != 1:
                break
    assert (done.returncode, events[-1].get("result")) == (0, list(ANSWERS.values())), model.dealt
    assert [(task, answer) for task, answer in map(json.loads, project.notes()) if answer != ANSWERS[task]] == []
    assert model.repeated == []
    return Counter({"faults of the model server": len(model.dealt), "resumes after them": attempt})


@pytest.mark.parametrize(("name", "number"), [(name, number) for name, runs in RUNS.items() for number in range(runs)])
def test_every_answer_is_right_and_a_resume_finishes_the_job(name, number, tmp_path, record_property):
    with Project(tmp_path.resolve()) as project:
        for counted in see_through(name, number, project).items():
            record_property(*counted)
