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
_CLOSED_BY = {'"': '"', "(": ")", "$(": ")", "((": ")", "$[": "]", "${": "}", "${-": "}", "${%": "}"}
_UNFIT = {
    **dict.fromkeys(["((", "$["], "in arithmetic"),  # Some shells execute what a sum holds.
    **dict.fromkeys(["${", "${%"], "in this `${...}`"),  # It would be a pattern or a sum.
    "`\\": "in backticks that hold a backslash",
}
_MAX_DEPTH = 100


class Script:
    """Raises `ValueError` for a reference in a place where it could not be one argument."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self._references = list(dict.fromkeys(each for each in template.parts if isinstance(each, Reference)))
        if self._references and sys.platform == "win32":
            raise ValueError("cmd.exe has no safe way to quote a value. Write the command as a list of words.")
        names = {each: f"segue_{number}" for number, each in enumerate(self._references, 1)}
        # By name, as `$1` means something else inside a shell function.
        quoting, code = _Quoting(), [f"{name}=$1; shift; " for name in names.values()]
        for part in template.parts:
            if isinstance(part, str):
                quoting.read(part if names else "")
                code.append(part)
            else:
                quoting.check(part)
                code.append(_EXPANSIONS.get(quoting.open[-1], '"${%s}"') % names[part])
        self._code = "".join(code)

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
        """After its name, `${` becomes `${-` for a default, or else `${%`."""
        self._last, self._before_backslash, self._text = "\n", "", ""
        self._unsure = ""

    def read(self, text: str) -> None:
        for character in text:
            if self._unsure:
                return
            last, self._last = self._last, character
            self._text = self._text[-5:] + character
            if character in "\\`" and last != "\\" and "`" in self.open:
                self._in_backticks(character)
            elif self.open[-1] in _LITERAL_UNTIL:
                self._close_if(character == _LITERAL_UNTIL[self.open[-1]])
                self._last = character if character == "\n" else "x"
            elif last == "\\":  # It is escaped, so it means nothing to the next one either. Two lines become one.
                self._last = self._before_backslash if character == "\n" else "x"
            elif character == "\\":
                self._before_backslash = last
            elif len(self.open) - 1 > _MAX_DEPTH:
                self._unsure = f"after over {_MAX_DEPTH} open brackets"
            else:
                self._take(character, last)

    def check(self, reference: Reference) -> None:
        if where := self._unsure or next((_UNFIT[each] for each in self.open if each in _UNFIT), ""):
            raise ValueError(
                f"{reference} cannot be one argument {where}. Put value={reference} first, and use $value."
            )
        if self._last == "$":
            raise ValueError(
                f"${reference} could be the node's value or the shell's variable. "
                f"Write {reference} for the one, or ${{{reference}}} for the other."
            )
        if self._last == "\\":
            raise ValueError(f"A backslash would escape {reference}. Double it, or write the command as a list.")
        self._last = "x"

    def _in_backticks(self, character: str) -> None:
        """A shell ends them at the next one, even in quotes, and takes a level of backslashes off before it reads."""
        del self.open[self.open.index("`") :]
        if character == "`":
            self._last = "x"
        else:
            self.open += ["`", "`\\"]

    def _take(self, character: str, last: str) -> None:
        inside = self.open[-1]
        if inside == "`\\":
            return
        if last == "$" and character in "({[":
            self.open.append(last + character)
        elif last == character == "$":
            self._last = "x"  # The shell's process id.
        elif character == _CLOSED_BY.get(inside):
            self.open.pop()
            self._last = character if inside == "(" else "x"  # Any other goes on with its word.
        elif character in '"`':
            self.open.append(character)
        elif character == "'" and inside != '"':
            is_in_quotes = inside.startswith("${") and '"' in self.open
            self._unsure = "after a quote that shells read differently" if last == "$" or is_in_quotes else ""
            self.open.append(character)
        elif inside == "${":
            self._in_variable(character, last)
        elif inside not in ('"', "${-", "${%"):
            self._in_code(character, last)

    def _in_variable(self, character: str, last: str) -> None:
        if character in "-+=?" and last != "{":
            self.open[-1] = "${-"
        elif last == ":" or not (character.isalnum() or character in "_:"):
            self.open[-1] = "${%"

    def _in_code(self, character: str, last: str) -> None:
        inside = self.open[-1]
        if character == "(":
            self.open.append("((" if last == "(" or inside == "((" else "(")
        elif character == "[" and inside == "$[":
            self.open.append("$[")
        elif character == "#" and last in " \t\n;&|()<>`" and inside not in _UNFIT:
            self.open.append(character)
        elif last + character == "<<":
            self._unsure = "after `<<`"
        elif inside in ("(", "$(") and re.search(r"\bcase\s$", self._text):
            self._unsure = "after a `case` in brackets"  # Its patterns end in a `)` that closes nothing.

    def _close_if(self, condition: bool) -> None:
        if condition:
            self.open.pop()
