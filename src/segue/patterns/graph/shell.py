"""Values in a command. They reach the shell as arguments and never as code, so no value can break out of its quotes."""

from __future__ import annotations

import re
import shlex
import sys

from segue.patterns.common import as_text
from segue.patterns.graph.templates import Reference, Template, Values

_EXPANSIONS = {'"': "${%s}", "'": "'\"${%s}\"'"}
"""By the kind of quotes around it. Outside any, it brings its own."""
_LITERAL_UNTIL = {"'": "'", "#": "\n"}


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
    """Follows which quotes, substitutions and comments are open. Where it could be wrong, it refuses."""

    def __init__(self) -> None:
        self.open = [""]
        self._last, self._text = "\n", ""
        self._unsure = ""

    def read(self, text: str) -> None:
        for character in text:
            last, self._last = self._last, character
            self._text = self._text[-5:] + character
            if self.open[-1] in _LITERAL_UNTIL:
                self._close_if(character == _LITERAL_UNTIL[self.open[-1]])
            elif last == "\\":
                self._last = "x"  # It is escaped, so it means nothing to the next one either.
            elif self.open[-1] == '"':
                self._in_quotes(character, last)
            else:
                self._in_code(character, last)

    def check(self, reference: Reference) -> None:
        if self._last == "$":
            raise ValueError(
                f"${reference} could be the node's value or the shell's variable. "
                f"Write {reference} for the one, or ${{{reference}}} for the other."
            )
        if self._last == "\\" and self.open[-1] not in _LITERAL_UNTIL:
            raise ValueError(f"A backslash would escape {reference}. Double it, or write the command as a list.")
        if where := "in arithmetic" if "((" in self.open else self._unsure:
            raise ValueError(
                f"{reference} cannot be one argument {where}. Put value={reference} first, and use $value."
            )
        self._last = "x"

    def _in_quotes(self, character: str, last: str) -> None:
        self._close_if(character == '"')
        if character == "`" or last + character == "$(":
            self.open.append(character)

    def _in_code(self, character: str, last: str) -> None:
        inside = self.open[-1]
        if character == inside == "`" or (character == ")" and inside.startswith("(")):
            self.open.pop()
        elif character == "(":
            self.open.append("((" if last == "(" or inside == "((" else "(")
        elif character in "\"'`" or (character == "#" and last in " \t\n;&|()"):
            self.open.append(character)
        elif last + character == "<<":
            self._unsure = "after `<<`"
        elif inside == "(" and re.search(r"\bcase\s$", self._text):  # Its patterns end in a `)` that closes nothing.
            self._unsure = "after a `case` in brackets"

    def _close_if(self, condition: bool) -> None:
        if condition:
            self.open.pop()
