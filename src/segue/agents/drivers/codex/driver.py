"""Codex's conversations are threads in an app-server that they share."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from segue.agents.driver import Access, Answer, Health, Host, Observer, Position, Request, Settings
from segue.agents.drivers import attachments, own_mcp
from segue.agents.drivers.codex import tools
from segue.agents.drivers.codex.access import Permissions
from segue.agents.drivers.codex.leftovers import Leftovers
from segue.agents.drivers.codex.server import Server
from segue.agents.drivers.codex.turn import CodexTurn, Thread
from segue.agents.drivers.codex.wire import CODEX, MAX_PROMPT_CHARACTERS
from segue.agents.drivers.jsonrpc import Refused
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.program import CHECK_SECONDS, version_in
from segue.agents.drivers.reading import optional_string, reading, string
from segue.agents.drivers.sharing import Shared, SharingConversation
from segue.agents.errors import AgentError, ConversationLost, Unsupported

_NO_HOOKS = (
    "Codex's hooks are turned off or cannot reach Segue. Its sandbox still holds, but edits and commands "
    "inside it are not judged beforehand, and advice does not reach the model."
)


class Codex:
    """OpenAI's `codex` program, with the user's own login and settings."""

    states_cost = False
    can_move = True

    def installed(self) -> bool:
        return CODEX.installed()

    def health(self, settings: Settings, host: Host) -> Health:
        health = Health(usable=False)
        try:
            health = replace(health, path=CODEX.find(settings))
            health = replace(health, version=version_in(CODEX.output(settings, host, "--version")))
            CODEX.require(health.version)
            with closing(Server(settings, host)) as server, reading(CODEX.title):
                return replace(health, pays=_payer(server, settings), usable=True)
        except AgentError as error:
            return replace(health, advice=str(error))

    def open(self, settings: Settings, host: Host, start: Position | None) -> CodexConversation:
        tools.check(settings)
        if not settings.cwd.is_dir():  # Codex would take the turn all the same, and fail every command.
            raise AgentError(f"Codex cannot work in {settings.cwd}: there is no such directory.")
        key = ("codex", settings.command, frozenset(dict(settings.env).items()))
        server = host.shared(key, Shared[Server]).get(lambda: Server(settings, host))
        return CodexConversation(server, settings, start)

    def terminal(self, settings: Settings, host: Host, at: Position) -> list[str]:
        """`codex fork` knows only a thread's head, so the app-server makes the fork."""
        params = {"threadId": at.conversation, "lastTurnId": at.turn, "cwd": str(settings.cwd), "excludeTurns": True}
        with closing(Server(settings, host)) as server:
            inbox = server.join()
            server.await_start(inbox, CHECK_SECONDS)
            try:
                fork = inbox.wait(server.rpc.call("thread/fork", params), CHECK_SECONDS)["thread"]["id"]
            except Refused as refusal:
                raise ConversationLost(f"Codex has lost the conversation: {refusal}") from None
        return CODEX.argv(settings, "resume", "--no-daemon", fork)  # Its daemon has an environment of its own.


