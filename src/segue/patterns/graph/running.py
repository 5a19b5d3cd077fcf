"""Running a plan: a branch for each node."""

from __future__ import annotations

import itertools
import time
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from segue import BudgetExceeded, Failure, SegueError, Spawned, agent, sh
from segue.extend import Lane, annotate, call, settle, span, this_run
from segue.patterns.common import as_text, converted, described
from segue.patterns.graph import keys
from segue.patterns.graph.plan import Call, Node, Plan
from segue.patterns.graph.templates import Values, fill

Held = dict[str, Any]
"""What a node's branch returns: its `output`, and more. Plain data, so that `--keep-done` can keep it."""
MAX_ITERATIONS = 10
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class NodeResult:
    status: Literal["completed", "failed", "skipped"]
    output: Any = None
    seconds: float = 0.0
    """In this attempt, so next to nothing if it was reused. Show it, and do not decide by it."""
    iterations: int | None = None
    case: str | None = None
    error: Exception | None = None


@dataclass(frozen=True)
class GraphResult:
    output: Any
    """That of the one node which no other needs. If there are several, a dict of theirs by id."""
    nodes: dict[str, NodeResult]


class GraphFailed(SegueError):
    """Nodes of a graph failed. `result` has every node's status."""

    code = "graph_failed"

    def __init__(self, message: str, result: GraphResult | None = None, exceptions: Sequence[Exception] = ()) -> None:
        super().__init__(message)
        self.result, self.exceptions = result or GraphResult(None, {}), list(exceptions)


class Runner:
    def __init__(self, limit: int) -> None:
        # A branch or a loop only waits for the nodes inside it, which would never start if it took their place.
        self._working, self._waiting = Lane(limit), Lane()

    def run(self, plan: Plan, outer: Values, after: int = 0) -> tuple[GraphResult, Values]:
        """`after` is the length of the path that follows the whole plan."""
        spawned: dict[str, Spawned[Held]] = {}
        seconds: dict[str, float] = {}

        def node(own: Node) -> Held:
            values = {name: spawned[name].result() if name in spawned else outer[name] for name in own.uses}
            began = time.perf_counter()
            try:
                held: Held = getattr(self, f"_{own.kind}")(own, values, after + own.after)
                return held
            finally:
                seconds[own.id] = time.perf_counter() - began

        for each in plan.by_rank:
            lane, needs = self._waiting if each.plans else self._working, [spawned[name] for name in each.needs]
            spawned[each.id] = lane.spawn(
                node, each, key=each.id, after=needs, rank=after + each.rank, kind="node", name=each.id
            )
        ended = settle(list(spawned.values()))
        outcomes = dict(zip(spawned, ended, strict=True))
        results = {each.id: _result(each, outcomes, seconds.get(each.id, 0.0)) for each in plan.nodes}
        held = {id: each for id, each in outcomes.items() if not isinstance(each, Failure)}
        if len(held) < len(outcomes):
            raise _failure(GraphResult(None, results))
        values = ChainMap(held, dict(outer))
        return GraphResult(_output(plan, values), results), values

    def _prompt(self, node: Node, values: Values, after: int) -> Held:
        options = node.options
        given: Any = options.get("agent")
        made = given.fork() if hasattr(given, "fork") else agent(given, **_picked(options, *keys.AGENT_OPTIONS))
        prompt, turn = node.action.text(values), _picked(options, "model", "readonly", "timeout")
        if "schema" in options:
            return {"output": call(made.data, prompt, options["schema"], **turn)}
        return {"output": str(call(made, prompt, **turn))}

    def _run(self, node: Node, values: Values, after: int) -> Held:
        options = _picked(node.options, "readonly", "check", "cwd", "timeout")
        if script := node.options.get("script"):
            done = sh(script.command(values), name=script.shown(values), **options)
        else:
            done = sh([word.text(values) for word in node.action], **options)
        fields = {"ok": done.ok, "code": done.code, "stdout": done.stdout, "stderr": done.stderr}
        return {"output": done.stdout.rstrip("\r\n"), "fields": fields}

    def _value(self, node: Node, values: Values, after: int) -> Held:
        return {"output": _evaluate(node.action, values)}

    _call = _flow = _value

    def _branch(self, node: Node, values: Values, after: int) -> Held:
        case = _case(_evaluate(node.action, values), list(node.plans))
        annotate(case=case, outcome=f"case {case}")
        return {"output": self.run(node.plans[case], values, after)[0].output, "case": case}

    def _loop(self, node: Node, values: Values, after: int) -> Held:
        most = node.options.get("max_iterations", MAX_ITERATIONS)
        previous: Held = {"output": "", "empty": True}
        for count in itertools.count(1):
            with span("phase", f"Iteration {count}"):
                result, inner = self.run(node.plans[""], {**values, node.id: previous}, after)
                previous = {"output": result.output}
                ended = node.action and _is_true(_evaluate(node.action, {**inner, node.id: previous}))
            if ended or count == most:
                break
        annotate(iterations=count, outcome=f"{count} iteration{'s' * (count > 1)}")
        if node.action and not ended and node.options.get("on_limit") != "continue":
            raise GraphFailed(
                f"`until` is still false after {count} iterations. Raise `max_iterations` and resume, "
                "or accept the last output with `on_limit: continue`."
            )
        return previous | {"iterations": count}


