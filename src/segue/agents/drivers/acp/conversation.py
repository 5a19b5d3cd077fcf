"""One conversation: finding its session, and leaving a place to fork from after each turn."""

from __future__ import annotations

from contextlib import suppress

from segue.agents.driver import Answer, Host, Observer, Position, Request, Settings
from segue.agents.drivers.acp import wire
from segue.agents.drivers.acp.functions import CALL, Functions
from segue.agents.drivers.acp.server import Server
from segue.agents.drivers.acp.session import Session
from segue.agents.drivers.acp.turn import AcpTurn
from segue.agents.drivers.inbox import Interrupted
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.reading import reading, string
from segue.agents.drivers.sharing import SharingConversation
from segue.agents.drivers.turn import STOPPING
from segue.agents.errors import AgentError, ConversationLost

_CHECKPOINT_SECONDS = 60


class AcpConversation(SharingConversation):
    """Opens its session in the first turn, where an interrupt can reach."""

    def __init__(
        self, server: Server, settings: Settings, host: Host, start: Position | None, *, owns_server: bool
    ) -> None:
        super().__init__(server.join(self._dismiss), server.title)
        self._server, self._owns_server = server, owns_server
        self._settings, self._host, self._start = settings, host, start
        self._functions = Functions(settings.functions, self._inbox.put) if settings.functions else None
        self._session: Session | None = None
        self._instructions = None if server.dialect.takes_instructions else settings.instructions

    @property
    def pid(self) -> int:
        return self._server.pipe.pid

    def close(self) -> None:
        super().close()
        if self._owns_server:
            self._server.close()

    def _let_go(self) -> None:
        self._server.leave(self._inbox)
        if self._functions:
            self._functions.close()

    def _take_turn(self, request: Request, observer: Observer) -> Answer:
        abilities = self._server.abilities(self._inbox)
        self._inbox.check()
        files = [wire.attachment(file, abilities, self._server.title) for file in request.files]
        session = self._session = self._session or self._open(abilities)
        session.use_model(request.model)
        session.use_mode(self._server.dialect.mode(request.readonly or self._settings.access == "read"))
        observer.moved(Position(session.id))
        # `auto` is no model: the agent picks one for each call.
        model = None if session.model == "auto" else session.model
        observer.using(model)

        preface = f"<instructions>\n{self._instructions}\n</instructions>\n\n" if self._instructions else ""
        prompt = [wire.text(preface + request.prompt), *files]
        turn = AcpTurn(self._server, self._inbox, observer, session, self._settings.cwd, self._functions, prompt, model)
        try:
            answer = turn.run()
            self._instructions = None
            return answer
        finally:
            if turn.began and not self._closed and (checkpoint := self._checkpoint(session, abilities)):
                observer.moved(Position(session.id, checkpoint))

    def _open(self, abilities: wire.Abilities) -> Session:
        servers = [*self._settings.servers, *([self._functions.server] if self._functions else [])]
        path = self._server.dialect.env.get("PATH")
        place = {
            "cwd": str(self._settings.cwd),
            "mcpServers": [wire.mcp_server(server, abilities, self._server.title, path) for server in servers],
        }
        if self._start:
            session = self._reopen(self._start, abilities, place)
        else:
            session = Session.new(self._server, self._inbox, place)
        if not self._host.recall(session.id):
            self._host.remember(session.id, {"cwd": place["cwd"], "model": session.default_model})
        self._server.dialect.opened(session.id, self._settings.cwd)
        self._server.route(session.id, self._inbox)
        return session

    def _reopen(self, start: Position, abilities: wire.Abilities, place: Json) -> Session:
        title = self._server.title
        known = self._host.recall(start.conversation)
        # Given another directory, an agent may agree and then go on working in the old one.
        if not known or known[0]["cwd"] != place["cwd"]:
            raise ConversationLost(f"{title} has no such conversation in {place['cwd']}.")
        method = (abilities.fork and "session/fork") if start.turn else abilities.reopen
        if not method:
            raise ConversationLost(f"{title} cannot go back to an earlier conversation, or to a place in one.")
        try:
            opened = self._server.call(self._inbox, method, {"sessionId": start.turn or start.conversation, **place})
        except AgentError as error:
            if self._server.alive and not isinstance(error, Interrupted):
                raise ConversationLost(f"{title} has lost the conversation. {error}") from None
            raise
        session = Session(self._server, self._inbox, opened["sessionId"] if start.turn else start.conversation, opened)
        if session.model:  # It may have come back with the model of its last turn.
            session.default_model = known[0]["model"]
        return session

    def _checkpoint(self, session: Session, abilities: wire.Abilities) -> str | None:
        """The protocol forks only at the head. So a copy made now, and never prompted, stands for this place."""
        if abilities.fork:
            # Without one, a fork starts from an earlier place and is told the rest.
            with suppress(AgentError), reading(self._server.title):
                params = {"sessionId": session.id, "cwd": str(self._settings.cwd), "mcpServers": []}
                copy = string(self._server.call(self._inbox, "session/fork", params, _CHECKPOINT_SECONDS)["sessionId"])
                if abilities.close:
                    self._server.rpc.request("session/close", {"sessionId": copy})
                return copy
        return None

    def _dismiss(self, frame: Json) -> None:
        if self._functions and frame.get("method") == CALL:
            self._functions.answer(frame, STOPPING, failed=True)
        else:
            self._server.dismiss(frame)
