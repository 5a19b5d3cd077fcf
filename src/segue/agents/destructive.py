"""Spots plainly destructive commands. It catches accidents, so it reads any line, as well as it can."""

from __future__ import annotations

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"""#[^\n]*|(?P<word>(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|()`>])+)|[;&|()`\n>]""", re.DOTALL)
_QUOTING = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\\n|\\(.)""", re.DOTALL)
_DEEPEST = 4

_SHELLS = frozenset({"bash", "dash", "ksh", "sh", "zsh"})
_HALTS = frozenset({"halt", "poweroff", "reboot", "shutdown"})
_WRAPPERS = frozenset({"command", "doas", "env", "exec", "nice", "nohup", "sudo", "time", "timeout"})
_KEYWORDS = frozenset({"!", "{", "do", "elif", "else", "if", "then", "until", "while"})
_TAKE_A_VALUE = frozenset({"-C", "-c", "-g", "-u", "--git-dir", "--work-tree"})

_EVERYTHING = r"(/|~|\$HOME|\$\{HOME\})/?\*?"
_WHOLE_TREE = r"\./?|:/|\*"
_FORCE = r"--force|-(?=[a-zA-Z]*$).*f.*"


def harm(line: str, depth: int = _DEEPEST) -> str | None:
    """What the line would destroy, as the end of a sentence that starts "This command"."""
    for words in _commands(line):
        program, *arguments = _unwrapped(words) or [""]
        program = program.rpartition("/")[2]
        if found := _harm(program, arguments):
            return found
        scripts = [word for word in words if "$(" in word or "`" in word]
        if program == "eval" or (program in _SHELLS and _has(r"-(?=[a-z]*$).*c.*", arguments)):
            scripts = arguments
        if depth and scripts and (found := harm((" " if program == "eval" else "\n").join(scripts), depth - 1)):
            return found
    return None


def _harm(program: str, arguments: list[str]) -> str | None:
    if program == "rm" and _has(_EVERYTHING, arguments):
        return "removes the whole disk or home folder"
    if (
        program.partition(".")[0] == "mkfs"
        or (program == "dd" and _has(r"of=/dev/(?!null|std).*", arguments))
        or _has(r">/dev/(sd|nvme|vd|disk).*", [program, *arguments])
    ):
        return "overwrites a disk"
    if program in _HALTS:
        return "turns the machine off"
    return _git_harm(_unwrapped(arguments)) if program == "git" else None


def _git_harm(words: list[str]) -> str | None:
    match words:
        case ["push", *rest] if _has(rf"{_FORCE}|--mirror|\+.+", rest):
            return "rewrites a remote's history"
        case ["reset", *rest]:
            discards = "--hard" in rest
        case ["clean", *rest]:
            discards = _has(_FORCE, rest)
        case ["checkout", *rest]:
            discards = _has(rf"{_WHOLE_TREE}|--force|-f", rest)
        case ["restore", *rest]:
            only_unstages = _has("--staged|-S", rest) and not _has("--worktree|-W", rest)
            discards = _has(_WHOLE_TREE, rest) and not only_unstages
        case ["stash", "drop" | "clear", *_]:
            discards = True
        case _:
            discards = False
    return "discards uncommitted work" if discards else None


def _commands(line: str) -> Iterator[list[str]]:
    words: list[str] = []
    redirect = ""
    for token in _TOKEN.finditer(line):
        if token["word"]:
            words.append(redirect + _QUOTING.sub(lambda quoted: "".join(quoted.groups("")), token[0]))
        elif token[0] != ">":
            yield words
            words = []
        redirect = ">" if token[0] == ">" else ""
    yield words


def _unwrapped(words: list[str]) -> list[str]:
    """From the first word that names something to do: past `sudo -n`, `A=1`, `then` and the like."""
    for at, word in enumerate(words):
        is_value = at > 0 and words[at - 1] in _TAKE_A_VALUE
        if (words[at - 1] if at else "", word) in (("command", "-v"), ("command", "-V")):
            break  # It only says where a program is.
        if not (
            is_value or word in _KEYWORDS or word.rpartition("/")[2] in _WRAPPERS or re.match(r"[-\d]|\w+=|$", word)
        ):
            return words[at:]
    return []


def _has(pattern: str, words: list[str]) -> bool:
    return any(re.fullmatch(pattern, word, re.DOTALL) for word in words)
