"""The words for what a run asks of a person: a question, or consent to a plan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from segue.terminal.text import (
    BAR,
    VERBATIM,
    Event,
    Line,
    as_text,
    cost,
    count,
    dotted,
    excerpt,
    indent,
    mark,
    moment,
    one_line,
    usage_of,
)

LISTED = 10
_MOST_DROPPED = 200
_PATCH_LINES = 60
_KINDS = {"agent": "turn"}
_SCALARS = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "y or n"}


def question_lines(question: Event) -> list[Line]:
    """The question and how to answer it. It is never clipped: nobody should approve what they did not see."""
    first, *rest = excerpt(question["text"], None)
    schema = question.get("schema") or {}
    body: list[Line] = [[(line, VERBATIM if question.get("approval") else "")] for line in rest]
    for number, option in enumerate(schema.get("enum", ()), 1):
        bullet = number if _numbered(schema) else "-"
        body.append([(f"{bullet:>2}  ", "cyan"), (one_line(option), "")])
    terms = f"Answer with {_expected(schema)}."
    default = one_line(as_text(question["default"])) if "default" in question else None
    if deadline := question.get("deadline"):
        outcome = "the question times out" if default is None else f"the answer will be: {default}"
        terms += f" At {moment(deadline)} {outcome}"
    elif default_answer(question):
        terms += f" Default: {default}"
    patch = excerpt(question["patch"], None) if question.get("patch") else []
    shown: list[Line] = [[BAR, *_diff_line(line)] for line in patch]
    return [*shown, [mark("waiting"), (first, "bold")], *indent([*body, [(terms, "dim")]])]


def default_answer(question: Event) -> str:
    """What Enter alone stands for. Empty if there is no default that could be typed."""
    return "" if question.get("default") is None else as_text(question["default"])


def _numbered(schema: dict[str, Any]) -> bool:
    """Where options are numbers themselves, a typed number is taken as the option."""
    return not any(str(option).isdecimal() for option in schema["enum"])


def _expected(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return "an option or its number" if _numbered(schema) else "one of these"
    if not schema:
        return "text"
    return _SCALARS.get(str(schema.get("type"))) or f"JSON: {one_line(_shape(schema, schema), 600)}"


def _shape(schema: Any, root: dict[str, Any], depth: int = 0) -> str:
    """A JSON Schema as a sketch, such as `{"name": string, "tags"?: [string, ...]}`."""
    if not isinstance(schema, dict) or depth > 5:
        return "..."

    def inner(part: Any) -> str:
        return _shape(part, root, depth + 1)

    if "$ref" in schema:
        return inner(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]))
    if "enum" in schema:
        return " | ".join(f'"{item}"' if isinstance(item, str) else as_text(item) for item in schema["enum"])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(inner, choices))
    if "properties" in schema:
        required = schema.get("required", ())
        fields = (f'"{k}"{"" if k in required else "?"}: {inner(v)}' for k, v in schema["properties"].items())
        return "{" + ", ".join(fields) + "}"
    if "items" in schema:
        return f"[{inner(schema['items'])}, ...]"
    kind = schema.get("type", "any")
    return kind if isinstance(kind, str) else " | ".join(kind)


def plan_lines(plan: Event) -> list[Line]:
    """Which finished work a resume would drop, why, and at what cost."""
    lines: list[Line] = []
    if dropped := plan.get("dropped"):
        spent = cost(plan.get("usage"))
        title = f"{count(len(dropped), 'finished step')} would be dropped"
        lines.append([(title, "bold"), (f", at a cost of {spent}:" if spent else ":", "")])
        lines += indent(_dropped_lines(dropped))
    else:
        lines.append([("No finished work would be dropped so far.", "")])
    if causes := _causes(plan.get("changes") or ()):
        lines += [[], [("Why:", "bold")]]
        for change, *alike in causes[:LISTED]:
            others = f" (and {len(alike):,} more alike)" if alike else ""
            lines += indent([[(f"{_name(change['name'])}: {one_line(change['why'], 400)}{others}", "")]])
            diff = excerpt(change["diff"], 80) if change.get("diff") else []
            lines += indent(map(_diff_line, diff), 4)
        lines += indent(more(causes))
    for section in (_plan_notes(plan), *_checkout(plan)):
        lines += [[], *section] if section else []
    return lines


def _checkout(plan: Event) -> Iterator[list[Line]]:
    """What becomes of the changes that dropped steps made in the user's files."""
    if patch := plan.get("patch"):
        yield [
            [("A rewind would change your checkout like this:", "bold")],
            *indent(map(_diff_line, excerpt(patch, _PATCH_LINES))),
        ]
        if patch.count("\n") > _PATCH_LINES and (paths := plan.get("paths")):
            yield [[(f"In all, it changes {count(len(paths), 'file')}: ", "bold"), (names(paths, _MOST_DROPPED), "")]]
    if conflicts := plan.get("conflicts"):
        yield [
            [("A rewind conflicts with your own edits in: ", "yellow"), (names(conflicts, LISTED), "")],
            [("--rewind cannot be used until those are resolved.", "yellow")],
        ]
    if plan.get("untracked"):
        yield [[("A dropped @step may have changed your checkout. Segue does not track or undo that.", "yellow")]]


