"""The oracle: over generated flows, kills and edits, a resumed run is a fresh run, less the work left alone.

SEGUE_ORACLE_EXAMPLES sets how many cases to try.
"""

import copy
import itertools
import json
import multiprocessing
import os
import random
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

    def __init__(self, seed):
        self.dice, self.ids = random.Random(seed), itertools.count()
        self.versions = [self.body(0)]

    def body(self, depth):
        body = []
        for _ in range(self.dice.randint(1, 6 - 2 * depth)):
            body.append(self.operation(depth, body))
        return body

    def operation(self, depth, earlier):
        dice, id = self.dice, next(self.ids)
        spawned = [each[1] for each in earlier if each[0] == "spawn"]
        kind = dice.choice(
            [*generated.STEPS, "write", *["parallel", "spawn", "spawn"] * (depth < 2), *["join"] * len(spawned)]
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
    def __init__(self, folder, is_async):
        self.folder, self.is_async = folder, is_async
        self.finished = {}
        """The signature of each step that the flow has had a result from, and that no edit has touched since."""
        for name in ("files", "talks"):
            (folder / name).mkdir(parents=True)

    def attempt(self, program, yes=False, kill=None):
        (self.folder / "program.py").write_text(f"PROGRAM = {program!r}")
        (self.folder / "log").write_text("")
        (outcome := self.folder / "outcome").unlink(missing_ok=True)
        process = processes.Process(target=generated.attempt, args=(str(self.folder), self.is_async, yes, kill))
        process.start()
        process.join(60)
        hung = process.is_alive()
        process.kill()
        assert not hung
        signatures = generated.signatures(program)
        self.finished = {
            name: signature for name, signature in self.finished.items() if signatures.get(name) == signature
        }
        for what, name in map(str.split, (self.folder / "log").read_text().splitlines()):
            assert what != "began" or name not in self.finished, f"{name} was left alone, and ran twice"
            if what == "got":
                self.finished[name] = signatures[name]
        assert kill or outcome.exists()
        return json.loads(outcome.read_text()) if outcome.exists() else None

    def files(self):
        return {path.name: path.read_text() for path in (self.folder / "files").iterdir()}


@pytest.mark.timeout(180 + 2 * EXAMPLES)
@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
@settings(max_examples=EXAMPLES, phases=[Phase.explicit, Phase.generate])
@given(seed=st.integers(0, 2**32))
def test_a_resumed_run_equals_a_fresh_one_and_repeats_nothing_left_alone(is_async, seed):
    author = Author(2 * seed + is_async)
    dice = author.dice
    with tempfile.TemporaryDirectory() as root:
        world, fresh = World(Path(root, "resumed"), is_async), World(Path(root, "fresh"), is_async)
        edited = False
        for _ in range(dice.randint(2, 7)):
            program = author.versions[-1]
            ticks = 3 * len(generated.signatures(program))
            kill = (
                (dice.randint(0, ticks) // dice.choice([1, 3]), dice.choice([0, 0, 0.0005]))
                if dice.random() < 0.6
                else None
            )
            outcome = world.attempt(program, yes=edited, kill=kill)
            assert not outcome or outcome["status"] == "completed", f"it must not ask after a plain kill: {outcome}"
            if edited := dice.random() < 0.6:
                author.edit()
        program = author.versions[-1]
        resumed, expected = world.attempt(program, yes=edited), fresh.attempt(program)
        assert resumed == expected
        assert expected["status"] == "completed"
        assert fresh.files().items() <= world.files().items()
