"""Typed answers: how they are asked for, found in an agent's prose, and sent back for correction."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from segue.core.schemas import Shape

Validator = Callable[[Any], Any]
_Reading = tuple[Any, str | None]
"""A value, or else what is wrong with its text."""

MAX_DEPTH = 64

_OPENING = re.compile(
    r"""\{\s*["'}]|\[\s*(?:[\[\]{"'\d-]|true|false|null)|^[ \t]*[\[{][ \t]*$|(?<=```json\n)[\[{]""", re.MULTILINE
)
_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[\[\]{}]|^[ \t]*```', re.MULTILINE)
_REST_OF_LINE = re.compile(r"[ \t`]*(\r?\n|\Z)")
_LABEL = re.compile(r"\A\W*(final )?answer\W*:", re.IGNORECASE)
_WORDS = {"yes": True, "true": True, "no": False, "false": False}
_MOST_IN_PROSE = 50


class Rejected(Exception):
    def __init__(self, errors: list[str]) -> None:
        self.errors = errors


class _Found(NamedTuple):
    text: str
    alone: bool
    """On lines of its own, unlike the `[1]` of a footnote."""
    closed: bool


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
    """The value with which the agent ends. Where that is in doubt, raises `Rejected`: asking again is cheap."""
    structured = _is_structured(shape.schema)
    for age, message in enumerate(reversed(messages if structured else messages[-1:])):
        found = list(_structures(message))
        # Only the last one counts. If it is wrong, an earlier one is a draft or an example.
        alone = [_parse(each.text) for each in [each for each in found if each.alone][-1:]]
        readings = alone or ([] if age else _in_prose(found, shape))
        if not structured:
            cut_off = bool(found) and found[-1].alone and not found[-1].closed
            scalars = [] if cut_off else _scalars(message, shape.schema)
            readings = [*scalars, *readings, *filter(None, map(_unwrap, alone))]
        first_errors = None
        for reading in readings:
            if not (errors := _errors(reading, shape)):
                return reading[0]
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
            depth += _step(token)
            if depth == 0:
                position = token.end()
                break
        before = message[max(0, start - 40) : start].rpartition("\n")[2]
        if re.search(r"[\w)\]]\Z", before) and not before.endswith("```json"):  # As in names["a"].
            continue
        opens_line = before.strip() in ("", "`", "```", "```json") or bool(_LABEL.fullmatch(before.rstrip(" *`")))
        alone = opens_line and (depth > 0 or bool(_REST_OF_LINE.match(message, position)))
        yield _Found(message[start:position], alone, closed=depth == 0)


def _in_prose(found: list[_Found], shape: Shape) -> list[_Reading]:
    """A value within a sentence. One with no string in it may be a footnote, a checkbox or a range."""
    readings = [_parse(text) for text in dict.fromkeys(each.text for each in found if '"' in each.text)]
    if len(readings) > _MOST_IN_PROSE or len(fitting := [each for each in readings if not _errors(each, shape)]) > 1:
        return [(None, "The reply has several JSON values, and none is in a block of its own.")]
    return fitting or readings[-1:]


def _errors(reading: _Reading, shape: Shape) -> list[str]:
    value, problem = reading
    return [problem] if problem else shape.errors(value)


def _parse(text: str) -> _Reading:
    def finite(number: str) -> str:
        if not math.isfinite(float(number)):
            raise ValueError(f"{number:.40} is not a finite number")
        return number

    depths = itertools.accumulate(map(_step, _TOKEN.finditer(text)))
    if any(depth > MAX_DEPTH for depth in depths):
        return None, f"The JSON nests more than {MAX_DEPTH} levels deep."
    try:
        value = json.loads(
            text,
            parse_constant=finite,
            parse_float=lambda number: float(finite(number)),
            parse_int=lambda number: int(finite(number)),
        )
    except ValueError as error:
        return None, f"The JSON is not valid: {error}"
    return value, None


def _step(token: re.Match[str]) -> int:
    return (token[0] in ("[", "{")) - (token[0] in ("]", "}"))


def _scalars(message: str, schema: dict[str, Any]) -> Iterator[_Reading]:
    """Readings of the last line. Never of a word within prose: "it is not true" holds no answer."""
    fenced = re.findall(r"^```\w*\r?\n(.*)\r?\n```", message, re.MULTILINE)
    lines = [line.strip() for line in message.split("\n") if line.strip() and not line.startswith("```")]
    for line in (*lines[-1:], *fenced[-1:]):
        bare = _LABEL.sub("", line).strip(" *`").removesuffix(".").strip(" *`")
        for text in dict.fromkeys((line, bare)):
            if (reading := _parse(text))[1] is None:
                yield reading
        word = bare.strip("\"'").lower()
        if schema.get("type") == "boolean" and word in _WORDS:
            yield _WORDS[word], None
        options = [option for option in schema.get("enum", ()) if option == line or str(option).lower() == word]
        for option in sorted(options, key=lambda option: option not in (line, bare)):
            yield option, None


def _unwrap(reading: _Reading) -> _Reading | None:
    """Models like to answer {"answer": true}."""
    value = reading[0]
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= {"answer", "value", "result", "choice"}:
        return next(iter(value.values())), None
    return None
