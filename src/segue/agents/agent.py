"""`agent`: one conversation with a coding agent."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from types import TracebackType
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from segue.agents.answers import Validator
from segue.agents.dialogue import Dialogue
from segue.agents.driver import Access, Attachment
from segue.agents.options import Options, in_force, named
from segue.agents.tools import MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, Tool, Toolbox, attach
from segue.agents.turn import Outcome, Reply, Turn
from segue.core.branch import Branch, active, current
from segue.core.claims import Claim
from segue.core.code import Code
from segue.core.errors import UsageError
from segue.core.inputs import identify
from segue.core.runs import BlockRun
from segue.core.schemas import Shape
from segue.core.steps import perform
from segue.core.styles import Style, Threads
from segue.core.values import dumps
from segue.workspace.commands import StrPath
from segue.workspace.directory import Directory, content_at, locate

T = TypeVar("T")
MAX_PROMPT_CHARACTERS = 16_000_000


class TurnOptions(TypedDict, total=False):
    name: str
    """The step's name, in place of the prompt's first line."""
    model: str | None
    """For this turn alone."""
    readonly: bool
    files: Sequence[StrPath]
    """Images, PDFs or text files to attach."""
    timeout: float | None


class Agent:
    """A conversation. It starts at its first turn, and its process ends with its branch or `with` block.

    name: `claude`, `codex`, `opencode`, `gemini`, `acp`, `api`, `mock`, or a profile in the settings. Without one:
        the run's `--agent`, the configured default, or else the first that is installed.
    command: An argv that replaces the agent's program, for a wrapper. Segue adds its own arguments after it.
    env: Laid over Segue's own environment. The values are kept out of the journal.
    access: `read` changes nothing. `edit`, the default, edits inside `cwd`, and runs the commands that a sandbox
        confines or `allow` names; the rest is asked of a person, or refused. `full` allows all but plainly
        destructive ones.
    allow: Commands such as "pytest *", and tool names.
    scope: The only files that it may change, as patterns.
    tools: Python functions, `mcp_server(...)`, `ask` and "web_search", beside its own. An empty list leaves it none.
    fallback: Agents, or their names, that take the conversation over when this one is limited or down.
    timeout: Seconds for each turn: an hour by default.
    retries: How often a bad typed answer is sent back: twice by default.
    max_tool_calls: For each turn.
    focus: Nudge a turn that is going nowhere, and then end it as `Stuck`.
    concurrency: How many turns this kind of agent may have running in the run: 16 by default.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        model: str | None = None,
        command: Sequence[StrPath] | None = None,
        env: Mapping[str, StrPath] | None = None,
        cwd: StrPath | None = None,
        access: Access | None = None,
        allow: Sequence[str] | None = None,
        scope: Sequence[StrPath] | None = None,
        instructions: str | None = None,
        tools: Sequence[Tool] | None = None,
        fallback: Sequence[str | Agent] | None = None,
        timeout: float | None = None,
        retries: int | None = None,
        max_tool_calls: int | None = None,
        focus: bool | None = None,
        concurrency: int | None = None,
    ) -> None:
        passed = locals()
        if name is not None and " " in str(name):
            raise UsageError(
                '`agent` takes a name, such as "claude". For a prompt, call what it returns: agent()("...")'
            )
        self._name, self._cwd, self._tools = name, cwd, Toolbox(tools)
        self._given = {each.name: passed[each.name] for each in fields(Options) if passed.get(each.name) is not None}
        maker = active.get()
        attempt = maker.attempt if maker else None
        for each in Options.of(named(attempt, name, self._given)).fallback:  # Mistakes show now, not at 3 a.m.
            named(attempt, _fallback(each)[0], {})
        self._home = maker.site if maker else None
        """An agent that was made in a worktree never works in the checkout."""
        self._dialogue = Dialogue()
        self._claim = Claim()
        self._block: BlockRun | None = None

    def __call__(self, prompt: str, **options: Unpack[TurnOptions]) -> Reply:
        """Take one turn, and return the agent's last message."""
        outcome, turn = self._take(prompt, None, None, **options)
        return Reply.of(outcome.text, turn.usage, outcome.model, outcome.seconds)

    def check(self, question: str, **options: Unpack[TurnOptions]) -> bool:
        """Ask a question of yes or no."""
        return self.data(question, bool, **options)

    def choose(self, question: str, choices: Sequence[T] | type[T], /, **options: Unpack[TurnOptions]) -> T:
        """Have the agent pick one of a list, or of an Enum."""
        if isinstance(choices, str):
            raise UsageError(f'`choose` takes a list of options, such as ["keep", "drop"], not the string {choices!r}.')
        chosen: T = self._take(
            question, Shape(choices if isinstance(choices, type) else list(choices)), None, **options
        )[0].value
        return chosen

    @overload
    def data(
        self,
        question: str,
        shape: type[T],
        /,
        validate: Validator | None = None,
        **options: Unpack[TurnOptions],
    ) -> T: ...
    @overload
    def data(
        self, question: str, shape: Any, /, validate: Validator | None = None, **options: Unpack[TurnOptions]
    ) -> Any: ...
    def data(
        self, question: str, shape: Any, /, validate: Validator | None = None, **options: Unpack[TurnOptions]
    ) -> Any:
        """Ask for a value of a type, or one that fits a JSON Schema.

        `validate` rejects a value by raising `ValueError`, failing an `assert`, or returning False or a message.
        The reason goes back to the agent, `retries` times at most; then `InvalidAnswer` is raised.
        """
        return self._take(question, Shape(shape), validate, **options)[0].value

    def fork(self) -> Self:
        """A new conversation that shares this one's turns so far."""
        branch, last = active.get(), self._dialogue.last
        # Turns that another branch takes meanwhile are left out, so that timing decides nothing.
        while last and not (branch and branch.comes_after(last.moment)):
            last = last.before
        twin = copy.copy(self)
        twin._dialogue, twin._claim, twin._block = Dialogue(last), Claim(last.moment if last else None), None
        return twin

    @property
    def pid(self) -> int | None:
        """Its process, from the first live turn until it is closed."""
        return self._dialogue.pid

    @property
    def conversation_id(self) -> str | None:
        """The agent's own id for it, once it has had a turn."""
        return self._dialogue.conversation_id

    def __enter__(self) -> Self:
        return self.enter(Threads())

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        block, self._block = self._block, None
        if block:
            block.end(error)
        elif branch := active.get():
            branch.attempt.style.blocking(self._dialogue.close, None)

    def enter(self, style: Style) -> Self:
        if active.get() is None:
            self._block = BlockRun("agent", style)
        return self

    def __repr__(self) -> str:
        return f"agent({self._name!r})" if self._name else "agent()"

    def _take(
        self,
        prompt: str,
        shape: Shape | None,
        validate: Validator | None,
        *,
        name: str | None = None,
        model: str | None = None,
        readonly: bool = False,
        files: Sequence[StrPath] = (),
        timeout: float | None = None,
    ) -> tuple[Outcome, Turn]:
        branch = current("agent")
        attempt = branch.attempt
        _check_prompt(prompt)
        if not self._claim.take():
            self._dialogue = Dialogue()
        given = self._given | {
            key: value for key, value in (("model", model), ("timeout", timeout)) if value is not None
        }
        said, options = Options.of(named(attempt, self._name, given)), in_force(attempt, self._name, given)
        others = [in_force(attempt, *_fallback(each)) for each in options.fallback]
        for variables in (self._tools.secrets, *(each.env for each in (options, *others))):
            branch.secrets = branch.secrets.adding(variables)
        directory = locate(branch, self._cwd, self._home)
        attached = _attached(branch, directory, files)
        _check_prompt(whole := prompt + "".join(each for each in attached if isinstance(each, str)))
        turn = Turn(
            name=name or prompt,
            prompt=whole,
            files=tuple(each for each in attached if not isinstance(each, str)),
            shape=shape,
            validate=validate,
            readonly=readonly or options.access == "read",
            options=options,
            tools=self._tools,
            dialogue=self._dialogue,
            moment=(branch, branch.clock),
            directory=directory,
            targets=lambda path: [
                each.target(attempt, path, self._tools, options.access, options.instructions)
                for each in (options, *others)
            ],
        )
        inputs = {
            "prompt": turn.prompt,
            "files": _identities(turn.files),
            "agent": said.agent,
            "model": said.model,
            "instructions": said.instructions,
            "access": "read" if readonly else said.access,
            "allow": sorted(said.allow),
            "scope": said.scope is not None and [said.scope],
            "tools": self._tools.as_input(branch.secrets),
            "command": said.command,
            "env": branch.secrets.fingerprint(said.env),
            "directory": directory.name,
            "schema": shape and shape.schema,
        }
        if validate:
            inputs["code"], turn.source = Code(validate).read()
        # Options that are not set leave no trace, so that a new option does not change old turns' inputs.
        turn.inputs = dumps({name: value for name, value in inputs.items() if value})
        return perform(turn, branch), turn


