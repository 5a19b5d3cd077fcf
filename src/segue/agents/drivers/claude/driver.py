"""Claude Code runs one process for each conversation, which speaks stream-json."""

from __future__ import annotations

import json
import re
import uuid
from concurrent.futures import Future
from dataclasses import replace
from itertools import pairwise

from segue.agents.driver import Answer, Health, Host, Observer, Position, Request, Settings
from segue.agents.drivers import attachments, own_mcp
from segue.agents.drivers.claude import tools
from segue.agents.drivers.claude.turn import ClaudeTurn, result_text
from segue.agents.drivers.claude.wire import BEFORE_MODEL, CLAUDE, control_reply, control_request, control_success
from segue.agents.drivers.environment import environment
from segue.agents.drivers.inbox import Inbox
from segue.agents.drivers.pipe import Json, Pipe
from segue.agents.drivers.program import version_in
from segue.agents.drivers.reading import optional_string, reading
from segue.agents.errors import AgentCrashed, AgentError, AgentMissing, ConversationLost

_ARGUMENTS = [
    *("--print", "--verbose", "--include-partial-messages"),
    *("--input-format", "stream-json", "--output-format", "stream-json"),
    *("--permission-mode", "manual", "--permission-prompt-tool", "stdio"),
]

# Unlike a permission request, a hook also sees the calls that the user's settings allow.
_VETO = [{"hookCallbackIds": ["veto"], "onFailure": "block", "timeout": own_mcp.WEEK}]
_PAUSE = [{"hookCallbackIds": ["pause"], "timeout": own_mcp.WEEK}]
_HOOKS = {"PreToolUse": _VETO, "PreSkillShellCommand": _VETO, BEFORE_MODEL: _PAUSE}

_FORKED = {
    "type": "user",
    "shouldQuery": False,
    "message": {"role": "user", "content": "(This conversation was forked from a Segue run. A person takes over.)"},
}

_UNKNOWN_ARGUMENT = re.compile(r"error: (unknown option|option .* is invalid)")
_NO_RECORD = re.compile(r"No (conversation|message) found")
_NO_LOGIN = re.compile(r"authenticat|log ?in|API key", re.IGNORECASE)


class ClaudeCode:
    """Anthropic's `claude` program, with the user's own login and settings."""

    states_cost = True
    can_move = True

    def installed(self) -> bool:
        return CLAUDE.installed()

    def health(self, settings: Settings, host: Host) -> Health:
        health = Health(usable=False)
        try:
            health = replace(health, path=CLAUDE.find(settings))
            health = replace(health, version=version_in(CLAUDE.output(settings, host, "--version")))
            CLAUDE.require(health.version)
            return replace(health, pays=_payer(CLAUDE.output(settings, host, "auth", "status")), usable=True)
        except AgentError as error:
            return replace(health, advice=str(error))

    def open(self, settings: Settings, host: Host, start: Position | None) -> ClaudeConversation:
        own_mcp.check_names(settings)
        return ClaudeConversation(settings, host, start)

    def terminal(self, settings: Settings, host: Host, at: Position) -> list[str]:
        fork, arguments = _session(at)
        if at.turn is None:
            return CLAUDE.argv(settings, *arguments, "--fork-session")
        # Only print mode forks in mid-conversation, and it saves no fork without a message. This one calls no model.
        said = CLAUDE.output(settings, host, *_ARGUMENTS, *arguments, given=json.dumps(_FORKED) + "\n")
        if lost := _NO_RECORD.search(said):
            raise _refusal(f"{lost[0]}.")
        return CLAUDE.argv(settings, f"--resume={fork}")


