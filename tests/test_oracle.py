"""The oracle: over generated flows, kills and edits, a resumed run is a fresh run, less the work left alone.

SEGUE_ORACLE_EXAMPLES sets how many cases to try.
"""

import copy
import itertools
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import generated
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("SEGUE_ORACLE_EXAMPLES", "40"))
processes = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
if sys.platform != "win32":
    processes.set_forkserver_preload(
        ["pytest", "segue.aio", "segue.extend", "segue.agents.agent", "segue.core.parallel"]
    )


class Author:
    """Writes a program, and edits it as a person might."""

    def __init__(self, seed, spawns=True, size=6):
        self.dice, self.ids, self.spawns, self.size = random.Random(seed), itertools.count(), spawns, size
        self.versions = [self.body(0)]

    def body(self, depth):
        body = []
        for _ in range(self.dice.randint(1, max(2, self.size - 2 * depth))):
            body.append(self.operation(depth, body))
        return body

    def operation(self, depth, earlier):
        dice, id = self.dice, next(self.ids)
        spawned = [each[1] for each in earlier if each[0] == "spawn"]
        kind = dice.choice(
            [
                *generated.STEPS,
                "write",
                *["parallel", *["spawn" if self.spawns else "parallel"] * 2] * (depth < 2),
                *["join"] * len(spawned),
            ]
        )
        if kind == "parallel":
            return [kind, id, dice.sample(range(5), dice.randint(1, 3)), self.body(depth + 1)]
        if kind == "spawn":
            return [kind, id, [each for each in spawned if dice.random() < 0.5], self.body(depth + 1)]
        return [kind, id, dice.choice(spawned) if kind == "join" else 0]

    def edit(self):
        dice, program = self.dice, copy.deepcopy(self.versions[-1])
        if len(self.versions) > 1 and dice.random() < 0.3:
            return self.versions.append(dice.choice(self.versions[:-1]))
        body, depth = dice.choice(list(bodies(program, 0)))
        at = dice.randint(0, len(body))
        if at == len(body) or dice.random() < 0.2:
            body.insert(at, self.operation(depth, body[:at]))
        elif dice.random() < 0.3 or body[at][0] in ("spawn", "join"):
            del body[at]
        elif body[at][0] == "parallel":
            body[at][2] = dice.sample(range(5), dice.randint(0, 3))
        else:
            body[at][2] += 1
        return self.versions.append(program)


def bodies(body, depth):
    yield body, depth
    for operation in body:
        if operation[0] in ("parallel", "spawn"):
            yield from bodies(operation[3], depth + 1)


class World:
    """`exact` is for a checkout in which no step writes beside a merge. Where one does, the two fall together."""

    def __init__(self, folder, is_async, in_git, exact):
        self.folder, self.is_async, self.in_git, self.exact = folder, is_async, in_git, exact
        self.finished = {}
        """The signature of each step that the flow has had a result from, and that no edit has touched since."""
        for name in ("project", "talks"):
            (folder / name).mkdir(parents=True)
        if in_git:
            subprocess.run(["git", "init", "-q"], cwd=folder / "project", check=True)

    def attempt(self, program, yes=False, kill=None):
        program = generated.in_git(program) if self.in_git else program
        (self.folder / "program.py").write_text(f"PROGRAM = {program!r}")
        (self.folder / "log").write_text("")
        (outcome := self.folder / "outcome").unlink(missing_ok=True)
        arguments = (str(self.folder), self.is_async, self.exact, yes, kill)
        process = processes.Process(target=generated.attempt, args=arguments)
        process.start()
        process.join(90)
        hung = process.is_alive()
        process.kill()
        assert not hung
        signatures = generated.signatures(program)
        self.finished = {name: each for name, each in self.finished.items() if signatures.get(name) == each}
        for what, name in map(str.split, (self.folder / "log").read_text().splitlines()):
            assert what != "began" or name not in self.finished, f"{name} was left alone, and ran twice"
            if what == "got" and (self.exact or not self.in_git):
                self.finished[name] = signatures[name]
        assert kill or outcome.exists()
        return json.loads(outcome.read_text()) if outcome.exists() else None

    def files(self):
        return {path.name: path.read_text() for path in (self.folder / "project" / "files").glob("*")}


def try_out(author, *kind):
    """Kill and edit a run a few times, and finish it. Returns its files, and those of a fresh run."""
    dice = author.dice
    with tempfile.TemporaryDirectory() as root:
        world, fresh = World(Path(root, "resumed"), *kind), World(Path(root, "fresh"), *kind)
        edited = False
        for _ in range(dice.randint(2, 7)):
            program = author.versions[-1]
            tick = dice.randint(0, 3 * len(generated.signatures(program))) // dice.choice([1, 3])
            delay = dice.random() * dice.choice([0, 0.001, 0.1 * world.in_git])  # To die in a commit, or a merge.
            outcome = world.attempt(program, yes=edited, kill=(tick, delay) if dice.random() < 0.6 else None)
            assert not outcome or outcome["status"] == "completed", f"it must not ask after a plain kill: {outcome}"
            if edited := dice.random() < 0.6:
                author.edit()
        program = author.versions[-1]
        resumed, expected = world.attempt(program, yes=edited), fresh.attempt(program)
        assert resumed == expected
        assert expected["status"] == "completed"
        return world.files(), fresh.files()


def campaign(examples):
    def decorate(test):
        test = settings(max_examples=examples, phases=[Phase.generate])(given(seed=st.integers(0, 2**32))(test))
        test = pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])(test)
        return pytest.mark.timeout(300 + 10 * EXAMPLES)(test)

    return decorate


@campaign(EXAMPLES)
def test_a_resumed_run_equals_a_fresh_one_and_repeats_nothing_left_alone(is_async, seed):
    files, expected = try_out(Author(2 * seed + is_async), is_async, False, False)
    # Outside git nothing is rewound, so a deleted step's file stays.
    assert {name: text for name, text in expected.items() if name.startswith("top")}.items() <= files.items()


@campaign(EXAMPLES // 4)
def test_so_do_its_files_through_worktrees_and_merges(is_async, seed):
    exact = seed % 3 != 1
    files, expected = try_out(Author(2 * seed + is_async, spawns=not exact, size=4), is_async, True, exact)
    assert files == expected
