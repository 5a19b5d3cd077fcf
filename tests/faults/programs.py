"""Generated flows, edits to them, and the model of replay that Segue is judged against.

A program is a list of operations: `[kind, id, version]`, `["parallel", id, items, body]`, `["spawn", id, after, body]`
or `["join", id, other]`. In a git checkout every branch works in a worktree, and ends with `["land", -1, 0]`.
"""

import copy
import itertools
import random

from faults.acting import WRITING

STEPS = ("write", "read", "fail", "run", "probe", "turn", "look", "ask")
"""`@step`s that write, read and raise; commands and turns that write and read; and a question."""
TURNS = ("turn", "look")


class Author:
    """Writes a program, and edits it as a person might."""

    def __init__(self, seed, kinds=(*STEPS, "write"), spawns=True, size=6):
        self.dice, self.ids = random.Random(seed), itertools.count()
        self.kinds, self.spawns, self.size = kinds, spawns, size
        self.versions = [self.body(0)]

    def body(self, depth):
        body = []
        for _ in range(self.dice.randint(1 + (not depth), max(2, self.size - 2 * depth))):
            body.append(self.operation(depth, body))
        return body

    def operation(self, depth, earlier):
        dice, id = self.dice, next(self.ids)
        spawned = [each[1] for each in earlier if each[0] == "spawn"]
        branching = ["parallel", *["spawn" if self.spawns else "parallel"] * 2] * (depth < 2)
        kind = dice.choice([*dice.choices(self.kinds, k=6), *branching, *["join"] * len(spawned)])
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


def in_git(body, top=True):
    """The program for a checkout. What a `@step` does there is not tracked, so the top's become turns."""
    changed = []
    for kind, id, *rest in body:
        if kind in ("parallel", "spawn"):
            rest = [rest[0], in_git(rest[1], top=False)]
        changed.append(["turn" if top and kind in ("write", "fail") else kind, id, *rest])
    return changed if top else [*changed, ["land", -1, 0]]


def signatures(program):
    """For each step, all that its result may depend on."""
    found = {}

    def walk(body, path, earlier):
        """`earlier` has a pair for each step that happened before: whether it writes, and its signature."""
        turns, spawned = (), {}
        for kind, id, *rest in body:
            if kind == "land":
                earlier = earlier.union(*spawned.values())
                earlier |= {(True, hash((path, writes(earlier))))}
            elif kind in STEPS:
                needs = earlier if kind == "ask" else (writes(earlier), turns if kind in TURNS else ())
                signature = found[f"{path}-{id}"] = hash((path, id, rest[0], needs))
                turns += (signature,) if kind in TURNS else ()
                earlier |= {(kind in WRITING, signature)}
            elif kind == "parallel":
                earlier = earlier.union(*(walk(rest[1], f"{path}-{id}.{item}", earlier) for item in rest[0]))
            elif kind == "spawn":
                start = earlier.union(*(spawned[each] for each in rest[0] if each in spawned))
                spawned[id] = walk(rest[1], f"{path}-{id}", start)
            elif rest[0] in spawned:
                earlier |= spawned[rest[0]]
        return earlier.union(*spawned.values())

    def writes(earlier):
        return frozenset(each for each in earlier if each[0])

    walk(program, "top", frozenset())
    return found
