"""Gets a file that passes its checks out of an agent, and a person's approval of it."""

from __future__ import annotations

import re
from pathlib import Path

from segue import InvalidAnswer, SegueError, agent, ask, log, step
from segue.authoring import guide
from segue.authoring.checking import Findings, check, is_graph, syntax_error
from segue.extend import give_up, without_snapshots

TRIES = 3
GIVING_UP = "CANNOT:"
_FORM = "Answer with the whole file in one fenced code block. Do not write or run anything yourself."
_OPENING = re.compile(r"^(`{3,})[\w-]*[ \t]*\n", re.MULTILINE)


class Declined(SegueError):
    """The person, or the agent, said no."""

    code = "declined"


@step(readonly=True)
def check_draft(source: str, path: Path, name: str | None, original: str | None) -> Findings:
    if original and source.strip() == original.strip():
        return Findings(["It is the same as before."])
    return check(source, path, name, original)


def draft(request: str, path: Path, name: str | None, original: str | None = None) -> tuple[str, str]:
    """The source, and what was checked of it. The agent can only read, so no file changes."""
    without_snapshots()  # The person may work on while a draft waits, and must not pay for it again.
    author, prompt = agent(access="read", instructions=guide()), f"{request}\n\n{_FORM}"
    while True:  # A resume gets a further round of tries.
        for _ in range(TRIES):
            answer = author(prompt).replace("\r\n", "\n").strip()
            if answer.startswith(GIVING_UP):
                raise Declined(f"The agent left {path} as it is: {answer.removeprefix(GIVING_UP).strip()}")
            source = _code_in(answer, path)
            found = check_draft(source, path, name, original) if source else Findings(["It has no code block."])
            if not found.problems:
                return source, found.checked
            problems = "\n".join(found.problems[:30])
            prompt = f"Correct these problems\n{problems}\n\n{_FORM}"
        give_up(InvalidAnswer(f"No draft passed in {TRIES} tries, so {path} was not written. The last:\n{problems}"))


def get_approval(question: str, shown: str, checked: str, approved: bool) -> None:
    """Returns only if the answer is yes, or it was `approved` beforehand."""
    if approved:
        log(f"{shown}\n{checked}")
    elif not ask(f"{question}\n\n{shown}\n{checked}", bool):
        raise Declined("It was not approved, so nothing was saved or executed. For another draft, start again.")


def _code_in(answer: str, path: Path) -> str:
    """Its first fenced block. A fence inside a Python string does not end that, as the code so far would not parse."""
    if not (opening := _OPENING.search(answer)):
        return ""
    rest = answer[opening.end() :]
    blocks = [rest[: closing.start()] for closing in re.finditer(rf"^{opening[1]}[ \t]*$", rest, re.MULTILINE)]
    return next((each for each in blocks if is_graph(path) or not syntax_error(each, path)), "".join(blocks[:1]))
