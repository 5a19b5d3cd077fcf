"""Runs generated flows, and kills them, for the property test.

A program is a list of operations: `[kind, id, version]`, `["parallel", id, items, body]`,
`["spawn", id, after, body]` or `["join", id, other]`.

Every step hashes the files of all the writing steps before it. It learns their names behind Segue's back, so only
the replay rules can keep its result fresh. A turn also hashes the conversation that its agent really has.

In a git checkout, every branch works in a worktree and ends with `["land", -1, 0]`, which merges it.
"""

import asyncio
import contextlib
import contextvars
import hashlib
import inspect
import itertools
import json
import os
import runpy
import signal
import sys
import threading
import types
from pathlib import Path

import segue
from segue import aio
from segue.agents.dialogue import CONTINUE
from segue.extend import Answer, Position

STEPS = ("write", "read", "fail", "turn", "look")
WRITING = ("write", "fail", "turn", "land")
before = contextvars.ContextVar("before")
world = types.SimpleNamespace(folder=None, ticks=None, kill=None, exact=False)


def signatures(program):
    """For each step, all that its result depends on. This is the model that Segue is judged against."""
    found = {}

    def walk(body, path, writes):
        turns, spawned = (), {}
        for kind, id, *rest in body:
            if kind == "land":
                writes = writes.union(*spawned.values())
                writes |= {hash((path, writes))}
            elif kind in STEPS:
                talks = kind in ("turn", "look")
                signature = found[f"{path}-{id}"] = hash((path, id, rest[0], writes, turns if talks else ()))
                turns += (signature,) if talks else ()
                writes |= {signature} if kind in WRITING else set()
            elif kind == "parallel":
                writes = writes.union(*(walk(rest[1], f"{path}-{id}.{item}", writes) for item in rest[0]))
            elif kind == "spawn":
                start = writes.union(*(spawned[each] for each in rest[0] if each in spawned))
                spawned[id] = walk(rest[1], f"{path}-{id}", start)
            elif rest[0] in spawned:
                writes |= spawned[rest[0]]
        return writes.union(*spawned.values())

    walk(program, "top", frozenset())
    return found


def in_git(body, top=True):
    """The program for a checkout. There, only what a turn does is tracked, so the top's writes become turns."""
    changed = []
    for kind, id, *rest in body:
        if kind in ("parallel", "spawn"):
            rest = [rest[0], in_git(rest[1], top=False)]
        changed.append(["turn" if top and kind in WRITING else kind, id, *rest])
    return changed if top else [*changed, ["land", -1, 0]]


def note(what, name):
    with open(world.folder / "log", "a") as log:
        log.write(f"{what} {name}\n")
    if world.kill and next(world.ticks) == world.kill[0]:
        kill = threading.Timer(world.kill[1], os.kill, (os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM)))
        kill.start() if world.kill[1] else kill.run()


def act(kind, name, version, context=(), folder=None):
    note("began", name)
    files = (folder or segue.cwd()) / "files"
    files.mkdir(exist_ok=True) if kind in WRITING else None
    seen = [(files / each).read_text() for each in sorted(before.get())]
    if world.exact:  # Nothing else may be there: not a sibling's work, and not that of a later or a retired step.
        seen.append(sorted(path.name for path in files.glob("top*") if path.name != name))
    value = hashlib.sha256(repr((name, version, seen, list(context))).encode()).hexdigest()[:12]
    if kind in WRITING:
        (files / name).write_text(value)
        (files / f"last-in-{name.rpartition('-')[0]}").write_text(value)
    note("acted", name)
    if kind == "fail":
        raise KeyError(value)
    return value


