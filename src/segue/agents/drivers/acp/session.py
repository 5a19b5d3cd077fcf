"""A conversation as it is loaded in an agent's process, with its model and mode."""

from __future__ import annotations

from segue.agents.drivers.acp.server import Server
from segue.agents.drivers.inbox import Inbox
from segue.agents.drivers.pipe import Json
from segue.agents.drivers.reading import optional_string, string
from segue.agents.errors import AgentError, Unsupported


class Session:
    def __init__(self, server: Server, inbox: Inbox, id: str, opened: Json) -> None:
        """`opened` is the reply that began, loaded or forked it."""
        self.id = string(id)
        self.cost: float | None = None
        """The agent's running total, once that is known."""
        self._server, self._inbox = server, inbox
        self._mode: str | None = None
        # The protocol has had two ways to choose a model, and agents of both kinds are about.
        options = [option for option in opened.get("configOptions") or () if option.get("category") == "model"]
        self._model_option: str | None = options[0]["id"] if options else None
        self.model = optional_string(
            options[0].get("currentValue") if options else (opened.get("models") or {}).get("currentModelId")
        )
        self.default_model = self.model

    @classmethod
    def new(cls, server: Server, inbox: Inbox, place: Json, timeout: float | None = None) -> Session:
        opened = server.call(inbox, "session/new", place, timeout)
        session = cls(server, inbox, opened["sessionId"], opened)
        session.cost = 0.0
        return session

    def use_model(self, model: str | None) -> None:
        model = model or self.default_model
        if model == self.model:
            return
        if self.model is None:
            raise Unsupported(f"{self._server.title} offers no choice of model. Choose one in its own settings.")
        self.model = ""  # Unknown, should the wait be interrupted.
        try:
            if self._model_option:
                self._call("session/set_config_option", configId=self._model_option, value=model)
            else:
                self._call("session/set_model", modelId=model)
        except AgentError as error:
            if type(error) is not AgentError:
                raise
            raise Unsupported(
                f"The model {model!r} was refused. Its default is {self.default_model!r}. {error}"
            ) from None
        self.model = model

    def use_mode(self, mode: str | None) -> None:
        if mode and mode != self._mode:
            self._mode = None
            self._call("session/set_mode", modeId=mode)
            self._mode = mode

    def _call(self, method: str, **params: object) -> None:
        self._server.call(self._inbox, method, {"sessionId": self.id, **params})
