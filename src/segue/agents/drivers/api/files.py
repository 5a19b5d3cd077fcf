"""The file tools. The model reads each class's docstring and fields."""

from __future__ import annotations

import difflib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar

import regex
from pydantic import BaseModel, ConfigDict, Field

from segue.agents.drivers.api.folder import Folder
from segue.agents.drivers.api.tool import LONGEST_RESULT, ToolFailed
from segue.core.errors import UsageError
from segue.workspace.patterns import matcher

_LONGEST_LINE = 2000
_PAGE = LONGEST_RESULT - 200  # Leaves room to say how to go on.
_MATCH_SECONDS = 1


class FileTool(BaseModel):
    model_config = ConfigDict(extra="forbid")
    edits: ClassVar[bool] = False

    path: str

    def run(self, folder: Folder) -> str:
        raise NotImplementedError


class Read(FileTool):
    """Read a page of a text file. Each line comes after its number and a tab, which are not part of the file."""

    offset: int = Field(1, ge=1, le=10**9, description="The number of the first line.")
    limit: int = Field(1000, ge=1, le=10**9, description="The most lines to return.")

    def run(self, folder: Folder) -> str:
        if _is_binary(file := folder.file(self.path)):
            raise ToolFailed(f"{self.path} is not a text file.")
        rest = itertools.islice(_numbered(file), self.offset - 1, None)
        page, more = _page((f"{number}\t{_short(line)}" for number, line in rest), self.limit)
        if more:
            page.append(f"[There is more. Go on with offset={self.offset + len(page)}.]")
        return "\n".join(page) or ("[The file is empty.]" if self.offset == 1 else "[The file ends before that line.]")


class Write(FileTool):
    """Create a file, with any missing folders, or replace all of its content."""

    edits = True

    content: str

    def run(self, folder: Folder) -> str:
        if (file := folder.resolve(self.path)).exists():
            file = folder.file(self.path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(self.content.encode(errors="replace"))
        return f"Wrote {self.path}."


class Edit(FileTool):
    """Replace text in a file. `old` must match exactly, white space included, and only once unless `all` is set."""

    edits = True

    old: str = Field(min_length=1)
    new: str
    all: bool = Field(False, description="Replace every occurrence.")

    def run(self, folder: Folder) -> str:
        file = folder.file(self.path)
        text, old, new = file.read_bytes().decode(errors="surrogateescape"), self.old, self.new
        if old == new:
            raise ToolFailed("`old` and `new` are the same, so nothing would change.")
        # `read` shows no carriage returns, so the model cannot know of them.
        if "\r\n" in text and "\r" not in old + new and old.replace("\n", "\r\n") in text:
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        if not (count := text.count(old)):
            raise ToolFailed(f"`old` is not in {self.path}. {_nearest(text, old)}")
        if count > 1 and not self.all:
            found = itertools.islice(regex.finditer(regex.escape(old), text), 10)
            lines = ", ".join(str(text.count("\n", 0, each.start()) + 1) for each in found)
            raise ToolFailed(
                f"`old` occurs {count} times in {self.path}, at lines {lines}. "
                "Include more of the text around the one you mean, or set `all`."
            )
        file.write_bytes(text.replace(old, new).encode(errors="surrogateescape"))
        return f"Replaced {count} occurrence{'s' * (count > 1)} in {self.path}."


class List(FileTool):
    """List the files in a folder and below it, less those that git ignores."""

    path: str = "."
    glob: str = Field("*", description="Only files that match, written as in .gitignore: *.py or src/**/test_*.")

    def run(self, folder: Folder) -> str:
        return _findings(map(folder.name, self.files(folder)), 500)

    def files(self, folder: Folder) -> Iterator[Path]:
        try:
            wanted = matcher([self.glob])
        except UsageError as error:
            raise ToolFailed(str(error)) from None
        return (file for file in folder.walk(self.path) if wanted(folder.name(file)))


class Search(List):
    """Find the lines that match a regular expression, in a file or below a folder. Skips what git ignores."""

    pattern: str = Field(description="In Python's syntax. Begin with (?i) to ignore case.")

    def run(self, folder: Folder) -> str:
        try:
            return _findings(self._hits(folder), 200)
        except regex.error as error:
            raise ToolFailed(f"`pattern` is no regular expression: {error}. Put \\ before ( [ . * and so on.") from None
        except TimeoutError:
            raise ToolFailed("`pattern` takes too long to match. Use a simpler one.") from None

    def _hits(self, folder: Folder) -> Iterator[str]:
        pattern = regex.compile(self.pattern)  # Unlike `re`, it can be timed out.
        for file in self.files(folder):
            if file.is_symlink() or not file.is_file() or not os.access(file, os.R_OK) or _is_binary(file):
                continue
            for number, line in _numbered(file):
                if pattern.search(line, timeout=_MATCH_SECONDS):
                    yield f"{folder.name(file)}:{number}:{_short(line)}"


FILE_TOOLS = (Read, Write, Edit, List, Search)


def _is_binary(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"\0" in stream.read(8192)


def _numbered(file: Path) -> Iterator[tuple[int, str]]:
    with file.open(encoding="utf-8", errors="replace", newline="\n") as stream:
        yield from enumerate((line.rstrip("\r\n") for line in stream), 1)


def _short(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} [line cut short]"


def _page(lines: Iterable[str], most: int) -> tuple[list[str], bool]:
    """As many as fit in one result, and whether there are more."""
    page: list[str] = []
    size = 0
    for line in lines:
        size += len(line) + 1
        if len(page) == most or size > _PAGE:
            return page, True
        page.append(line)
    return page, False


def _findings(lines: Iterable[str], most: int) -> str:
    page, more = _page(lines, most)
    return "\n".join(page + ["[There are more. Narrow it with `path` or `glob`.]"] * more) or "[Nothing was found.]"


def _nearest(text: str, old: str) -> str:
    """Shows the lines that the model most likely meant."""
    lines, wanted = text.split("\n"), old.strip().split("\n")
    bare = [line.strip() for line in lines]
    if not (close := difflib.get_close_matches(wanted[0].strip(), bare, n=1)):
        return "Nothing in it is similar. Read the file again, and copy the text without the line numbers."
    starts = [at for at, line in enumerate(bare) if line == close[0]]
    start = max(starts, key=lambda at: sum(map(str.__eq__, bare[at : at + len(wanted)], map(str.strip, wanted))))
    nearest = "\n".join(lines[start : start + len(wanted)])
    how = "differs only in white space" if nearest.split() == old.split() else "is the most similar"
    return f"This, from line {start + 1}, {how}. Copy it exactly:\n{nearest}"