class Talker:
    """An agent whose conversations are files, so that they outlive a kill as a real agent's do."""

    pid = None

    def __init__(self, id=None, folder=None):
        self.id, self.folder = id, folder

    def open(self, settings, host, start):
        if start and not start.turn:
            return Talker(start.conversation, settings.cwd)
        fork = Talker(os.urandom(8).hex(), settings.cwd)
        fork.save(Talker(start.conversation).load()[: int(start.turn)] if start else [])
        return fork

    def turn(self, request, observer):
        observer.moved(Position(self.id))
        history, prompt = self.load(), request.prompt.removeprefix(CONTINUE)
        if prompt != request.prompt and history[-1:] == [prompt]:
            history.pop()
        self.save([*history, prompt])
        text = act(*prompt.split(), history, self.folder)
        observer.moved(Position(self.id, str(len(history) + 1)))
        return Answer([text])

    def load(self):
        return json.loads((world.folder / "talks" / self.id).read_text())

    def save(self, history):
        draft = world.folder / "talks" / f"{self.id}.new"
        draft.write_text(json.dumps(history))
        draft.replace(draft.with_suffix(""))

    def interrupt(self):
        pass

    def close(self):
        pass


def make_flow(program, api):
    """One interpreter for both styles. For the plain one, nothing that it awaits ever suspends."""
    writing, reading = api.step(version=1)(act), api.step(version=1, readonly=True)(act)

    async def settled(value):
        return await value if inspect.isawaitable(value) else value

    def drive(coroutine):
        if api is aio:
            return coroutine
        try:
            coroutine.send(None)
        except StopIteration as done:
            return done.value

    async def take(agent, kind, name, version):
        try:
            if kind in ("turn", "look"):
                return str(await settled(agent(f"{kind} {name} {version}", readonly=kind == "look")))
            return await settled((writing if kind in WRITING else reading)(kind, name, version))
        except KeyError as error:
            return error.args[0]

    async def branch(body, *rest):
        async with contextlib.AsyncExitStack() as stack:
            tree = None
            if body and body[-1][0] == "land":
                opening = api.worktree()
                tree = await stack.enter_async_context(opening) if api is aio else stack.enter_context(opening)
            return await follow(tree, body, *rest)

    async def follow(tree, body, path, files, after=()):
        agent, results, spawned = api.agent(), [], {}
        for handle in after:
            files = files | set((await settled(handle.result()))[1])
        for kind, id, *rest in body:
            name, ended = f"{path}-{id}", []
            if kind in STEPS:
                before.set(files)
                results.append(await take(agent, kind, name, rest[0]))
                note("got", name)
                files = files | {name} if kind in WRITING else files
            elif kind == "land":
                for handle in spawned.values():
                    await settled(handle.result())
                await settled(tree.merge(gate=["git", "version"] if len(path) % 2 else None))
            elif kind == "parallel":
                jobs = [(rest[1], f"{name}.{item}", files) for item in rest[0]]
                ended = await settled(
                    api.parallel(lambda job: drive(branch(*job)), jobs, limit=2, key=lambda job: job[1])
                )
            elif kind == "spawn":
                needs = [spawned[each] for each in rest[0] if each in spawned]
                spawned[id] = api.spawn(
                    lambda *job: drive(branch(*job)), rest[1], name, files, needs, key=name, after=needs
                )
            elif rest[0] in spawned:
                ended = [await settled(spawned[rest[0]].result())]
            results += [each[0] for each in ended]
            files = files.union(*(each[1] for each in ended))
        ended = [await settled(handle.result()) for handle in spawned.values()]
        return [results + [each[0] for each in ended], sorted(files.union(*(each[1] for each in ended)))]

    def generated():
        return drive(branch(program, "top", set()))

    async def generated_async():
        return await generated()

    return api.flow(generated_async if api is aio else generated)


def attempt(folder, is_async, exact, yes, kill):
    """In a process of its own. The program is a source file, so that Segue sees an edit as one."""
    world.folder, world.ticks, world.kill, world.exact = Path(folder), itertools.count(), kill, exact
    os.environ["SEGUE_HOME"] = str(world.folder / "state")
    os.chdir(world.folder / "project")
    source = sys.modules["program"] = types.ModuleType("program")
    source.__file__ = str(world.folder / "program.py")
    run = make_flow(runpy.run_path(source.__file__)["PROGRAM"], aio if is_async else segue).run(
        id="r", rewind=yes, agent=Talker()
    )
    run = asyncio.run(run) if is_async else run
    outcome = {"status": run.status, "result": run.result, "error": repr(run.error), "plan": run.plan}
    (world.folder / "outcome.new").write_text(json.dumps(outcome))
    (world.folder / "outcome.new").replace(world.folder / "outcome")