class CodexConversation(SharingConversation):
    """Loads its thread in the first turn, where an interrupt can reach."""

    def __init__(self, server: Server, settings: Settings, start: Position | None) -> None:
        super().__init__(server.join(), CODEX.title)
        self._server = server
        self._settings = settings
        self._start = start
        self._thread: Thread | None = None
        self._held_to_reading = False

    @property
    def pid(self) -> int:
        return self._server.pipe.pid

    def turn(self, request: Request, observer: Observer) -> Answer:
        attachments.check(request.files, CODEX.title, attachments.IMAGES)
        if len(request.prompt) > MAX_PROMPT_CHARACTERS:
            raise AgentError(
                f"The prompt has {len(request.prompt):,} characters, and Codex takes at most "
                f"{MAX_PROMPT_CHARACTERS:,}. Put the bulk in a file, and name the file in the prompt."
            )
        return super().turn(request, observer)

    def _let_go(self) -> None:
        self._server.leave(self._inbox)
        self._unload()

    def _take_turn(self, request: Request, observer: Observer) -> Answer:
        self._server.await_start(self._inbox)
        self._inbox.check()
        access: Access = "read" if request.readonly else self._settings.access
        thread = self._thread_for(access, request.model)
        if not thread.hooked:
            observer.notice(_NO_HOOKS)
        observer.using(request.model or thread.default_model)
        observer.moved(Position(thread.id))
        turn = CodexTurn(
            self._server,
            self._inbox,
            observer,
            thread=thread,
            request=request,
            access=access,
        )
        leftovers = Leftovers(thread.cwd, Path(self._server.env.get("TMPDIR") or "/tmp"))
        try:
            return turn.run()
        finally:
            if access == "edit" and turn.cut_commands_short:
                leftovers.remove()
            if turn.id:  # Only now has Codex a record of the thread, from which to load it again.
                self._start = Position(thread.id)
                self._held_to_reading |= access == "read"

    def _thread_for(self, access: Access, model: str | None) -> Thread:
        """Two things outlast the turn that set them, so a change of access can need a fresh load."""
        # Sub-agents keep their access, and can be woken again. A copy of the thread has none of them.
        writers = self._start is not None and self._start.conversation in self._server.threads_with_writers
        as_copy = access == "read" and writers
        # After a reading turn, not even an approved command could leave the sandbox.
        if as_copy or (self._held_to_reading and access != "read"):
            self._unload()
        self._thread = self._thread or self._load(model, as_copy)
        return self._thread

    def _load(self, model: str | None, as_copy: bool) -> Thread:
        cwd = self._settings.cwd
        try:
            config = self._call("config/read", cwd=str(cwd)).get("config", {})
            # A model holds until another is named, even across a resume. So the default needs its name.
            default_model = optional_string(config.get("model") or self._built_in_model())
            permissions = Permissions(config, self._server.env)
            params: Json = {"cwd": str(cwd), "model": model or default_model, **permissions.for_thread()}
            params["config"] |= self._keep_path() | {"web_search": "live" if self._settings.web_search else "disabled"}
            params["config"]["mcp_servers"] |= tools.servers(self._settings)
            opened, hooked = self._open_with_hooks(params, as_copy)
        except Refused as refusal:
            raise AgentError(
                f"Codex could not open a conversation: {refusal}\nCheck its settings with: segue doctor"
            ) from None
        thread = self._thread = Thread(string(opened["id"]), cwd, default_model, permissions, hooked)
        self._server.route(thread.id, self._inbox)
        try:
            if self._start:
                tools.check_functions_kept(self._settings, opened.get("path"))
        except Unsupported:
            self._unload()
            raise
        return thread

    def _open_with_hooks(self, params: Json, as_copy: bool) -> tuple[Json, bool]:
        """The thread, and whether it has the hooks."""
        if hooks := self._server.hooks.config(self._call("hooks/list", cwds=[params["cwd"]])):
            config = params["config"] | hooks | {"mcp_servers": params["config"]["mcp_servers"] | hooks["mcp_servers"]}
            try:
                return self._open_thread(params | {"config": config}, as_copy)["thread"], True
            except Refused as refusal:
                # A wrapper may run Codex in a container or on another machine, with a loopback of its own.
                if not self._settings.command or f"{own_mcp.NAME}:" not in str(refusal):
                    raise
        return self._open_thread(params, as_copy)["thread"], False

    def _keep_path(self) -> Json:
        """A login shell may reset PATH, and so lose an active virtualenv. Behind a wrapper, it may be needed."""
        return {} if self._settings.command else {"allow_login_shell": False}

    def _open_thread(self, params: Json, as_copy: bool) -> Json:
        start, instructions = self._start, self._settings.instructions
        if instructions:
            params |= {"developerInstructions": instructions}
        if start is None:
            return self._call("thread/start", dynamicTools=tools.functions(self._settings), **params)
        params |= {"threadId": start.conversation, "excludeTurns": True}
        try:
            if start.turn is None and not as_copy:
                return self._resume(params)
            return self._call("thread/fork", lastTurnId=start.turn, **params)
        except Refused as refusal:
            if "configuration" in str(refusal) or "MCP server" in str(refusal):
                raise
            raise ConversationLost(f"Codex has lost the conversation: {refusal}") from None

    def _resume(self, params: Json) -> Json:
        try:
            return self._call("thread/resume", **params)
        except Refused as refusal:
            if "active writer" not in str(refusal):
                raise
        # Another process holds the thread, perhaps the user's own Codex. A copy has the same history.
        return self._call("thread/fork", **params)

    def _unload(self) -> None:
        if self._thread:
            self._server.rpc.request("thread/unsubscribe", {"threadId": self._thread.id})
        self._thread, self._held_to_reading = None, False

    def _built_in_model(self) -> str | None:
        models = self._call("model/list").get("data", [])
        return next((model["model"] for model in models if model.get("isDefault")), None)

    def _call(self, method: str, **params: object) -> Json:
        """The observer sees none of this, as the replies hold the user's settings."""
        return self._inbox.wait(self._server.rpc.call(method, params))


def _payer(server: Server, settings: Settings) -> str:
    inbox = server.join()
    server.await_start(inbox, CHECK_SECONDS)
    config = inbox.wait(server.rpc.call("config/read", {"cwd": str(settings.cwd)}), CHECK_SECONDS)["config"]
    name = config.get("model_provider") or "openai"
    if variable := (config.get("model_providers") or {}).get(name, {}).get("env_key"):
        if not server.env.get(variable):
            raise CODEX.not_logged_in(f"its provider {name!r} needs {variable}, which is not set.")
        return f"the API key from {variable}, at the provider {name!r}"
    match inbox.wait(server.rpc.call("account/read", {}), CHECK_SECONDS):
        case {"account": {"type": "chatgpt"} as account}:
            details = ", ".join(account[key] for key in ("email", "planType") if account.get(key))
            return "the ChatGPT login" + (f" ({details})" if details else "")
        case {"account": {"type": "apiKey"}}:
            return "the API key stored by `codex login`"
        case {"account": None, "requiresOpenaiAuth": True}:
            raise CODEX.not_logged_in("nobody is logged in.")
    return f"the provider {name!r}"