def _causes(changes: Sequence[Event]) -> list[list[Event]]:
    """One edit that many branches met is one cause, though the lines around it differ."""
    causes: dict[tuple[str, ...], list[Event]] = {}
    for change in changes:
        edits = (line for line in (change.get("diff") or "").split("\n") if line.startswith(("+", "-")))
        causes.setdefault((change["why"], *edits), []).append(change)
    return list(causes.values())


def _dropped_lines(dropped: Sequence[Event]) -> list[Line]:
    """Each step or, if they are many, each branch. Consent is for all of them."""
    branches: dict[str, list[Event]] = {}
    for step in dropped:
        branches.setdefault(step.get("branch", ""), []).append(step)
    if len(dropped) <= LISTED or len(branches) == 1:
        return [*map(_dropped, dropped[:_MOST_DROPPED]), *more(dropped, _MOST_DROPPED)]
    lines: list[Line] = []
    for name, steps in list(branches.items())[:_MOST_DROPPED]:
        spent = cost(asdict(sum((usage_of(each.get("usage")) for each in steps), usage_of(None))))
        lines.append([(one_line(name or "the flow"), ""), (f"  {dotted(count(len(steps), 'step'), spent)}", "dim")])
    return lines + more(list(branches), _MOST_DROPPED)


def _dropped(step: Event) -> Line:
    facts = dotted(one_line(step.get("branch", "")), _KINDS.get(step["kind"], step["kind"]), cost(step.get("usage")))
    return [(f"{step['step_id']:>4}  ", "dim"), (one_line(step["name"]), ""), (f"  {facts}", "dim")]


def _diff_line(line: str) -> Line:
    if line.startswith(("--- ", "+++ ", "@@")):
        return [(line, "dim")]
    return [(line, {"+": "green", "-": "red"}.get(line[:1], ""))]


def _plan_notes(plan: Event) -> list[Line]:
    notes: list[Line] = []
    asked_for = {"--from", "--retry-failed"}.intersection(plan.get("flags") or ())
    for label, changed in (("source", plan.get("files")), ("arguments", plan.get("arguments"))):
        if changed:
            notes.append([(f"Changed {label}: ", "dim"), (names(changed, LISTED), "")])
    if plan.get("changes") and not (notes or asked_for or plan.get("outside")):
        notes.append([("No source file changed, so the likely cause is a clock, a random value", "yellow")])
        notes.append([("or a file read outside a step. Move that into a @step.", "yellow")])
    if plan.get("next"):
        notes.append([("Would run first: ", "dim"), (names(plan["next"], 3), "")])
    if (unchecked := plan.get("unchecked")) and unchecked["steps"]:
        spent = cost(unchecked.get("usage"))
        steps = count(unchecked["steps"], "later step") + (f" ({spent})" if spent else "")
        notes.append([("Not yet checked: ", "dim"), (f"{steps}, which may be dropped too", "")])
    return notes


def _name(name: str) -> str:
    return one_line(name.strip().partition("\n")[0], 80)


def names(items: Sequence[str], most: int) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(_name, items[:most])) + rest


def more(items: Sequence[object], shown: int = LISTED) -> list[Line]:
    """The line that ends a list of which only the first were shown."""
    return [[(f"… and {len(items) - shown:,} more", "dim")]] if len(items) > shown else []
