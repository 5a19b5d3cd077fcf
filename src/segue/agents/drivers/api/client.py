"""A turn's model requests: streamed, counted, and tried again where that can help."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from pydantic_ai import exceptions as errors
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.settings import ModelSettings
from pydantic_core import to_jsonable_python

from segue.agents.driver import Observer
from segue.agents.drivers.api.network import Network
from segue.agents.drivers.api.providers import PROVIDERS, Endpoint
from segue.agents.drivers.api.stop import POLL_SECONDS, Stop
from segue.agents.drivers.limits import limit_reached
from segue.agents.drivers.reading import plausible, reading
from segue.agents.errors import AgentError, NotLoggedIn
from segue.core.usage import Usage

BACKOFF = (0.5, 1, 2, 4, 8, 16)
"""Seconds before each retry, less some jitter."""

SHORT_WAIT = 10
"""The most that a request waits on a rate limit, in all. Longer waits are shared between runs, above the drivers."""

_SETTINGS = ModelSettings(cache=True, max_retries=0)  # The clients' own retries could not be seen or stopped.
_PASSING = (errors.ModelConnectionError, errors.ModelEmptyResponseError, errors.ModelUnavailableError)


class TooLong(AgentError):
    """The conversation does not fit the model's context window."""


class Client:
    def __init__(self, network: Network, endpoint: Endpoint, observer: Observer, stop: Stop) -> None:
        self._network, self._endpoint, self._observer, self._stop = network, endpoint, observer, stop
        self.model = network.model(endpoint)
        self._total = Usage(usd=None)

    def ask(
        self,
        messages: Sequence[ModelMessage],
        parameters: ModelRequestParameters,
        keep: Callable[[ModelResponse], None],
        *,
        aloud: bool = True,
    ) -> ModelResponse:
        """`keep` gets the response before its cost is reported, since that may end the turn."""
        tries, waited = 0, 0.0
        while True:
            try:
                return self._once(messages, parameters, keep, aloud)
            except (errors.AgentRunError, errors.UserError) as error:
                if (delay := _delay(error, tries, waited)) is None:
                    raise self._failure(error) from None
                self._observer.notice(f"{self._said(error)}. Trying again in {delay:.1f} s.")
                self._stop.sleep(delay)
                tries, waited = tries + 1, waited + delay

    def _once(
        self,
        messages: Sequence[ModelMessage],
        parameters: ModelRequestParameters,
        keep: Callable[[ModelResponse], None],
        aloud: bool,
    ) -> ModelResponse:
        events: SimpleQueue[ModelResponseStreamEvent | None] = SimpleQueue()
        begun: list[StreamedResponse] = []

        async def stream() -> ModelResponse:
            async with model_request_stream(
                self.model, messages, model_settings=_SETTINGS, model_request_parameters=parameters, instrument=False
            ) as response:
                begun.append(response)
                async for event in response:
                    events.put(event)
                return response.get()

        self._observer.frame("out", {"model": self._endpoint.name, "messages": len(messages)})
        self._stop.check()
        with self._counting(begun):
            future = self._network.portal.start_task_soon(stream)
            try:
                for event in self._until_done(future, events):
                    self._observer.frame("in", to_jsonable_python(event, bytes_mode="base64", fallback=repr))
                    if aloud and (text := _text(event)):
                        self._observer.text(text)
            finally:
                future.cancel()
            with reading(self._endpoint.name):
                response = future.result()
            if response.state == "incomplete" or (response.state == "suspended" and not response.parts):
                raise errors.ModelConnectionError(self._endpoint.model, "The stream ended early")
            keep(response)
        return response

    def _until_done(
        self, future: Future[ModelResponse], events: SimpleQueue[ModelResponseStreamEvent | None]
    ) -> Iterator[ModelResponseStreamEvent]:
        future.add_done_callback(lambda _: events.put(None))
        while True:
            self._stop.check()
            with suppress(Empty):
                if (event := events.get(timeout=POLL_SECONDS)) is None:
                    return
                yield event

    @contextmanager
    def _counting(self, begun: list[StreamedResponse]) -> Iterator[None]:
        """A request that is cut short is billed too, so count whatever the provider had stated."""
        try:
            yield
        finally:
            for used in (response.usage for response in begun):
                with reading(self._endpoint.name):
                    read, written = used.cache_read_tokens, used.cache_write_tokens
                    uncached = max(0, used.input_tokens - read - written)
                    self._total += plausible(Usage(uncached, used.output_tokens, read, written))
                self._observer.spent(self._total, self._endpoint.name)

    def _failure(self, error: Exception) -> AgentError:
        said = self._said(error)
        if _status(error) == 401 or isinstance(error, errors.ModelAuthenticationError):
            key = PROVIDERS[self._endpoint.provider].key
            return NotLoggedIn(f"{said}\nThe api agent has no login of its own. Correct {key}.")
        if isinstance(error, errors.ModelQuotaExceededError):
            return AgentError(f"{said}\nWaiting would not help. Add credit or raise the account's quota, then resume.")
        if _is_limit(error):
            wait = getattr(error, "retry_after", None)
            return limit_reached("The api agent", said, None if wait is None else time.time() + wait)
        if isinstance(error, errors.ModelContextWindowExceededError):
            return TooLong(f"{said}\nSend less at once, or use a model with a larger context window.")
        if isinstance(error, errors.ModelConnectionError):
            return AgentError(f"{said}\nCheck the network and {PROVIDERS[self._endpoint.provider].url}, then resume.")
        return AgentError(said)

    def _said(self, error: Exception) -> str:
        match getattr(error, "body", None):
            case {"error": {"message": str(text)}} | {"message": str(text)}:
                pass
            case _:
                text = str(error)
        status = f" with {code}" if (code := _status(error)) else ""
        return f"{self._endpoint.name} failed{status}: {text[:1000].rstrip('. ')}"


def _text(event: ModelResponseStreamEvent) -> str:
    match event:
        case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return text
    return ""


def _delay(error: Exception, tries: int, waited: float) -> float | None:
    """How long to wait before trying again. None means not to."""
    if tries >= len(BACKOFF) or isinstance(error, errors.ModelQuotaExceededError):
        return None
    stated: float | None = getattr(error, "retry_after", None)
    if _is_limit(error):
        return stated if stated is not None and tries < 2 and waited + stated <= SHORT_WAIT else None
    if isinstance(error, (*_PASSING, errors.ModelServerError)) or _status(error) >= 500:
        return max(BACKOFF[tries] * random.uniform(0.75, 1), min(stated or 0, BACKOFF[-1]))
    return None


def _is_limit(error: Exception) -> bool:
    return _status(error) == 429 or isinstance(error, errors.ModelRateLimitError)


def _status(error: Exception) -> int:
    return error.status_code if isinstance(error, errors.ModelHTTPError) else 0
