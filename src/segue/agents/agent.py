"""`agent`: one conversation with a coding agent."""

from __future__ import annotations

import copy
import shlex
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from segue.agents import registry
from segue.agents.answers import Validator
from segue.agents.dialogue import Dialogue, Target
from segue.agents.driver import Access, Settings
from segue.agents.policy import Policy
from segue.agents.turn import Outcome, Reply, Turn
from segue.core.attempt import Attempt
from segue.core.branch import Branch, Moment, active, current
from segue.core.code import Code
from segue.core.errors import UsageError
from segue.core.runs import BlockRun
from segue.core.schemas import Shape
from segue.core.steps import perform
from segue.core.styles import Style, Threads
from segue.core.values import dumps
from segue.core.waits import check_seconds
from segue.workspace.commands import as_argv, as_environment
from segue.workspace.directory import StrPath, locate

T = TypeVar("T")
MAX_PROMPT_CHARACTERS = 16_000_000
_claiming = threading.Lock()


class TurnOptions(TypedDict, total=False):
    name: str
    """The step's name, in place of the prompt's first line."""
    model: str | None
    """For this turn alone."""
    readonly: bool
    timeout: float | None


class Agent:
    """A conversation. It starts at its first turn, and its process ends with its branch or `with` block.

    name: `claude`, `codex` or `mock`. Without one: the run's `--agent`, or else the first that is installed.
    command: An argv that replaces the agent's program, for a wrapper. Segue adds its own arguments after it.
    env: Laid over Segue's own environment. The values are kept out of the journal.
    access: `read` changes nothing. `edit` edits inside `cwd`, and runs the commands that a sandbox confines or
        `allow` names; the rest is asked of a person, or refused. `full` allows all but plainly destructive ones.
    allow: Commands such as "pytest *", and tool names.
    timeout: Seconds for each turn.
    retries: How often a bad typed answer is sent back.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        model: str | None = None,
        command: Sequence[StrPath] | None = None,
        env: Mapping[str, StrPath] | None = None,
        cwd: StrPath | None = None,
        access: Access = "edit",
        allow: Sequence[str] = (),
        instructions: str | None = None,
        timeout: float = 3600,
        retries: int = 2,
    ) -> None:
        if name is not None and " " in str(name):
            raise UsageError(
                '`agent` takes a name, such as "claude". For a prompt, call what it returns: agent()("...")'
            )
        if name is not None:
            registry.check_name(name)
        if isinstance(command, str):
            raise UsageError(f"`command` is an argv, never a shell string. Write command={command.split()!r}.")
        if not isinstance(retries, int) or retries < 0:
            raise UsageError(f"`retries` is a whole number, 0 or more, not {retries!r}.")
        check_seconds("timeout", timeout)
        self._name, self._model, self._instructions = name, model, instructions
        self._command = tuple(as_argv(command)) if command else None
        self._env, self._cwd = as_environment(env), cwd
        self._access, self._allow = access, _checked_allow(access, allow)
        self._timeout, self._retries = timeout, retries
        self._dialogue = Dialogue()
        self._maker = active.get()
        self._home = self._maker and self._maker.site
        """An agent that was made in a worktree never works in the checkout."""
        self._used: Moment | None = None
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
        twin._dialogue, twin._maker, twin._used, twin._block = Dialogue(last), branch, None, None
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
        timeout: float | None = None,
    ) -> tuple[Outcome, Turn]:
        branch = current("agent")
        _check_prompt(prompt)
        check_seconds("timeout", timeout)
        self._claim(branch)
        branch.secrets = branch.secrets.adding(self._env)
        directory, model = locate(branch, self._cwd, self._home), model or self._model
        access, allow = "read" if readonly else self._access, self._allow
        turn = Turn(
            name=name or prompt,
            prompt=prompt,
            shape=shape,
            validate=validate,
            retries=self._retries,
            timeout=timeout or self._timeout,
            policy=Policy(access, directory.path, allow),
            dialogue=self._dialogue,
            moment=(branch, branch.clock),
            choose_target=lambda path: self._target(branch.attempt, path, model),
            directory=directory,
        )
        inputs = {
            "prompt": prompt,
            "agent": self._name,
            "model": model,
            "instructions": self._instructions,
            "access": access,
            "allow": sorted(allow),
            "command": self._command,
            "env": branch.secrets.fingerprint(self._env),
            "directory": directory.name,
            "schema": shape and shape.schema,
        }
        if validate:
            inputs["code"], turn.source = Code(validate).read()
        # Options that are not set leave no trace, so that a new option does not change old turns' inputs.
        turn.inputs = dumps({name: value for name, value in inputs.items() if value})
        return perform(turn, branch), turn

    def _target(self, attempt: Attempt, directory: Path, model: str | None) -> tuple[Target, str | None]:
        stand_in, defaults = attempt.options.stand_in, attempt.setup.get("defaults", {})
        name = "scripted" if stand_in else self._name or registry.default_agent(attempt)
        command = self._command
        if self._name is None or self._name == defaults.get("agent", self._name):  # A model suits one agent only.
            model, command = (
                model or defaults.get("model"),
                command or tuple(defaults.get("command", ())) or None,
            )
        settings = Settings(directory, self._access, self._instructions, command, tuple(sorted(self._env.items())))
        return Target(name, stand_in or registry.driver(name), settings), model

    def _claim(self, branch: Branch) -> None:
        with _claiming:
            used = self._used or (self._dialogue.last and self._dialogue.last.moment)
            if used and [used[0], *used[0].ancestors()][-1].closing and not branch.comes_after(used):
                self._dialogue, used = Dialogue(), None  # It was made outside a flow, and that run is over.
            if used and not branch.comes_after(used):
                raise UsageError(
                    f"This agent was used by the branches {used[0].name!r} and {branch.name!r}, and neither comes "
                    "after the other. Give each branch its own, with `.fork()` or `agent()`."
                )
            self._used = branch, branch.clock
        for each in (branch, *branch.ancestors()):
            if each is self._maker:
                break
            each.keepable = False  # Skipping it would take this turn out of a conversation that goes on.


def _check_prompt(prompt: object) -> None:
    if not isinstance(prompt, str) or not prompt.strip():
        raise UsageError(f"A prompt is a string with some text in it, not {prompt!r:.80}.")
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise UsageError(
            f"The prompt has over {MAX_PROMPT_CHARACTERS:,} characters. Put the text in a file, and name that."
        )


def _checked_allow(access: str, allow: Sequence[str]) -> tuple[str, ...]:
    if access not in ("read", "edit", "full"):
        raise UsageError(f'`access` is "read", "edit" or "full", not {access!r}.')
    if isinstance(allow, str):
        raise UsageError(f"`allow` is a list. Write allow=[{allow!r}].")
    if access == "read" and not all(str(each)[:1].isupper() and str(each).isalnum() for each in allow):
        raise UsageError(
            'With access="read", `allow` can name only tools that read, such as "WebFetch". Drop one of them.'
        )
    for pattern in allow:
        try:
            words = shlex.split(pattern)
        except (ValueError, AttributeError):
            words = []
        if not words:
            raise UsageError(f'{pattern!r} in `allow` is not a command. Write it as in a shell, such as "pytest *".')
    return tuple(pattern.strip() for pattern in allow)


agent = Agent