class ClaudeConversation:
    """Starts its process at once, and waits for it in the first turn, where an interrupt can reach."""

    def __init__(self, settings: Settings, host: Host, start: Position | None) -> None:
        self._settings = settings
        self._session, session_arguments = _session(start)
        # A resumed conversation wakes up with the model of its last turn, whichever that was.
        self._model_known = start is None
        self._model: str | None = None
        self._in_force: Future[Json] | None = None
        self._replies: dict[str, Future[Json]] = {}
        self._inbox = Inbox(self._on_stray)

        env = environment(settings) | {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
        if not settings.own_tools:
            env["ENABLE_TOOL_SEARCH"] = "false"  # Or it offers a placeholder for tools to come.
        self._chosen_model = _model_argument(settings.command or ()) or env.get("ANTHROPIC_MODEL")
        arguments = _ARGUMENTS + tools.arguments(settings) + session_arguments
        process = CLAUDE.start(settings, host, arguments, cwd=settings.cwd, env=env)
        self._pipe = Pipe(process, CLAUDE.title)
        extra = {"appendSystemPrompt": settings.instructions} if settings.instructions else {}
        # A sub-agent's text is forwarded only for the usage that comes with it.
        self._hello = self._call("initialize", hooks=_HOOKS, forwardSubagentText=True, **extra)
        self._hooks = self._call("get_hooks_listing")
        self._servers = self._call("mcp_set_servers", servers=tools.servers(settings)) if settings.servers else None
        self._pipe.start(self._on_frame, self._inbox.end)

    @property
    def pid(self) -> int:
        return self._pipe.pid

    @reading(CLAUDE.title)
    def turn(self, request: Request, observer: Observer) -> Answer:
        attachments.check(request.files, CLAUDE.title, (*attachments.IMAGES, attachments.PDF))
        self._await_start()
        self._await_servers()
        self._inbox.check()
        self._use_model(request.model)
        observer.using(self._serving_model())
        observer.moved(Position(self._session))
        return ClaudeTurn(
            self._pipe,
            self._inbox,
            observer,
            session=self._session,
            settings=self._settings,
            request=request,
        ).run()

    def interrupt(self) -> None:
        self._inbox.interrupt()

    def close(self) -> None:
        because = "The conversation with Claude Code was closed."
        self._inbox.end(because)
        self._pipe.end(because)

    def _await_start(self) -> None:
        try:
            hello = self._inbox.wait(self._hello)
        except AgentCrashed as crash:
            if _UNKNOWN_ARGUMENT.search(str(crash)):
                raise AgentMissing(f"{CLAUDE.too_old()}\n{crash}") from None
            raise
        version = version_in(str(hello.get("claude_code_version")))
        CLAUDE.require(version)
        if not hello.get("hook_on_failure_supported"):
            raise CLAUDE.too_old(version)
        # In bare mode it accepts the hooks, and then never calls them.
        if not hello.get("hooks_applied") or self._inbox.wait(self._hooks).get("bareMode"):
            raise AgentError(
                "This Claude Code would skip the hook through which Segue judges its tool calls. "
                "Have it start a session of its own, without --bare or CLAUDE_CODE_SIMPLE."
            )

    def _await_servers(self) -> None:
        if self._servers and (errors := self._inbox.wait(self._servers).get("errors")):
            causes = "; ".join(f"{name}: {error}" for name, error in errors.items())
            raise AgentError(f"Claude Code could not reach an MCP server ({causes}). Check its command or URL.")

    def _use_model(self, model: str | None) -> None:
        if not self._model_known or model != self._model:
            self._model_known, self._in_force = False, None
            self._inbox.wait(self._call("set_model", model=model or self._default_model()))
            self._model, self._model_known = model, True

    def _serving_model(self) -> str | None:
        """The model's full name, where the one asked for may be an alias or the default."""
        self._in_force = self._in_force or self._call("get_settings")
        applied: Json = self._inbox.wait(self._in_force).get("applied") or {}
        return optional_string(applied.get("model")) or self._model

    def _default_model(self) -> str | None:
        """Setting no model gives Claude Code's built-in default, which passes over the user's."""
        if self._chosen_model:
            return self._chosen_model
        settings = self._inbox.wait(self._call("get_settings")).get("effective", {})
        model: str | None = settings.get("env", {}).get("ANTHROPIC_MODEL") or settings.get("model")
        return model

    def _call(self, subtype: str, **fields: object) -> Future[Json]:
        """The observer sees none of this, as the replies hold the user's account and settings."""
        frame = control_request(subtype, **fields)
        reply = self._replies[frame["request_id"]] = Future()
        self._pipe.send(frame)
        return reply

    def _on_frame(self, frame: Json) -> None:
        match frame:
            case {"type": "control_response", "response": {"request_id": str(id)} as response} if id in self._replies:
                reply = self._replies.pop(id)
                if response.get("subtype") == "success":
                    reply.set_result(response.get("response") or {})
                else:
                    reply.set_exception(_refusal(str(response.get("error"))))
            case {"request": {"subtype": "mcp_message", "message": dict(asked)}} if asked.get("method") != "tools/call":
                routine = own_mcp.routine_reply(asked, self._settings.functions)
                self._pipe.send(control_success(frame, {"mcp_response": routine}))
            case {"type": "result", "is_error": True} if not self._hello.done():
                self._replies.clear()
                self._hello.set_exception(_refusal(result_text(frame)))
            case _:
                self._inbox.put(frame)

    def _on_stray(self, frame: Json) -> None:
        if frame.get("type") == "control_request":
            self._pipe.send(control_reply(frame, "No turn is running."))


def _session(start: Position | None) -> tuple[str, list[str]]:
    """The session's id, and the arguments that begin, continue or fork it."""
    new = str(uuid.uuid4())
    if start is None:
        return new, [f"--session-id={new}"]
    # Given anything but an id, Claude Code would look for a session of that name.
    if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", start.conversation):
        raise ConversationLost(f"{start.conversation!r} is not the id of a Claude Code conversation.")
    resume = f"--resume={start.conversation}"
    if start.turn is None:
        return start.conversation, [resume]
    return new, [resume, f"--resume-session-at={start.turn}", "--fork-session", f"--session-id={new}"]


def _model_argument(command: tuple[str, ...]) -> str | None:
    words = [word for argument in command for word in argument.split("=", 1)]
    return next((value for flag, value in pairwise(words) if flag == "--model"), None)


def _refusal(said: str) -> AgentError:
    """For a failure before the prompt is sent."""
    if _NO_RECORD.search(said):
        return ConversationLost(f"Claude Code has lost the conversation: {said}")
    if _NO_LOGIN.search(said):
        return CLAUDE.not_logged_in(said)
    return AgentError(f"Claude Code could not begin the turn: {said}")


def _payer(output: str) -> str:
    """Reads `claude auth status`."""
    try:
        status, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
    except ValueError:
        raise AgentError("`claude auth status` gave no report. Try it in a terminal.") from None
    if not status.get("loggedIn"):
        raise CLAUDE.not_logged_in("nobody is logged in.")
    if (provider := status.get("apiProvider", "firstParty")) != "firstParty":
        return f"the {provider} account"
    # A key in the environment wins over a subscription, which surprises people.
    if source := status.get("apiKeySource"):
        return f"the API key from {source}"
    if status.get("authMethod") == "oauth_token":
        return "the token from ANTHROPIC_AUTH_TOKEN or CLAUDE_CODE_OAUTH_TOKEN"
    details = ", ".join(status[key] for key in ("email", "subscriptionType") if status.get(key))
    return f"the {status.get('authMethod', 'Claude')} login" + (f" ({details})" if details else "")
