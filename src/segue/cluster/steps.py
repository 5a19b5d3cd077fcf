"""One step on a worker: get the files, do the work, and send the files back."""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

from segue.cluster import channel, wire
from segue.cluster.benches import Bench, Benches, Files
from segue.cluster.reporting import Reporter
from segue.cluster.shuttle import Shuttle, Unreachable
from segue.cluster.turns import Agents
from segue.core.errors import WorkerFailed
from segue.terminal.text import one_line
from segue.workspace import commands
from segue.workspace.commands import Completed
from segue.workspace.environment import redirected

_RETRY_SECONDS = 3


class Workshop:
    def __init__(self, home: Path, slots: int, files: Path | None, say: Callable[[str], None]) -> None:
        self.agents, self._benches, self._files, self._say = Agents(home, slots), Benches(home), files, say

    def tidy(self, closed: list[str]) -> None:
        self._benches.release(closed)
        self.agents.tidy()

    def do(self, order: wire.Json, reporter: Reporter) -> str:
        """The outcome, for the run. It is `cut` if the step was stopped, and so did not fail."""
        outcome: wire.Json = {}
        try:
            self._do(order, reporter, outcome)
            return str(_patiently(reporter, lambda: reporter.encode(outcome | {"calls": reporter.close()})))
        except Exception as error:
            outcome.pop("result", None)
            outcome |= {"error": wire.of_error(error), "cut": reporter.stopped.is_set(), "calls": reporter.close()}
        try:
            return reporter.encode(outcome)
        except Unreachable:  # It is too large to say without the remote.
            return reporter.encode(outcome | {"calls": [each for each in outcome["calls"] if each[0] == "spent"][-1:]})

    def _do(self, order: wire.Json, reporter: Reporter, outcome: wire.Json) -> None:
        step = order["step"]
        if not re.fullmatch(r"\w[\w.-]*", step["bench"]):
            raise WorkerFailed(f"{step['bench']!r} cannot be a worktree's name.")
        bench = self._benches.get(order["remote"], step["bench"], step["id_size"])
        shuttle: Shuttle = self._benches.shuttle(order["remote"], order["prefix"], step["id_size"])
        translator = wire.Translator(bench.path, order["prefix"])
        reporter.encode = lambda message: shuttle.pack(translator.encode(message))
        reporter.decode = lambda text: translator.decode(shuttle.unpack(text))
        job, files = reporter.decode(step["job"]), Files(bench, shuttle, functools.partial(_patiently, reporter))
        wanted, repo = job["bench"], bench.pool.repo
        files.fetch(wanted["commit"])
        # So that the next fetch brings only what is new. Another step may be doing the same.
        repo.run("update-ref", "refs/segue/latest", wanted["commit"], ok=(0, 128))
        environment = functools.partial(redirected, repo.root, bench.path, wanted["subfolder"])
        with self._logged(step["bench"], job["name"]), bench.taken(files.known[0], wanted["reading"], reporter.stop):
            with bench.lock:
                bench.resemble(wanted["excludes"], wanted["remotes"])
                bench.hold(*files.known)
                self._prepare(bench, wanted, files.known[0], reporter, environment)
            try:
                if "agent" in job:
                    outcome["result"] = self.agents.take_turn(job, reporter, files, environment)
                else:
                    env = environment(dict(wire.to_pairs(job["env"])))
                    done = _run(job["command"], job["name"], Path(job["folder"]), env, job["timeout"], reporter)
                    outcome["result"] = astuple(done)
            finally:  # A step that fails or is stopped has changed files too.
                if changed := files.send():
                    outcome["files"] = changed

    @contextlib.contextmanager
    def _logged(self, bench: str, name: str) -> Iterator[None]:
        title, began = f"[{bench.rsplit('-', 2)[0]}] {one_line(name, 80)}", time.monotonic()
        self._say(f"Began {title}")
        try:
            yield
        finally:
            self._say(f"Ended {title}, after {time.monotonic() - began:.1f} s")

    def _prepare(
        self, bench: Bench, wanted: wire.Json, tree: str, reporter: Reporter, environment: Callable[..., dict[str, str]]
    ) -> None:
        (folder := bench.path / wanted["subfolder"]).mkdir(parents=True, exist_ok=True)
        recipe = setup, copy = wanted["setup"], wanted["copy"]
        if bench.ready_for == recipe or not (setup or copy):
            return
        # A copy of node_modules only saves `setup` some time.
        bench.copy_in([each for each in copy if not (setup and "node_modules" in each)], self._files)
        if setup:
            reporter.tell("notice", f"Setting up: {(name := commands.display(setup))}")
            if not (done := _run(setup, name, folder, environment({}, installing=True), None, reporter)):
                raise commands.failure(name, done)
        bench.leave_out_new_files(tree)
        bench.ready_for = recipe


def _patiently(reporter: Reporter, use_the_remote: Callable[[], Any]) -> Any:
    """Finished work waits a while for a remote that is down."""
    deadline = time.monotonic() + 5 * channel.PATIENCE
    while True:
        try:
            return use_the_remote()
        except Unreachable as error:
            reporter.tell("notice", f"The worker will try again. {one_line(str(error), 300)}")
            if reporter.stopped.wait(_RETRY_SECONDS) or time.monotonic() > deadline:
                raise


def _run(
    command: Any, name: str, folder: Path, env: dict[str, str], timeout: float | None, reporter: Reporter
) -> Completed:
    words = wire.with_own_keys(command) if isinstance(command, str) else list(map(wire.with_own_keys, command))
    with commands.launch(words, folder, env, None) as running:
        return commands.finish(
            running, name, timeout, reporter.stopped.is_set, functools.partial(reporter.tell, "output")
        )
