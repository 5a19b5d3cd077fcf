"""Runs a generated program as a flow, in a process of its own."""

import asyncio
import contextlib
import inspect
import json
import os
import runpy
import sys
import types

from faults import acting
from faults.acting import WRITING, digest, note, world, write
from faults.programs import STEPS, TURNS
from faults.talkers import PROGRAM, Talker

import segue
from segue import aio


def act(kind, name, version):
    return acting.act(segue.cwd(), kind, name, version)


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
        if kind in TURNS:
            return str(await settled(agent(f"{kind} {name} {version}", readonly=kind == "look")))
        if kind in ("run", "probe"):
            ran = await settled(api.sh([*PROGRAM, kind, name, str(version)], readonly=kind == "probe"))
            return ran.stdout.strip("<>\r\n")
        if kind == "ask":
            return await settled(api.ask(f"{name} {version}"))
        try:
            return await settled((writing if kind in WRITING else reading)(kind, name, version))
        except KeyError as error:
            return error.args[0]

    async def land(tree, path):
        """Plainly, or after a fix of a red gate, or after a fix of a conflict with each sibling."""
        way, own, shared = len(path) % 3, f"made-{path}", f"clash-{path.rpartition('-')[0]}"
        if way:
            await settled(api.sh(f"echo {path} > {own if way == 1 else shared}"))
        red = f"test -e ok-{path} || (ls {own} 2>&1; false)", f"touch ok-{path}"
        gate, fix = [(None, None), red, ("true", f"echo both > {shared}")][way]
        await settled(tree.merge(gate=gate, fix=fix, attempts=9))

    async def branch(body, *rest):
        async with contextlib.AsyncExitStack() as stack:
            tree = None
            if body and body[-1][0] == "land":
                opening = api.worktree()
                tree = await stack.enter_async_context(opening) if api is aio else stack.enter_context(opening)
            return await follow(tree, body, *rest)

    async def follow(tree, body, path, files, after=()):
        agent, results, spawned = api.agent(access="full"), [], {}
        for handle in after:
            files = files | set((await settled(handle.result()))[1])
        for kind, id, *rest in body:
            name, ended = f"{path}-{id}", []
            if kind in STEPS:
                # A person's answer covers the results before it, and other steps the files.
                write(world("before", name), digest(name, rest, results) if kind == "ask" else " ".join(sorted(files)))
                note("reached", name)
                results.append(await take(agent, kind, name, rest[0]))
                note("got", name, results[-1])
                files = files | {name} if kind in WRITING else files
            elif kind == "land":
                for handle in spawned.values():
                    await settled(handle.result())
                await land(tree, path)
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


def attempt(folder, environ, is_async, blow, options):
    """The program is a source file, so that Segue sees an edit as one."""
    os.environ.clear()
    os.environ.update(environ | {acting.ORDERS: "\n".join(map(str, (folder, os.getpid(), *blow)))})
    os.chdir(world("project"))
    source = sys.modules["program"] = types.ModuleType("program")
    source.__file__ = world("program.py")
    flow = make_flow(runpy.run_path(source.__file__)["PROGRAM"], aio if is_async else segue)
    reasons = []

    def listen(event):
        reasons.extend([event["reason"]] if event["type"] == "stopping" else ())

    try:
        run = flow.run(id="r", on_event=listen, **{"agent": Talker()} | options)
        run = asyncio.run(run) if is_async else run
        outcome = {"status": run.status, "result": run.result, "error": str(run.error or reasons), "plan": run.plan}
        outcome["tokens"] = run.usage.output
    except segue.SegueError as error:
        outcome = {"status": "refused", "result": None, "error": str(error), "plan": None}
    write(world("outcome.new"), json.dumps(outcome))
    os.replace(world("outcome.new"), world("outcome"))
