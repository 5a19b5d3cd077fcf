"""Spots plainly destructive commands. It catches accidents, so it reads any line, as well as it can."""

from __future__ import annotations

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"""#[^\n]*|(?P<word>(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|()`>])+)|[;&|()`\n>]""", re.DOTALL)
_QUOTING = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\\n|\\(.)""", re.DOTALL)
_HEREDOC = re.compile(
    r"""^(?P<head>[^\n]*?(?<!<)<<-?[ \t]*(?P<quote>['"\\]?)(?P<end>[A-Za-z_]\w*+)[^\n]*+(\n|\Z))"""
    r"(?P<body>.*?)(^\t*(?P=end)$|\Z)",
    re.DOTALL | re.MULTILINE,
)
_SUBSTITUTION = re.compile(r"(?<!\\)(?:`[^`]*`|\$\([^()]*\))")
MAX_DEPTH = 8

_SHELLS = frozenset({"bash", "dash", "ksh", "sh", "zsh"})
_HALTS = frozenset({"halt", "poweroff", "reboot", "shutdown"})
_WRAPPERS = frozenset({"command", "doas", "env", "exec", "nice", "nohup", "sudo", "time", "timeout"})
_KEYWORDS = frozenset({"!", "{", "do", "elif", "else", "if", "then", "until", "while"})
_TAKE_A_VALUE = frozenset({"-C", "-c", "-g", "-u", "--git-dir", "--work-tree"})

_EVERYTHING = r"(/|~|\$HOME|\$\{HOME\})/?\*?"
_WHOLE_TREE = r"\./?|:/|\*"
_FORCE = r"--force|-(?=[a-zA-Z]*$).*f.*"


def harm(line: str, depth: int = MAX_DEPTH) -> str | None:
    """What the line would destroy, as the end of a sentence that starts "This command"."""
    for written in _commands(_HEREDOC.sub(_what_runs, line)):
        words = [_unquoted(word) for word in written]
        program, *arguments = _unwrapped(words) or [""]
        program = program.rpartition("/")[2]
        if found := _harm(program, arguments):
            return found
        scripts = [_unquoted(word) for word in written if _substitutes(word)]
        if program == "eval" or (program in _SHELLS and _has(r"-(?=[a-z]*$).*c.*", arguments)):
            scripts = arguments
        if scripts and not depth:
            return f"nests scripts more than {MAX_DEPTH} deep, so it cannot be checked"
        if scripts and (found := harm((" " if program == "eval" else "\n").join(scripts), depth - 1)):
            return found
    return None


def _harm(program: str, arguments: list[str]) -> str | None:
    if program == "rm" and _has(_EVERYTHING, arguments):
        return "removes the whole disk or home folder"
    if program == "rm" and _has(r"(\./)?\.git/?", arguments):
        return "removes the repository's history"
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
        case ["switch", *rest]:
            discards = _has("--discard-changes|--force|-f", rest)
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
            words.append(redirect + token[0])
        elif token[0] != ">":
            yield words
            words = []
        redirect = ">" if token[0] == ">" else ""
    yield words


def _what_runs(heredoc: re.Match[str]) -> str:
    """A here-document is only text, unless a shell reads it or expands it."""
    if not _SHELLS.isdisjoint(re.findall(r"[\w.-]+", heredoc["head"])):
        return heredoc[0]
    return heredoc["head"] + ("" if heredoc["quote"] else "\n".join(_SUBSTITUTION.findall(heredoc["body"])))


def _unquoted(word: str) -> str:
    return _QUOTING.sub(lambda quoted: "".join(quoted.groups("")), word)


def _substitutes(word: str) -> bool:
    expanded = re.sub(r"\\.", "", "".join(quoted[2] or "" for quoted in _QUOTING.finditer(word)))
    return "$(" in expanded or "`" in expanded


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
