"""`Graph`: a flow that is declared, in Python, YAML or JSON."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from segue import Flow, RunUnfinished, UsageError, flow
from segue.extend import Lane, span, this_run
from segue.patterns.documents import Document
from segue.patterns.graph import keys
from segue.patterns.graph.checking import MAX_NESTING, Checker
from segue.patterns.graph.drafts import graph_problems
from segue.patterns.graph.library import Library, Tools
from segue.patterns.graph.running import GraphFailed, GraphResult, Runner, Where
from segue.patterns.plain_yaml import Place

__all__ = ["Graph", "GraphFailed", "GraphResult", "flow_at", "graph_problems"]


class Graph:
    """Nodes that start as soon as their own needs are done. All is checked when it is made. docs/graphs.md has more.

    limit: How many nodes may work at once. Those with the longest path after them go first.
    tools: Functions that nodes may name.
    output: A template for the result, in place of the last node's output.
    """

    def __init__(
        self, nodes: Sequence[Mapping[str, Any]], *, limit: int = 8, tools: Tools = None, output: Any = None
    ) -> None:
        frame = sys._getframe(1)
        self._module: Mapping[str, Any] = frame.f_globals
        self._file = os.path.abspath(file) if (file := self._module.get("__file__")) else None

        def where(place: Place) -> str:
            part = "".join(f"[{each!r}]" if number else f", {each}" for number, each in enumerate(place))
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}{part}"

        written = {"nodes": nodes, "limit": limit} | ({} if output is None else {"output": output})
        self._check(written, where, tools, {})

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, tools: Tools = None) -> Self:
        """Read a YAML or JSON file. That imports the Python modules which its nodes name."""
        return cls._load(Path(path).absolute(), tools, {})

    def run(self, input: Any = "", **options: Any) -> GraphResult:
        """Inside a flow, as a part of it. Outside, as a run, which takes the options of `Flow.run`, such as `id`.

        If a node fails, its dependants are skipped, the others finish, and `GraphFailed` is raised.
        """
        if this_run():
            if options:
                raise UsageError(f"`{next(iter(options))}` is for a whole run, and this graph is inside a flow.")
            return self._execute(input, "")
        results: list[GraphResult] = []
        own = self.as_flow(results.append)
        if not options:
            own(input)
        elif (run := own.run(input, **options)).status not in ("completed", "partial"):
            raise run.error or RunUnfinished(run)
        return results[-1]

    def as_flow(self, on_result: Callable[[GraphResult], object] = lambda result: None) -> Flow[..., Any]:
        """A flow of `input` that returns the graph's output."""

        def body(input: Any = "", history: str = "") -> Any:
            on_result(result := self._execute(input, history))
            return result.output

        given, history = inspect.signature(body).parameters.values()
        parameters = [given.replace(default=given.empty) if "input" in self._plan.outer else given]
        vars(body)["__signature__"] = inspect.Signature(parameters + [history] * ("history" in self._plan.outer))
        body.__name__, body.__doc__ = self.name, self._written.get("description")
        made = flow(body)
        made.file, made.is_async = self._file, self._is_async
        return made

    @property
    def name(self) -> str:
        """Its file's, or its variable's: what `segue resume` finds it by."""
        if not self._module and self._file:
            return Path(self._file).stem
        return next((name for name, value in self._module.items() if value is self), "graph")

    def outline(self) -> list[dict[str, Any]]:
        """Its nodes' ids, kinds and needs, as JSON."""
        return self._plan.outline()

    @classmethod
    def _load(cls, path: Path, tools: Tools, loaded: dict[Path, Graph | None]) -> Self:
        """`loaded` has None for each file that is still being read."""
        document, graph = Document(path, keys.is_text), object.__new__(cls)
        graph._module, graph._file, loaded[path.resolve()] = {}, str(path), None
        try:
            graph._check(document.data, document.where, tools, loaded)
        finally:
            del loaded[path.resolve()]
        loaded[path.resolve()] = graph
        return graph

    def _check(
        self, written: Any, where: Callable[[Place], str], tools: Tools, loaded: dict[Path, Graph | None]
    ) -> None:
        def load_graph(path: Path) -> Flow[..., Any]:
            if path in loaded and not loaded[path]:
                chain = " → ".join(each.name for each, graph in loaded.items() if not graph)
                raise UsageError(f"These graphs run each other without end: {chain} → {path.name}")
            if sum(not graph for graph in loaded.values()) > MAX_NESTING:
                raise UsageError(f"Graphs run each other up to {MAX_NESTING} deep. Make some of them one.")
            return (loaded.get(path) or Graph._load(path, tools, loaded)).as_flow()

        folder = Path(self._file).parent if self._file else Path.cwd()
        checker = Checker(Library(folder, tools, load_graph), where)
        self._plan, self._is_async = checker.check(written), checker.needs_async
        self._written = written if isinstance(written, dict) else {}
        try:
            Lane(self._written.get("limit"))
        except UsageError as error:
            raise UsageError(f"{where(('limit',))}: {error}") from None

    def _execute(self, input: Any, history: str) -> GraphResult:
        if self._is_async and (run := this_run()) and not run.is_async:
            raise UsageError("This graph has async functions, so the flow that runs it must come from `segue.aio`.")
        given = {"input": {"output": input}, "history": {"output": history}}
        with span("graph", self._written.get("name", self.name), total=len(self._plan.nodes), nodes=self.outline()):
            return Runner(self._written.get("limit", 8)).run(self._plan, given, Where((self.name,)))[0]


def flow_at(folder: Path, target: str) -> Callable[..., Any]:
    """What a node's `flow` would name: a graph's file, a Python file, or FILE.py:NAME."""
    return Library(folder, None, lambda path: Graph.load(path).as_flow()).flow(target)
