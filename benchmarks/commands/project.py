"""A git project with a journal, and the ways into it. Every call is checked, and returns the seconds that it took."""

import contextlib
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from harness.checkouts import generate, git
from harness.processes import environment, execute, require

from segue.core.journal import FILE, Journal
from segue.testing import ModelServer, isolated

SEGUE = str(Path(sys.executable).with_name("segue"))
CAP = 120


class Project:
    def __init__(self, folder: Path, server: ModelServer) -> None:
        self.scratch, self.repo = folder, folder / "repository"
        self.env = environment(folder) | isolated("codex", server, folder / "home").environ
        generate(self.repo, 100)
        shutil.copy(Path(__file__).with_name("flows.py"), self.repo)
        (self.repo / ".gitignore").write_text("__pycache__\n")
        git(self.repo, "add", "-A")
        git(self.repo, "commit", "-qm", "Add the flows")

    def python(self, *words: object) -> str:
        return execute([sys.executable, "flows.py", *map(str, words)], self.repo, CAP, env=self.env)[0]

    def segue(self, *words: object, expect: int = 0, **env: str) -> float:
        return execute([SEGUE, *map(str, words)], self.repo, CAP, expect, self.env | env)[1]

    def journal(self) -> Journal:
        [file] = self.scratch.glob(f"segue/projects/*/{FILE}")
        return Journal(file.parent)

    def multiply(self, id: str, copies: int) -> None:
        with self.journal() as journal:
            run = journal.run(id)
            rows = list(journal.rows(run))
            for number in range(copies):
                copy = journal.add_run(f"{id}-{number}", run.flow)
                journal.fill(copy, rows, ())
                journal.update(copy, status=run.status, attempts=run.attempts, setup=run.setup, usage=run.usage)

    @contextlib.contextmanager
    def started(self, *words: str) -> Iterator[subprocess.Popen[str]]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([SEGUE, *words], cwd=self.repo, env=self.env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def dashboard(self) -> Iterator[Callable[[str], float]]:
        with self.started("ui", "--port", "0") as server:
            site, token = server.stdout.readline().strip().split("/?token=")

            def get(path: str) -> float:
                began = time.perf_counter()
                with urlopen(Request(f"{site}/api/{path}", headers={"Authorization": f"Bearer {token}"})) as answer:
                    answer.read()
                return time.perf_counter() - began

            get("project")  # So that it has started.
            yield get

    @contextlib.contextmanager
    def mcp(self) -> Iterator[Callable[..., tuple[float, Any]]]:
        """A call also returns the tool's reply."""
        with self.started("mcp") as server:

            def send(method: str, **fields: Any) -> None:
                print(json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=server.stdin, flush=True)

            def call(tool: str, **arguments: Any) -> tuple[float, Any]:
                began = time.perf_counter()
                send("tools/call", id=1, params={"name": tool, "arguments": arguments})
                reply = json.loads(server.stdout.readline())
                seconds = time.perf_counter() - began
                require("result" in reply and not reply["result"].get("isError"), f"`{tool}` failed: {reply}")
                return seconds, reply["result"]["content"][0]["text"]

            client = {"name": "benchmark", "version": "1"}
            send("initialize", id=0, params={"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
            server.stdout.readline()
            send("notifications/initialized")
            call("list_skills")  # For lazy imports.
            yield call
