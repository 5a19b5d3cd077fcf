"""Values in a command. They reach the shell as arguments and never as code, so no value can break out of its quotes."""

from __future__ import annotations

import shlex
import sys

from segue.patterns.common import as_text
from segue.patterns.graph.templates import Reference, Template, Values

_EXPANSIONS = {'"': "${%s}", "'": "'\"${%s}\"'"}
"""By the kind of quotes around it. Outside any, it brings its own."""


class Script:
    """Raises `ValueError` for a reference in a place where it could not be one argument."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self._references = list(dict.fromkeys(each for each in template.parts if isinstance(each, Reference)))
        if self._references and sys.platform == "win32":
            raise ValueError("cmd.exe has no safe way to quote a value. Write the command as a list of words.")
        names = {each: f"segue_{number}" for number, each in enumerate(self._references, 1)}
        quoting, self._code = _Quoting(), ""
        for part in template.parts:
            if isinstance(part, str):
                quoting.read(part)
                self._code += part
            else:
                quoting.check(part)
                self._code += _EXPANSIONS.get(quoting.open[-1], '"${%s}"') % names[part]
        if names:  # By name, as `$1` means something else inside a shell function.
            self._code = "".join(f"{name}=$1; shift; " for name in names.values()) + self._code

    def command(self, values: Values) -> str | list[str]:
        arguments = [as_text(each.look_up(values)) for each in self._references]
        return ["/bin/sh", "-c", self._code, "sh", *arguments] if arguments else self._code

    def shown(self, values: Values) -> str:
        parts = self._template.parts
        return "".join(each if isinstance(each, str) else shlex.quote(as_text(each.look_up(values))) for each in parts)


class _Quoting:
    """Follows which quotes, substitutions and comments are open."""

    def __init__(self) -> None:
        self.open = [""]
        self._last, self._here_document = "\n", False

    def read(self, text: str) -> None:
        for character in text:
            inside, last, self._last = self.open[-1], self._last, character
            if inside in ("'", "#"):
                self._close_if(character == ("'" if inside == "'" else "\n"))
            elif last == "\\":
                self._last = "x"
            elif character in '"`' and character == inside:
                self.open.pop()
            elif character in '"`' or (character == "'" and inside != '"'):
                self.open.append(character)
            elif character == "(" and (inside != '"' or last == "$"):
                self.open.append("((" if last == "(" or inside == "((" else "(")
            elif inside != '"':
                self._close_if(character == ")" and inside.startswith("("))
                self._here_document |= character == last == "<"
                self.open += ["#"] * (character == "#" and last.isspace())

    def check(self, reference: Reference) -> None:
        if self._last == "$":
            raise ValueError(
                f"${reference} could be the node's value or the shell's variable. "
                f"Write {reference} for the one, or ${{{reference}}} for the other."
            )
        if self._here_document or "((" in self.open:
            raise ValueError(
                f"{reference} cannot be one argument in arithmetic, or after `<<`. "
                f"Pipe it in instead: printf %s {reference} | ..."
            )
        self._last = "x"

    def _close_if(self, condition: bool) -> None:
        if condition:
            self.open.pop()
