"""Gets a file that passes its checks out of an agent, and a person's approval of it."""

from __future__ import annotations

from pathlib import Path

from segue import InvalidAnswer, SegueError, agent, ask, log, step
from segue.authoring import guide
from segue.authoring.checking import Findings, check
from segue.authoring.fences import Unclear, file_in
from segue.extend import give_up, without_snapshots

TRIES = 3
GIVING_UP = "CANNOT:"
_FORM = "Answer with the whole file in one fenced code block. Do not write or run anything yourself."


class Declined(SegueError):
    """The person, or the agent, said no."""

    code = "declined"


@step(readonly=True)
def check_draft(source: str, path: Path, name: str | None, original: str | None) -> Findings:
    if original and source.strip() == original.strip():
        return Findings(["It is the same as before."])
    if original and len(source) < len(original) / 2:
        return Findings(["It is under half as long as the file, so it looks like an excerpt."])
    return check(source, path, name, original)


class Author:
    """One conversation about one file. The agent can only read, so no file changes."""

    def __init__(self, request: str, path: Path, name: str | None, original: str | None = None) -> None:
        without_snapshots()  # The person may work on while a draft waits, and must not pay for it again.
        self._agent = agent(access="read", instructions=guide())
        self._prompt, self._path, self._name, self._original = request, path, name, original
        self._tries = 0

    def draft(self) -> tuple[str, str]:
        """A source that passes its checks, and what was checked of it."""
        while True:
            answer = self._agent(f"{self._prompt}\n\n{_FORM}").replace("\r\n", "\n").strip()
            if answer.startswith(GIVING_UP):
                raise Declined(f"The agent left {self._path} as it is: {answer.removeprefix(GIVING_UP).strip()}")
            try:
                source = file_in(answer, self._path)
            except Unclear as why:
                found = Findings([str(why)])
            else:
                found = check_draft(source, self._path, self._name, self._original)
            if not found.problems:
                return source, found.checked
            self.send_back(found.problems)

    def send_back(self, problems: list[str]) -> None:
        """The next draft is to correct these. Raises `InvalidAnswer` if that was the last try."""
        listed = "\n".join(problems[:30])
        self._prompt = f"Correct these problems\n{listed}"
        self._tries += 1
        if self._tries % TRIES == 0:  # A resume gets a further round of tries.
            message = f"No draft passed in {TRIES} tries, so {self._path} was not written. The last:\n{listed}"
            give_up(InvalidAnswer(message))


def get_approval(question: str, shown: str, checked: str, approved: bool) -> None:
    """Returns only if the answer is yes, or it was `approved` beforehand."""
    if approved:
        log(f"{shown}\n{checked}")
    elif not ask(f"{question}\n\n{shown}\n{checked}", bool, patch=""):  # Which only a person may answer.
        raise Declined("It was not approved, so nothing was saved or executed. For another draft, start again.")
