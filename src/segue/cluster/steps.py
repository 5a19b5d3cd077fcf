"""One step on a worker: get the files, do the work, and send the files back."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any

from segue.cluster import wire
from segue.cluster.benches import Bench, Benches
from segue.cluster.reporting import Reporter
from segue.cluster.shuttle import Shuttle
from segue.cluster.turns import Agents
from segue.core.errors import WorkerFailed
from segue.workspace import commands, pool
from segue.workspace.commands import Completed
from segue.workspace.environment import redirected


class Workshop:
    def __init__(self, home: Path, slots: int, files: Path | None) -> None:
        self.agents, self._benches, self._files = Agents(home, slots), Benches(home), files

    def tidy(self, closed: list[str]) -> None:
        self._benches.release(closed)
        self.agents.tidy()

    def do(self, order: wire.Json, reporter: Reporter) -> str:
        """The outcome, for the run. It is `cut` if the step was stopped, and so did not fail."""
        outcome: wire.Json = {}
        try:
            self._do(order, reporter, outcome)
            return reporter.encode(outcome | {"calls": reporter.close()})
        except Exception as error:
            outcome.pop("result", None)
            outcome |= {"error": wire.of_error(error), "cut": reporter.stopped.is_set(), "calls": reporter.close()}
        try:
            return reporter.encode(outcome)
        except Exception:  # It is too large to say without the remote, which may be the trouble.
            spent = [each for each in outcome["calls"] if each[0] == "spent"]
            return json.dumps(outcome | {"calls": spent[-1:]})

    def _do(self, order: wire.Json, reporter: Reporter, outcome: wire.Json) -> None:
        if order["version"] != wire.VERSION:
            raise WorkerFailed(f"It has Segue {wire.VERSION}, and the run {order['version']}. Install the same.")
        wanted = order["step"]["bench"]
        if not re.fullmatch(r"\w[\w.-]*", wanted["name"]):
            raise WorkerFailed(f"{wanted['name']!r} cannot be a worktree's name.")
        bench = self._benches.get(order["remote"], wanted["name"], len(wanted["commit"]))
        shuttle: Shuttle = self._benches.shuttle(order["remote"], order["prefix"], len(wanted["commit"]))
        translator = wire.Translator(bench.path)
        reporter.encode = lambda message: shuttle.pack(translator.encode(message))
        reporter.decode = lambda text: translator.decode(shuttle.unpack(text))
        job, (tree, head) = reporter.decode(order["step"]["job"]), shuttle.fetch(wanted["commit"])
        assert head
        repo = bench.pool.repo
        # So that the next fetch brings only what is new. Another step may be doing the same.
        repo.run("update-ref", "refs/segue/latest", wanted["commit"], ok=(0, 128))
        environment = functools.partial(redirected, repo.root, bench.path, wanted["subfolder"])
        with bench.taken(tree, wanted["reading"], reporter.stop):
            with bench.lock:
                bench.hold(tree, head)
                self._prepare(bench, wanted, tree, reporter, environment)
            try:
                if "agent" in job:
                    outcome["result"] = self.agents.take_turn(job, reporter, environment)
                else:
                    env = environment(dict(wire.to_pairs(job["env"])))
                    done = _run(job["command"], job["name"], Path(job["folder"]), env, job["timeout"], reporter)
                    outcome["result"] = astuple(done)
            finally:  # A step that fails or is stopped has changed files too.
                assert bench.folder
                with bench.lock:
                    after = bench.folder.snapshot(), pool.head_of(bench.folder)
                if after != (tree, head):
                    outcome |= {"before": tree, "commit": shuttle.send(*after)}

    def _prepare(
        self, bench: Bench, wanted: wire.Json, tree: str, reporter: Reporter, environment: Callable[..., dict[str, str]]
    ) -> None:
        (folder := bench.path / wanted["subfolder"]).mkdir(parents=True, exist_ok=True)
        recipe = setup, copy = wanted["setup"], wanted["copy"]
        if bench.ready_for == recipe or not (setup or copy):
            return
        bench.copy_in(copy, self._files)
        if setup:
            reporter.tell("notice", f"Setting up: {(name := commands.display(setup))}")
            if not (done := _run(setup, name, folder, environment({}, installing=True), None, reporter)):
                raise commands.failure(name, done)
        bench.leave_out_new_files(tree)
        bench.ready_for = recipe


def _run(
    command: Any, name: str, folder: Path, env: dict[str, str], timeout: float | None, reporter: Reporter
) -> Completed:
    words = wire.with_own_keys(command) if isinstance(command, str) else list(map(wire.with_own_keys, command))
    with commands.launch(words, folder, env, None) as running:
        return commands.finish(
            running, name, timeout, reporter.stopped.is_set, functools.partial(reporter.tell, "output")
        )
