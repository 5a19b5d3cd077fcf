"""Which process serves a conversation, and whether an agent is fit for use."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from segue.agents.driver import Health, Host, Position, Settings
from segue.agents.drivers import own_mcp
from segue.agents.drivers.acp.conversation import AcpConversation
from segue.agents.drivers.acp.dialect import Dialect
from segue.agents.drivers.acp.gemini import GeminiDialect
from segue.agents.drivers.acp.opencode import OpencodeDialect
from segue.agents.drivers.acp.server import Server
from segue.agents.drivers.acp.session import Session
from segue.agents.drivers.program import CHECK_SECONDS
from segue.agents.drivers.reading import reading
from segue.agents.drivers.sharing import Shared
from segue.agents.errors import AgentError, Unsupported


class Acp:
    """Any agent that speaks the protocol, started by `command`."""

    states_cost = False
    dialect = Dialect

    def installed(self) -> bool:
        return False  # There is no program to look for until a command names one.

    def health(self, settings: Settings, host: Host) -> Health:
        health = Health(usable=False)
        try:
            self.dialect.check(settings)
            health = replace(health, path=self.dialect.program.find(settings))
            with closing(Server(self.dialect(settings), host)) as server, reading(server.title):
                inbox = server.join()
                health = replace(health, version=server.abilities(inbox, CHECK_SECONDS).version)
                # Only a session shows whether there is a login.
                session = Session.new(server, inbox, {"cwd": str(settings.cwd), "mcpServers": []}, CHECK_SECONDS)
                return replace(health, pays=server.dialect.payer(session.model), usable=True)
        except (AgentError, Unsupported) as error:
            return replace(health, advice=str(error))

    def open(self, settings: Settings, host: Host, start: Position | None) -> AcpConversation:
        self.dialect.check(settings)
        own_mcp.check_names(settings)
        if not settings.cwd.is_dir():
            raise AgentError(f"{self.dialect.program.title} cannot work in {settings.cwd}: there is no such directory.")

        def start_server() -> Server:
            return Server(self.dialect(settings), host)

        if settings.functions or settings.servers:  # An agent may show one session's MCP servers to the others.
            return AcpConversation(start_server(), settings, host, start, owns_server=True)
        key = (self.dialect, settings.command, frozenset(dict(settings.env).items()), self.dialect.fixed(settings))
        server = host.shared(key, Shared[Server]).get(start_server)
        return AcpConversation(server, settings, host, start, owns_server=False)


class Opencode(Acp):
    """The `opencode` program, with the user's own providers and settings."""

    states_cost = True
    can_move = False
    dialect = OpencodeDialect

    def installed(self) -> bool:
        return self.dialect.program.installed()

    def terminal(self, settings: Settings, host: Host, at: Position) -> list[str]:
        # The end of a turn is a session of its own, from which a resume may yet fork.
        return self.dialect.program.argv(settings, f"--session={at.turn or at.conversation}", "--fork")


class Gemini(Acp):
    """Google's `gemini` program, with the user's own login and settings."""

    dialect = GeminiDialect

    def installed(self) -> bool:
        return self.dialect.program.installed()