def _evaluate(action: Any, values: Values) -> Any:
    if not isinstance(action, Call):
        return fill(action, values)
    given = {name: converted(action.function, name, fill(each, values)) for name, each in action.arguments.items()}
    by_position = [name for name, each in action.parameters.items() if each.kind is each.POSITIONAL_ONLY]
    return action.durable(*[given.pop(name) for name in by_position if name in given], **given)


def _case(value: Any, cases: list[str]) -> str:
    text = as_text(value)
    loose = {_word(case): case for case in reversed(cases)}
    alike = [word for word, truth in _TRUTH.items() if truth is _TRUTH.get(_word(text))]
    if found := [text] if text in cases else [loose[each] for each in (_word(text), *alike) if each in loose]:
        return found[0]
    if "default" in cases:
        return "default"
    if _is_dry_run():
        return cases[0]
    raise GraphFailed(
        f"{text!r:.200} is none of the cases: {', '.join(cases)}. Add a case called `default`, "
        "or hold the prompt to them with a `schema` that has an `enum`."
    )


def _is_true(value: Any) -> bool:
    """Free text is never taken for true: "not approved" is text."""
    if _is_dry_run() or not isinstance(value, str):
        return _is_dry_run() or bool(value)
    if (truth := _TRUTH.get(_word(value) or "false")) is None:
        raise GraphFailed(f"`until` must be true or false, not {value!r:.200}. Use a `schema` with a boolean.")
    return truth


def _word(text: str) -> str:
    return text.strip().strip(".*`\"'").casefold()


def _is_dry_run() -> bool:
    return bool((run := this_run()) and run.dry_run)


def _output(plan: Plan, values: Values) -> Any:
    if plan.output is not None:
        return fill(plan.output, values)
    last = {node.id: values[node.id]["output"] for node in plan.nodes if not node.after}
    return last if len(last) > 1 else next(iter(last.values()), None)


def _result(node: Node, outcomes: Mapping[str, Held | Failure], seconds: float) -> NodeResult:
    outcome = outcomes[node.id]
    if not isinstance(outcome, Failure):
        return NodeResult("completed", outcome["output"], seconds, outcome.get("iterations"), outcome.get("case"))
    if any(isinstance(outcomes[name], Failure) for name in node.needs):
        return NodeResult("skipped")
    return NodeResult("failed", seconds=seconds, error=outcome.error)


def _failure(result: GraphResult) -> SegueError:
    errors = {id: each.error for id, each in result.nodes.items() if each.error}
    skipped = [id for id, each in result.nodes.items() if each.status == "skipped"]
    if all(isinstance(each, BudgetExceeded) for each in errors.values()):  # As the block's owner expects.
        exceeded = BudgetExceeded(str(next(iter(errors.values()))))
        exceeded.exceptions = list(errors.values())
        return exceeded
    lines = [f"  {id}: " + "\n    ".join(described(error).splitlines()[:12]) for id, error in errors.items()]
    more = f" and {len(skipped) - 20:,} more" if len(skipped) > 20 else ""
    lines += [f"So these were skipped: {', '.join(skipped[:20])}{more}"] if skipped else []
    heading = f"{len(errors)} of {len(result.nodes)} nodes failed:"
    return GraphFailed("\n".join([heading, *lines]), result, list(errors.values()))


def _picked(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}
