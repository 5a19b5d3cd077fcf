"""Turns what the user wrote into a `Plan`, or says all that is wrong with it and where."""

from __future__ import annotations

import contextlib
import gc
import graphlib
import inspect
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from segue import UsageError, agent
from segue.extend import Shape, durable, is_async
from segue.patterns.common import as_text, suggestion
from segue.patterns.documents import MOST_PROBLEMS
from segue.patterns.graph import keys, templates
from segue.patterns.graph.library import Library
from segue.patterns.graph.plan import Call, Node, Plan
from segue.patterns.graph.shell import Script
from segue.patterns.graph.templates import Reference
from segue.patterns.plain_yaml import Place

MAX_NODES = 100_000
MAX_NESTING = 20
MAX_REACH = 1_000_000
"""A sub-graph's nodes, times the names that it takes from around it. Each node is known by those that reach it."""
Scope = ChainMap[str, Mapping[str, Any]]
"""The nodes that a template can name, as they were written."""


class _Problem(Exception):
    def __init__(self, place: Place, message: str) -> None:
        self.place, self.message = place, message


class _Enough(Exception):
    pass


class Checker:
    def __init__(self, library: Library, where: Callable[[Place], str]) -> None:
        self._library, self._where = library, where
        self._problems: list[str] = []
        self._tried: set[str] = set()
        self._calls: dict[tuple[int, bool], Call] = {}
        self._count = self._depth = 0
        self.needs_async = False

    def check(self, document: Any) -> Plan:
        plan = None
        try:
            with _without_collection(), contextlib.suppress(_Enough), self._noting(""):
                plan = self._plan(document, (), ChainMap({name: {} for name in keys.GIVEN}), keys.TOP)
        except RecursionError:
            raise UsageError(f"{self._where(())}: This graph is nested too deeply, or holds itself.") from None
        if self._problems or not plan:
            raise UsageError("\n".join(self._problems))
        return plan

    @contextlib.contextmanager
    def _noting(self, id: object) -> Iterator[None]:
        """One bad node does not hide the next."""
        try:
            yield
        except _Problem as problem:
            message = f"In `{id}`: {problem.message}" if id else problem.message
            self._problems.append(f"{self._where(problem.place)}: {message:.2000}")
            if len(self._problems) == MOST_PROBLEMS:
                self._problems.append("There may be more.")
                raise _Enough from None

    def _plan(self, written: Any, place: Place, around: Scope, allowed: Mapping[str, keys.Key] = keys.PLAN) -> Plan:
        table, listed = (
            ({"nodes": written}, place) if isinstance(written, list | tuple) else (written, (*place, "nodes"))
        )
        if not isinstance(table, dict) or "nodes" not in table:
            raise _Problem(place, "A graph is a list under `nodes:`, in which each has an `id`.")
        _check_keys(table, allowed, place)
        self._count += len(table["nodes"])
        if self._count > MAX_NODES or self._depth > MAX_NESTING:
            raise _Problem(place, f"A graph has up to {MAX_NODES:,} nodes, nested up to {MAX_NESTING} deep. Split it.")
        scope, places, nodes = around.new_child(), dict[str, Place](), []
        for number, each in enumerate(table["nodes"]):
            with self._noting(""):
                id = self._id(each, (*listed, number), scope, places)
                scope[id], places[id] = each, (*listed, number)
        for id, at in places.items():
            with self._noting(id):
                nodes.append(self._node(scope[id], at, scope))
        output = self._parse(table["output"], (*place, "output"), scope) if "output" in table else None
        if len(nodes) * len({name for node in nodes for name in node.uses if name not in places}) > MAX_REACH:
            raise _Problem(place, "These nodes use too many from around them. Gather those in one `value` node.")
        try:
            plan = Plan(nodes, output)
        except graphlib.CycleError as error:
            path = error.args[1]
            shown = " → ".join(path if len(path) < 40 else [*path[:20], "…", *path[-10:]])
            raise _Problem(places[path[0]], f"These nodes wait for each other, so none can start: {shown}") from None
        plan.outer |= {each.name: None for each in templates.references(output) if each.name not in places}
        return plan

    def _inner(self, written: Any, place: Place, around: Scope, allowed: Mapping[str, keys.Key] = keys.PLAN) -> Plan:
        self._depth += 1
        try:
            return self._plan(written, place, around, allowed)
        finally:
            self._depth -= 1

    def _id(self, written: Any, place: Place, scope: Scope, places: Mapping[str, Place]) -> str:
        if not isinstance(written, dict) or "id" not in written:
            raise _Problem(place, "A node is a mapping with an `id`, such as {id: test, run: pytest}.")
        id, at = written["id"], (*place, "id")
        if not (isinstance(id, str) and re.fullmatch(keys.ID, id)):
            raise _Problem(
                at, f"{id!r:.60} cannot be an id. Start with a letter, and go on in letters, digits, _ and -."
            )
        if id in places:
            raise _Problem(at, f"The id `{id}` is taken by the node at {self._where(places[id])}. Rename one.")
        if id in scope:
            owner = f"is kept for {{{id}}}" if id in keys.GIVEN else "is taken by a node around this one"
            raise _Problem(at, f"The id `{id}` {owner}. Choose another.")
        return id

    def _node(self, written: Mapping[str, Any], place: Place, scope: Scope) -> Node:
        kinds = [each for each in keys.KINDS if each in written]
        if len(kinds) != 1:
            unknown = (key for key in written if not any(key in each for each in (keys.COMMON, *keys.KINDS.values())))
            hint = f"It has {' and '.join(kinds)}." if kinds else suggestion(str(next(unknown, "")), keys.KINDS, False)
            raise _Problem(place, f"A node has just one of: {', '.join(keys.KINDS)}. {hint}".strip())
        [kind] = kinds
        _check_keys(written, keys.COMMON | keys.KINDS[kind], place)
        node, at = Node(written["id"], kind, dict(written)), (*place, kind)
        needs = written.get("needs") or ()
        for name in needs.replace(",", " ").split() if isinstance(needs, str) else needs:
            if name not in scope:
                raise _Problem((*place, "needs"), f"It needs `{name}`, which is no node. {suggestion(name, scope)}")
            node.uses[name] = None
        try:
            getattr(self, f"_{kind}")(node, place, scope)
        except (UsageError, ValueError) as error:
            raise _Problem(at, str(error)) from None
        inputs = node.action.arguments if isinstance(node.action, Call) else node.action
        for key in written.keys() & {"instructions", "cwd", "scope", "model"}:
            node.filled[key] = self._parse(written[key], (*place, key), scope)
        names = [each.name for each in templates.references([inputs, node.filled])]
        names += [name for plan in node.plans.values() for name in plan.outer]
        own = {node.id, *(each.id for each in node.plans[""].nodes)} if kind == "loop" else ()
        node.uses |= {name: None for name in names if name not in own and name in scope}
        return node

    # The kinds

    def _prompt(self, node: Node, place: Place, scope: Scope) -> None:
        options = node.options
        node.action = self._parse(options["prompt"], (*place, "prompt"), scope)
        if "tools" in options:
            options["tools"] = [self._library.tool(each) for each in options["tools"]]
        given = {name: options[name] for name in keys.AGENT_OPTIONS if name in options}
        if given and hasattr(options.get("agent"), "fork"):
            raise ValueError(f"Its agent is made already, so give `{next(iter(given))}` to that.")
        # Most nodes are alike in these, and trying them is what takes the time.
        if not hasattr(name := options.get("agent"), "fork") and self._is_new((name, given)):
            agent(name, **given)
        if "schema" in options and self._is_new(options["schema"]):
            Shape(options["schema"])

    def _run(self, node: Node, place: Place, scope: Scope) -> None:
        command = node.options["run"]
        words = command if isinstance(command, str) else list(map(str, command))
        node.action = self._parse(words, (*place, "run"), scope)
        if isinstance(command, str):
            node.options["script"] = Script(node.action)

    def _value(self, node: Node, place: Place, scope: Scope) -> None:
        node.action = self._parse(node.options["value"], (*place, "value"), scope)

    def _call(self, node: Node, place: Place, scope: Scope) -> None:
        function = self._library.function(node.options["call"])
        node.action = self._bind(function, node.options.get("readonly", False), node, place, scope)

    def _flow(self, node: Node, place: Place, scope: Scope) -> None:
        node.action = self._bind(self._library.flow(node.options["flow"]), False, node, place, scope)

    def _branch(self, node: Node, place: Place, scope: Scope) -> None:
        if "cases" not in node.options:
            raise ValueError("A branch needs `cases`: for each value that it may have, a list of nodes.")
        node.action = self._chooser(node, "branch", place, scope)
        for name, case in node.options["cases"].items():
            node.plans[as_text(name)] = self._inner([] if case is None else case, (*place, "cases", name), scope)

    def _loop(self, node: Node, place: Place, scope: Scope) -> None:
        body = node.options["loop"]
        inside = scope.new_child({node.id: {}})
        node.plans[""] = self._inner(body, (*place, "loop"), inside, keys.LOOP_PLAN)
        if isinstance(body, dict):
            node.options = {name: body[name] for name in body.keys() - keys.PLAN.keys()} | node.options
        if "until" in node.options:
            written = body["nodes"] if isinstance(body, dict) else body
            inner: dict[str, Mapping[str, Any]]
            inner = {each["id"]: each for each in written if isinstance(each, dict) and isinstance(each.get("id"), str)}
            node.action = self._chooser(node, "until", place, inside.new_child(inner))
            if isinstance(node.action, templates.Template) and len(node.action.parts) > 1:
                raise _Problem(
                    (*place, "until"),
                    "`until` is one value that is true or false, such as {review.approved}, or else a function.",
                )
        elif "max_iterations" not in node.options:
            raise ValueError("Nothing would end this loop. Give it `until`, `max_iterations` or both.")

    # Their parts

    def _chooser(self, node: Node, key: str, place: Place, scope: Scope) -> Any:
        written = node.options[key]
        if isinstance(written, str) and "{" in written:
            return self._parse(written.strip(), (*place, key), scope)
        if isinstance(written, str) and written.partition(".")[0] in scope:
            raise _Problem((*place, key), f'For the value of a node, write {key}: "{{{written}}}".')
        return self._bind(self._library.function(written), True, node, place, scope)

    def _bind(self, function: Callable[..., Any], readonly: bool, node: Node, place: Place, scope: Scope) -> Call:
        """Each parameter gets its template in `with`, or else the value of its own name."""
        unbound = self._unbound(function, readonly)
        parameters, title = unbound.parameters, getattr(function, "__name__", "the function")
        given: dict[str, Any] = self._parse(node.options.get("with", {}), (*place, "with"), scope)
        named = {
            name: each for name, each in parameters.items() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        for name in () if takes_any else given.keys() - named.keys():
            raise _Problem((*place, "with", name), f"`{title}` has no parameter `{name}`. {suggestion(name, named)}")
        for name, parameter in named.items():
            id = next((each for each in (name, name.replace("_", "-")) if each in scope), None)
            # A default is likelier meant than a node that waits for itself.
            if name not in given and id and (scope[id] is not scope.get(node.id) or node.kind == "loop"):
                given[name] = Reference(id)
            elif name not in given and parameter.default is parameter.empty:
                raise ValueError(
                    f"`{title}` takes `{name}`, which is no other node. {suggestion(name, scope, False)} "
                    f'Rename it, or give it under `with`, as in {name}: "{{input}}".'.replace("  ", " ")
                )
        self.needs_async |= is_async(function)
        return Call(function, parameters, unbound.durable, given)

    def _unbound(self, function: Callable[..., Any], readonly: bool) -> Call:
        """Nodes share it, so that a function's signature, code and types are read once, and not once a node."""
        if (key := (id(function), readonly)) not in self._calls:
            self._calls[key] = Call(function, inspect.signature(function).parameters, durable(function, readonly), {})
        return self._calls[key]

    def _parse(self, written: Any, place: Place, scope: Scope) -> Any:
        parsed = templates.parse(written, scope)
        for each in templates.references(parsed):
            if each.name not in scope:
                hint = f"{suggestion(each.name, scope)} For the braces themselves, write {{{each}}}."
                raise _Problem(place, f"{each} names no node that this one can see. {hint}")
            if each.fields and (problem := _lacks(scope[each.name], each.fields[0])):
                raise _Problem(place, f"{each} cannot be filled. {problem}")
        return parsed

    def _is_new(self, value: object) -> bool:
        known = len(self._tried)
        self._tried.add(repr(value))
        return len(self._tried) > known


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """All that a check makes is kept, so each pass of the garbage collector would take longer, and find nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _check_keys(table: Mapping[str, Any], allowed: Mapping[str, keys.Key], place: Place) -> None:
    for name, value in table.items():
        if name not in allowed:
            if allowed is keys.TOP and str(name).startswith("x-"):  # A home for YAML anchors.
                continue
            raise _Problem((*place, name), f"There is no key `{name}` here. {suggestion(str(name), allowed)}")
        if not allowed[name].fits(value):
            shown = "nothing" if value is None else f"{value!r:.60}"
            raise _Problem((*place, name), f"`{name}` is {allowed[name].wanted}, not {shown}.")


def _lacks(written: Mapping[str, Any], field: str) -> str:
    """Why a node's output can be seen not to have a field."""
    if "prompt" not in written:
        return ""
    if "schema" not in written:
        return f"`{written['id']}` answers in free text. Give it a `schema` that has `{field}`."
    known: Collection[str] | None = None
    if isinstance(schema := written["schema"], dict) and isinstance(schema.get("properties"), dict):
        known = schema["properties"]
    return f"Its schema has no `{field}`. {suggestion(field, known)}" if known and field not in known else ""
