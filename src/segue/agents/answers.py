"""Typed answers: how they are asked for, found in an agent's prose, and sent back for correction."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from segue.core.schemas import Shape

Validator = Callable[[Any], Any]

_OPENING = re.compile(r"""\{\s*["'}]|\[\s*(?:[\[\]{"'\d-]|true|false|null)|^[ \t]*[\[{][ \t]*$""", re.MULTILINE)
_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[\[\]{}]|^[ \t]*```', re.MULTILINE)
_REST_OF_LINE = re.compile(r"[ \t`]*(\r?\n|\Z)")
_WORDS = {"yes": True, "true": True, "no": False, "false": False}
_MOST_CANDIDATES = 50


class Rejected(Exception):
    def __init__(self, errors: list[str]) -> None:
        self.errors = errors


class _Found(NamedTuple):
    text: str
    alone: bool
    """On lines of its own, unlike the `[1]` of a footnote."""


def instruction(shape: Shape) -> str:
    schema = shape.schema
    if schema == {"type": "boolean"}:
        return "End your reply with a line that says only true or false."
    if schema.keys() == {"enum"}:
        options = "\n".join(json.dumps(option, ensure_ascii=False) for option in schema["enum"])
        return f"End your reply with a line that says only one of these:\n{options}"
    return "End your reply with one JSON value, in a ```json block, that fits this JSON Schema:\n" + json.dumps(
        schema, ensure_ascii=False
    )


def correction(shape: Shape, errors: Sequence[str]) -> str:
    listed = "\n".join(f"- {error}" for error in errors)
    return f"That answer cannot be used:\n{listed}\n\nAnswer again, in full. {instruction(shape)}"


def extract(messages: Sequence[str], shape: Shape) -> Any:
    """The last value that fits, from the last message that has any. Raises `Rejected`."""
    structured = _is_structured(shape.schema)
    for message in reversed(messages if structured else messages[-1:]):
        found = list(_structures(message))
        texts = [each.text for each in found if each.alone] or [each.text for each in found]
        readings = [_parse(text) for text in reversed(texts[-_MOST_CANDIDATES:])]
        if not structured:
            readings = [*_scalars(message, shape.schema), *readings, *filter(None, map(_unwrap, readings))]
        first_errors = None
        for value, problem in readings:
            if not (errors := [problem] if problem else shape.errors(value)):
                return value
            first_errors = first_errors or errors
        if first_errors:
            raise Rejected(first_errors)
    raise Rejected(["The reply has no JSON value." if structured else "The reply does not end with the answer."])


def accept(data: Any, shape: Shape, validate: Validator | None) -> Any:
    """The Python value, if the type's validators and the flow's own accept it. Raises `Rejected`."""
    try:
        value = shape.build(data)
        verdict = validate(value) if validate else None
    except (ValueError, AssertionError) as error:
        raise Rejected(_reasons(error)) from None
    if verdict is None or (verdict is value and not isinstance(value, bool)):
        return value
    if verdict and isinstance(verdict, str):
        raise Rejected([verdict])
    if not verdict and verdict != "":
        raise Rejected(_reasons(ValueError()))
    return value


def _reasons(error: Exception) -> list[str]:
    if callable(details := getattr(error, "errors", None)):  # Pydantic's, without the links to its manual.
        return [f"{'.'.join(map(str, ('$', *each['loc'])))}: {each['msg']}" for each in details()[:10]]
    return [str(error) or "It has the right form, but the flow's own check rejected it."]


def _is_structured(schema: dict[str, Any]) -> bool:
    return schema.get("type") in ("object", "array") or ("properties" in schema and "type" not in schema)


def _structures(message: str) -> Iterator[_Found]:
    """Each outermost bracketed part, in one pass. A broken one is kept whole, so that no piece passes for it."""
    position = 0
    while opening := _OPENING.search(message, position):
        start, position, depth = opening.start(), len(message), 0
        for token in _TOKEN.finditer(message, start):
            if token[0].endswith("```") and token[0][0] != '"':  # A string has no raw newline, so this is a fence.
                position = token.start()
                break
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            if depth == 0:
                position = token.end()
                break
        before = message[max(0, start - 40) : start].rpartition("\n")[2].strip()
        alone = before in ("", "`", "```", "```json") and (depth > 0 or bool(_REST_OF_LINE.match(message, position)))
        yield _Found(message[start:position], alone)


def _parse(text: str) -> tuple[Any, str | None]:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a JSON number")

    try:
        return json.loads(text, parse_constant=refuse), None
    except (ValueError, RecursionError) as error:
        return None, f"The JSON is not valid: {error}"


def _scalars(message: str, schema: dict[str, Any]) -> Iterator[tuple[Any, str | None]]:
    """Readings of the last line. Never of a word within prose: "it is not true" holds no answer."""
    fenced = re.findall(r"^```\w*\r?\n(.*)\r?\n```", message, re.MULTILINE)
    lines = [line.strip() for line in message.splitlines() if line.strip() and not line.startswith("```")]
    for line in (*lines[-1:], *fenced[-1:]):
        bare = re.sub(r"(?i)^\W*(final )?answer\W*:", "", line).strip(" *`").removesuffix(".").strip(" *`")
        for text in dict.fromkeys((line, bare)):
            if (reading := _parse(text))[1] is None:
                yield reading
        word = bare.strip("\"'").lower()
        if schema.get("type") == "boolean" and word in _WORDS:
            yield _WORDS[word], None
        options = [option for option in schema.get("enum", ()) if option == line or str(option).lower() == word]
        for option in sorted(options, key=lambda option: option not in (line, bare)):
            yield option, None


def _unwrap(reading: tuple[Any, str | None]) -> tuple[Any, None] | None:
    """Models like to answer {"answer": true}."""
    value = reading[0]
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= {"answer", "value", "result", "choice"}:
        return next(iter(value.values())), None
    return None
