"""Running a plan: a branch for each node."""

from __future__ import annotations

import copy
import itertools
import time
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass
from typing import Any, Literal, NamedTuple

from segue import Failure, GateFailed, SegueError, Spawned, agent, sh
from segue.extend import Lane, annotate, call, identify, is_dry_run, settle, span
from segue.patterns.common import as_text, converted, described, failures_among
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
    took: InitVar[float] = 0.0
    iterations: int | None = None
    case: str | None = None
    error: Exception | None = None

    def __post_init__(self, took: float) -> None:
        vars(self)["_seconds"] = took

    @property
    def seconds(self) -> float:
        """In this attempt, so next to nothing if it was reused. It is no field, as a result may be a step's input."""
        return float(vars(self)["_seconds"])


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


class Where(NamedTuple):
    """A plan's place in the whole graph."""

    path: tuple[str, ...]
    """The graph's name, and the cases that lead there."""
    after: int = 0
    """The length of the longest path that follows it."""


class Runner:
    def __init__(self, limit: int) -> None:
        self._limit, self._working = limit, Lane(limit)

    def run(self, plan: Plan, outer: Values, where: Where) -> tuple[GraphResult, Values]:
        # A branch or a loop only waits for the nodes inside it, which would never start if it took their place.
        waiting, spawned, seconds = Lane(self._limit), dict[str, Spawned[Held]](), dict[str, float]()

        def node(own: Node) -> Held:
            values = {name: spawned[name].result() if name in spawned else outer[name] for name in own.uses}
            began = time.perf_counter()
            try:
                held: Held = getattr(self, f"_{own.kind}")(own, values, where._replace(after=where.after + own.after))
                return held
            finally:
                seconds[own.id] = time.perf_counter() - began

        given = {name: identify(outer[name]) for name in plan.outer}
        for each in plan.by_rank:
            lane, needs = waiting if each.plans else self._working, [spawned[name] for name in each.needs]
            # With what it rests on from outside, so that two runs of one graph never take each other's nodes.
            key = "/".join((*where.path, each.id, *(given[name] for name in sorted(each.rests_on))))
            spawned[each.id] = lane.spawn(
                node, each, key=key, after=needs, rank=where.after + each.rank, kind="node", name=each.id
            )
        ended = settle(list(spawned.values()))
        failures_among(ended)
        outcomes = dict(zip(spawned, ended, strict=True))
        results = {each.id: _result(each, outcomes, seconds.get(each.id, 0.0)) for each in plan.nodes}
        held = {id: each for id, each in outcomes.items() if not isinstance(each, Failure)}
        if len(held) < len(outcomes):
            raise _failure(GraphResult(None, results))
        values = ChainMap(held, dict(outer))
        return GraphResult(_output(plan, values), results), values

    def _prompt(self, node: Node, values: Values, where: Where) -> Held:
        options = _options(node, values)
        given: Any = options.get("agent")
        made = given.fork() if hasattr(given, "fork") else agent(given, **_picked(options, *keys.AGENT_OPTIONS))
        prompt, turn = node.action.text(values), _picked(options, "model", "readonly", "timeout")
        if "schema" in options:
            return {"output": call(made.data, prompt, options["schema"], **turn)}
        return {"output": str(call(made, prompt, **turn))}

    def _run(self, node: Node, values: Values, where: Where) -> Held:
        options = _picked(_options(node, values), "readonly", "check", "cwd", "timeout")
        if script := node.options.get("script"):
            done = sh(script.command(values), name=script.shown(values), **options)
        else:
            done = sh([word.text(values) for word in node.action], **options)
        fields = {"ok": done.ok, "code": done.code, "stdout": done.stdout, "stderr": done.stderr}
        return {"output": done.stdout.rstrip("\r\n"), "fields": fields}

    def _value(self, node: Node, values: Values, where: Where) -> Held:
        return {"output": _evaluate(node.action, values)}

    _call = _flow = _value

    def _branch(self, node: Node, values: Values, where: Where) -> Held:
        case = _case(_evaluate(node.action, values), list(node.plans))
        annotate(case=case, outcome=f"case {case}")
        return {
            "output": self.run(node.plans[case], values, where._replace(path=(*where.path, case)))[0].output,
            "case": case,
        }

    def _loop(self, node: Node, values: Values, where: Where) -> Held:
        most = node.options.get("max_iterations", MAX_ITERATIONS)
        previous: Held = {"output": "", "empty": True}
        for count in itertools.count(1):
            with span("phase", f"Iteration {count}"):
                result, inner = self.run(node.plans[""], {**values, node.id: previous}, where)
                previous = {"output": result.output}
                ended = node.action and _has_ended(node.action, {**inner, node.id: previous})
            if ended or count == most:
                break
        annotate(iterations=count, outcome=f"{count} iteration{'s' * (count > 1)}")
        if node.action and not ended and node.options.get("on_limit") != "continue":
            raise GateFailed(
                f"`until` is still false after {count} iterations. Raise `max_iterations` and resume, "
                "or accept the last output with `on_limit: continue`."
            )
        return previous | {"iterations": count}


