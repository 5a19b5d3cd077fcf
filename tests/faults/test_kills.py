"""The oracle: over generated flows, kills, edits, questions and budgets, a resumed run equals a fresh run of the final
flow, and repeats nothing that the edits left alone."""

import dataclasses
import itertools
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from faults.programs import Author, signatures
from faults.scale import SEED, size
from faults.talkers import TOKENS, brain
from faults.world import Kind, World, account

from segue import AgentMissing
from segue.testing import serve

KILLS = {
    "plain": (Kind(False, False), size(25, 260)),
    "async": (Kind(True, False), size(25, 260)),
    "plain-git": (Kind(False, True), size(12, 200)),
    "async-git": (Kind(True, True), size(12, 200)),
    "claude": (Kind(False, True, "claude"), size(2, 30)),
    "codex": (Kind(True, True, "codex"), size(2, 30)),
    "api": (Kind(False, True, "api"), size(0, 10)),
    "opencode": (Kind(False, True, "opencode"), size(0, 5)),
    "gemini": (Kind(False, False, "gemini"), size(0, 5)),
}


def try_out(seed, kind, model, root):
    """Kill, limit and edit a run a few times, and finish it. Returns the faults, and how much was tried."""
    kind = dataclasses.replace(kind, exact=kind.in_git and seed % 3 != 1)
    kinds = (
        {"kinds": ("turn", "turn", "turn", "run", "ask"), "size": 3} if kind.agent else {"size": 6 - 2 * kind.in_git}
    )
    author, faults = Author(seed, spawns=not kind.exact, **kinds), []
    world = World(root / "resumed", kind, model, faults)
    dice, edited = author.dice, False
    for _ in range(dice.randint(3, 5 if kind.agent else 10)):
        program = author.versions[-1]
        line = dice.randint(1, 3 * len(signatures(program)) + 1) // dice.choice([1, 1, 3]) or 1
        # A delay takes the kill into a commit, a command, a snapshot, a merge or an agent's start.
        delay = dice.random() * dice.choice([0, 0.001, 0.03, 0.1 * kind.in_git, 1.0 * bool(kind.agent)])
        turns = world.turns + dice.randint(1, 3)
        limits = dice.choice([{}, {}, {}, {"max_turns": turns}, {"max_tokens": turns * TOKENS}])
        world.attempt(program, edited, (line, delay) if dice.random() < 0.8 else (0, 0), **limits)
        world.answer(lambda: dice.random() < 0.8)
        if edited := dice.random() < 0.5:
            author.edit()
    world.compare(author.versions[-1], edited)
    return faults, Counter({"kills": world.kills, "edits": len(author.versions) - 1, "flows": 1})


@pytest.mark.parametrize("name", [name for name, (_, kills) in KILLS.items() if kills])
def test_a_resumed_run_equals_a_fresh_one_and_repeats_nothing_left_alone(name, record_property):
    (kind, kills), tried, found = KILLS[name], Counter(), []
    seeds = itertools.count(1_000_000 * SEED + 10_000 * list(KILLS).index(name))
    with serve(brain) as model:
        while tried["kills"] < kills:
            with tempfile.TemporaryDirectory() as root:
                try:
                    faults, counts = try_out(seed := next(seeds), kind, model, Path(root).resolve())
                except AgentMissing as error:
                    pytest.skip(str(error))
            tried += counts
            found += [(fault, f"in flow {seed}: {detail}") for fault, detail in faults]
            model.requests.clear()
    account(found, tried, record_property)
