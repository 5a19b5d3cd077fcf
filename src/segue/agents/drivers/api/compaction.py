"""Makes room in a long conversation, by having the model summarise it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.usage import RequestUsage

from segue.agents.drivers.api.client import Client, TooLong
from segue.agents.drivers.api.history import History
from segue.agents.drivers.api.text import clip
from segue.agents.errors import AgentError

_FULL = 0.8
"""The share of the context window at which a conversation is compacted."""
_CHARACTERS_A_TOKEN = 3
_LONGEST_TOOL_TEXT = 2000

_SUMMARISE = (
    "Above is your conversation so far. It is about to be replaced by your notes on it, so write them now: what "
    "was asked and every rule given, what was decided and learnt, which files were changed, and what is left to "
    "do. Keep names, paths and numbers exact. Reply with the notes alone."
)
_NOTES = "Our conversation grew too long, and these notes of yours stand for its earlier part:\n\n"


def is_crowded(messages: Sequence[ModelMessage], window: int) -> bool:
    """Goes by the provider's last count, and an estimate of what came after it."""
    tokens = 0
    for message in reversed(messages):
        if isinstance(message, ModelResponse) and message.usage.input_tokens:
            tokens += message.usage.total_tokens
            break
        tokens += sum(map(len, _lines(message))) // _CHARACTERS_A_TOKEN
    return tokens > window * _FULL


def compact(history: History, prompt: UserPromptPart, client: Client, window: int) -> None:
    """Leave a summary, the turn's prompt word for word, and the tool results that the model has yet to see."""
    recent: list[ModelMessage] = []
    match history.messages:
        case [*older, ModelRequest(parts=[*before, last])] if last is prompt:
            older.append(ModelRequest(before))
        case [*older, ModelResponse() as calls, ModelRequest() as results]:
            recent = [replace(calls, usage=RequestUsage()), results]  # Its count was of the longer conversation.
        case _:
            older = history.messages

    def keep(response: ModelResponse) -> None:
        if response.text:
            history.replace([ModelRequest([UserPromptPart(_NOTES + response.text), prompt]), *recent])

    def summarise(room: int) -> ModelResponse:
        request = ModelRequest([UserPromptPart(f"{clip(transcript, room)}\n\n{_SUMMARISE}")])
        return client.ask([request], ModelRequestParameters(), keep, aloud=False)

    transcript = "\n".join(line for message in older for line in _lines(message, _LONGEST_TOOL_TEXT))
    room = min(len(transcript), int(window * _FULL * _CHARACTERS_A_TOKEN))
    try:
        response = summarise(room)
    except TooLong:  # The window is smaller than we were told.
        response = summarise(room // 4)
    if not response.text:
        raise AgentError("The conversation is too long, and the model gave no summary of it. Resume to try again.")


def _lines(message: ModelMessage, most: int = 10**9) -> Iterator[str]:
    for part in message.parts:
        match part:
            case UserPromptPart(content=str(text)) | UserPromptPart(content=[str(text), *_]):
                yield f"<user>\n{text}\n</user>"
            case TextPart():
                yield f"<you>\n{part.content}\n</you>"
            case ToolCallPart():
                yield f"<call>{part.tool_name} {clip(part.args_as_json_str(), most)}</call>"
            case ToolReturnPart():
                yield f"<result>\n{clip(str(part.content), most)}\n</result>"