def _evaluate(action: Any, values: Values) -> Any:
    if not isinstance(action, Call):
        return fill(action, values)
    given = {
        name: converted(action.function, name, _own(fill(each, values))) for name, each in action.arguments.items()
    }
    by_position = [name for name, each in action.parameters.items() if each.kind is each.POSITIONAL_ONLY]
    return action.durable(*[given.pop(name) for name in by_position if name in given], **given)


def _own(value: Any) -> Any:
    """A function may change what it is given, and other nodes must not see that."""
    is_data = (
        isinstance(value, list | dict | set) or hasattr(value, "__dataclass_fields__") or hasattr(value, "model_dump")
    )
    return copy.deepcopy(value) if is_data else value


def _case(value: Any, cases: list[str]) -> str:
    text = as_text(value)
    if text in cases:
        return text
    for case in cases:
        if _meaning(case) == _meaning(text):
            return case
    if "default" in cases:
        return "default"
    if is_dry_run():
        return cases[0]
    raise GraphFailed(
        f"{text!r:.200} is none of the cases: {', '.join(cases)}. Add a case called `default`, "
        "or hold the prompt to them with a `schema` that has an `enum`."
    )


def _has_ended(until: Any, values: Values) -> bool:
    """A template is never taken for true by mistake: "not approved", {"approved": false} and exit code 1 are not."""
    value = _evaluate(until, values)
    if is_dry_run() or (isinstance(until, Call) and not isinstance(value, str)):
        return is_dry_run() or bool(value)
    if not isinstance(meaning := _meaning(as_text(value) or "false"), bool):
        raise GraphFailed(
            f"`until` must be true or false, not {value!r:.200}. Name a field that is, such as {{test.ok}}."
        )
    return meaning


def _meaning(text: str) -> str | bool:
    word = text.strip().strip(".*`\"'").casefold()
    return _TRUTH.get(word, word)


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
    return NodeResult("failed", took=seconds, error=outcome.error)


def _failure(result: GraphResult) -> SegueError:
    errors = {id: each.error for id, each in result.nodes.items() if each.error}
    skipped = [id for id, each in result.nodes.items() if each.status == "skipped"]
    lines = [f"  {id}: " + "\n    ".join(described(error).splitlines()[:12]) for id, error in errors.items()]
    more = f" and {len(skipped) - 20:,} more" if len(skipped) > 20 else ""
    lines += [f"So these were skipped: {', '.join(skipped[:20])}{more}"] if skipped else []
    heading = f"{len(errors)} of {len(result.nodes)} nodes failed:"
    return GraphFailed("\n".join([heading, *lines]), result, list(errors.values()))


def _options(node: Node, values: Values) -> dict[str, Any]:
    """These are texts, whatever the type of a value that fills one. Only `scope` is a list of them."""
    filled = fill(node.filled, values)
    texts = {name: [*map(as_text, each)] if name == "scope" else as_text(each) or None for name, each in filled.items()}
    return node.options | texts


def _picked(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}