def _check_prompt(prompt: object) -> None:
    if not isinstance(prompt, str) or not prompt.strip():
        raise UsageError(f"A prompt is a string with some text in it, not {prompt!r:.80}.")
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise UsageError(
            f"The prompt has over {MAX_PROMPT_CHARACTERS:,} characters, attached text included. "
            "Leave the text in a file, and name that."
        )


def _identities(files: Sequence[Attachment]) -> dict[str, str]:
    """Files from different folders may share a name, and each is an input."""
    found: dict[str, str] = {}
    for number, file in enumerate(files):
        found[f"{file.name}/{number}" if file.name in found else file.name] = identify(file.data)
    return found


def _fallback(given: Any) -> tuple[str | None, dict[str, Any]]:
    """Its name and its options."""
    if isinstance(given, str):
        return given, {}
    if not isinstance(plain := getattr(given, "_plain", given), Agent):  # One from `segue.aio` wraps one of these.
        raise UsageError(f'A fallback is an agent or its name, such as "codex", not {given!r}.')
    return plain._name, plain._given


def _attached(branch: Branch, directory: Directory, files: Sequence[StrPath]) -> list[Attachment | str]:
    if isinstance(files, str | os.PathLike):
        raise UsageError(f"`files` is a list. Write files=[{os.fspath(files)!r}].")
    attached, total = [], 0
    for count, path in enumerate((directory.path / each for each in files), 1):
        try:
            content = content_at(branch, directory, path, MAX_FILE_BYTES + 1)
        except OSError as error:
            raise UsageError(f"{error.filename} cannot be attached: {error.strerror}") from None
        attached.append(attach(path, content))
        if (total := total + len(content)) > MAX_TOTAL_BYTES or count > MAX_FILES:
            raise UsageError(
                f"A turn cannot be sent over {MAX_TOTAL_BYTES // 10**6} MB or {MAX_FILES:,} files. "
                "Name them in the prompt, for the agent to read."
            )
    return attached


agent = Agent
