"""What earlier attempts of a run left in the journal, loaded for replay."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any, Literal

from segue.core.errors import JournalError, UsageError
from segue.core.journal import SEQ_BITS, Journal, RunRow
from segue.core.usage import Usage
from segue.core.values import loads

Mode = Literal["read", "write", "once", "tidy"]
"""`tidy` is a write that costs nothing to do again, so it is dropped without asking."""
ROOT = "root"
NO_USAGE = Usage()


def checksum(body: str) -> str:
    """SQLite cannot tell when a value's bytes have changed, so a result has this in its `branch` column."""
    return str(zlib.crc32(body.encode()))


def _intact(body: str, recorded: str) -> str:
    if recorded and recorded != checksum(body):
        raise ValueError("a result does not match its checksum")
    return body


class Record:
    """One execution of a step. Its key is `place.inputs.occurrence`."""

    __slots__ = ("body", "checkpoint", "form", "id", "inputs", "key", "kind", "mode", "name", "node", "usage")

    def __init__(self, id: int, key: str, node: Node, kind: str, name: str, mode: str, inputs: str) -> None:
        self.id, self.key, self.node, self.kind, self.name = id, key, node, kind, name
        self.mode, self.inputs = mode, inputs
        self.form = "open"
        """`open` if it was interrupted, `retry` if it is to be tried again, or else the form of `body`."""
        self.body = ""
        self.checkpoint: dict[str, Any] | None = None
        self.usage = NO_USAGE

    @property
    def place(self) -> str:
        return self.key.partition(".")[0].partition("-")[0]  # After the dash is what a turn follows.

    @property
    def finished(self) -> bool:
        return self.form not in ("open", "retry")

    @property
    def costly(self) -> bool:
        """Whether dropping it takes consent (rule 8)."""
        return self.finished and (self.mode == "write" or self.kind == "agent")


class Node:
    """A recorded branch. `steps` and `children` hold what is still to be replayed."""

    __slots__ = ("changed", "children", "id", "name", "opened_at", "parent", "result", "steps", "traits")

    def __init__(self, id: str, parent: Node | None, name: str = "", traits: str = "") -> None:
        self.id, self.parent, self.name, self.traits = id, parent, name, traits
        self.steps: dict[int, Record] = {}
        self.children: dict[str, Node] = {}
        self.opened_at: dict[str, list[Node]] = {}
        """Its children again, by the place where each was opened."""
        self.result: tuple[int, str, str] | None = None
        """When it last returned, and the form and body of what."""
        self.changed = 0
        """When a step in or below it last ran or was retired."""

    def records(self) -> Iterator[Record]:
        yield from list(self.steps.values())
        for child in list(self.children.values()):
            yield from child.records()

    def touch(self, seq: int) -> None:
        node: Node | None = self
        while node:
            node.changed, node = seq, node.parent


class Recording:
    def __init__(self) -> None:
        self.root = Node(ROOT, None)
        self.nodes = {ROOT: self.root}
        self.by_key: dict[str, Record] = {}
        self.by_id: dict[int, Record] = {}
        self.said: set[str] = set()
        """The keys of logs and reports."""
        self.sources: dict[str, str] = {}
        self.cancellations: dict[str, tuple[int, set[str]]] = {}
        """For a `parallel` that cancelled its branches: its span, and the branches that had ended."""
        self.memory: dict[str, list[str]] = {}
        self.heirs: dict[int, int] = {}
        """For an execution that a later one took up or replaced under the same key, that one."""
        self.files: list[tuple[int, str]] = []
        """What was noted of the files, and when. That is not the core's to read."""
        self.usage = NO_USAGE

    @classmethod
    def load(cls, journal: Journal, run: RunRow, retry_failed: bool) -> Recording:
        recording = cls()
        try:
            recording._read(journal, run, retry_failed)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise JournalError(
                f"The record of run {run.id} in {journal.folder} is damaged ({str(error)[:200]}). It is untouched. "
                "Restore the journal from a backup, or start a new run."
            ) from None
        return recording

    def drop(self, record: Record) -> None:
        record.node.steps.pop(record.id, None)
        if self.by_key.get(record.key) is record:
            del self.by_key[record.key]

    def find(self, step: str | int) -> Record:
        """The step with this id, or the only one with this name."""
        wanted = str(step).removeprefix("#").removeprefix("$ ")
        found = [each for each in self.by_key.values() if wanted in (str(each.id), each.name)]
        if len(found) == 1:
            return found[0]
        if found:
            ids = ", ".join(str(each.id) for each in found[:10])
            raise UsageError(f"{len(found)} steps are called {wanted!r}. Choose one by its id: {ids}")
        raise UsageError(f"The run has no current step {wanted!r}. `segue show` lists the steps and their ids.")

    def _read(self, journal: Journal, run: RunRow, retry_failed: bool) -> None:
        for id, type, span, name, key, branch, form, body in journal.records(run):
            match type:
                case "step_started" | "command_started" | "agent_started":
                    node = self.nodes[branch]
                    if earlier := self.by_key.get(key):
                        self.heirs[earlier.id] = span
                    self.by_id[span] = self.by_key[key] = Record(span, key, node, type[:-8], name, form, body)
                    node.touch(id)
                case "step_done" | "command_done" | "agent_done":
                    record = self.by_id[span]
                    record.form, record.body = form, _intact(body, branch)
                case "checkpoint":
                    self.by_id[span].checkpoint = loads(body)
                case "agent_progress":
                    self.by_id[span].usage = Usage(*loads(body))
                case _ if form == "branch" and type.endswith("_started"):  # Or a node's, or a stage's.
                    self.nodes.setdefault(key, Node(key, self.nodes[branch], name, body))
                case _ if key in self.nodes and type.endswith("_done"):
                    self.nodes[key].result = (id, form, _intact(body, branch))
                case "parallel_done":
                    self.cancellations[key] = (span, set(loads(body)))
                case "retired":
                    for step_id in loads(body):
                        self.drop(self.by_id[step_id])
                        self.by_id[step_id].node.touch(id)
                case "escaped" if form == "run" or retry_failed:
                    self._forget(id, **loads(body))
                case "files":
                    self.files.append((id % (1 << SEQ_BITS), body))
                case "memory":
                    self.memory.setdefault(key, []).append(body)
                case "source":
                    self.sources[key] = loads(body)
                case "log" | "report":
                    self.said.add(key)
        self.usage = sum((each.usage for each in self.by_id.values() if each.usage is not NO_USAGE), NO_USAGE)
        for record in self.by_key.values():
            if record.mode != "once":
                record.node.steps[record.id] = record
        for node in reversed(self.nodes.values()):
            if node.parent and (node.steps or node.children):
                node.parent.children[node.id] = node
                node.parent.opened_at.setdefault(node.traits.partition(" ")[0], []).append(node)

    def _forget(self, seq: int, failed: list[int], cleanup: list[int]) -> None:
        """Rule 6: a failure that escaped is tried again, and what ran on its way out is dropped."""
        for step_id in failed:
            if record := self.by_id.get(step_id):
                record.form = "retry"
                record.node.touch(seq)
        for step_id in cleanup:
            if self.by_id[step_id].mode != "once":
                self.drop(self.by_id[step_id])
        self.cancellations = {key: each for key, each in self.cancellations.items() if each[0] not in failed}
