"""A prompt as pydantic-ai's messages, in a form that the strictest server takes.

Turns alternate, and the user has the first and the last. No text is empty. Each call has a valid
name, an object of arguments, and a well-formed id that no other call has.
"""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from pydantic_ai import (
    BinaryContent,
    CachePoint,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from backtrail.engine.models.signed import Part, Signer
from backtrail.events import Action, Json
from backtrail.events.values import Image, as_text
from backtrail.projections.prompt.messages import Prompt, PromptMessage

_WELL_FORMED_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_TEXT, _CALL = Part(kind="text"), Part(kind="call")


def history(prompt: Prompt, signer: Signer, system: str) -> list[ModelMessage]:
    """Return the prompt's messages in pydantic-ai's form. `system` is its name for the provider."""
    # Some servers refuse calls in the history when no tool is on offer.
    messages = prompt.messages if prompt.tools else [_narrated(m) for m in prompt.messages]
    said = [m for m in messages if not _is_blank(m)]
    if not said or said[0].role == "assistant":
        said.insert(0, PromptMessage("user", "Begin."))
    if said[-1].role == "assistant":
        said.append(PromptMessage("user", "Continue."))
    ids = _CallIds()
    text_only_results = signer.endpoint.api.compatible
    turns: list[ModelMessage] = []
    for by_model, group in groupby(said, lambda message: message.role == "assistant"):
        if by_model:
            parts = [part for message in group for part in _reply_parts(message, signer, ids)]
            turns.append(ModelResponse(parts, provider_name=system))
        else:
            turns.append(ModelRequest(list(_request_parts(group, ids, text_only_results))))
    return turns


def began_without_thinking(messages: Sequence[ModelMessage]) -> bool:
    """Whether the model is in the midst of tool calls, the first of which came with no thinking."""
    opening = len(messages)
    while opening > 1 and isinstance(messages[opening - 1].parts[0], ToolReturnPart):
        opening -= 2
    return opening < len(messages) and not isinstance(messages[opening].parts[0], ThinkingPart)


def _is_blank(message: PromptMessage) -> bool:
    return not (message.text.strip() or message.calls or message.images)


class _CallIds:
    """Gives calls unique ids. Each depends only on earlier calls, so the prefix stays the same."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._latest: dict[str, str] = {}

    def assign(self, action: Action) -> str:
        wire_id, number = action.provider_id, len(self._taken)
        while wire_id in self._taken or not _WELL_FORMED_ID.fullmatch(wire_id):
            number += 1
            wire_id = f"call{number:05}"  # Mistral takes nine letters and digits, nothing else
        self._taken.add(wire_id)
        self._latest[action.call_id] = wire_id
        return wire_id

    def of(self, action: Action) -> str:
        return self._latest[action.call_id]


def _reply_parts(
    message: PromptMessage, signer: Signer, ids: _CallIds
) -> Iterator[ModelResponsePart]:
    layout = list(signer.own_parts(message.provider) or ())
    if sum(part.kind == "call" for part in layout) != len(message.calls):
        layout = []  # the calls were edited, so the signatures are not theirs
    if not any(part.kind == "text" for part in layout):
        first_call = next((i for i, p in enumerate(layout) if p.kind == "call"), len(layout))
        layout.insert(first_call, _TEXT)
    if not any(part.kind == "call" for part in layout):
        layout += [_CALL] * len(message.calls)
    last_text = max(index for index, part in enumerate(layout) if part.kind == "text")
    text, calls = message.text, iter(message.calls)
    for index, part in enumerate(layout):
        own: dict[str, Json] = {
            "id": part.id,
            "provider_name": part.provider,
            "provider_details": part.details,
        }
        if part.kind == "thinking":
            yield ThinkingPart(part.thinking, signature=part.signature, **own)
        elif part.kind == "call":
            call = next(calls)
            yield ToolCallPart(_name(call), _arguments(call), ids.assign(call), **own)
        else:
            end = len(text) if index == last_text else part.length
            piece, text = text[:end], text[end:]
            if piece.strip():
                yield TextPart(piece, **own)


def _request_parts(
    messages: Iterable[PromptMessage], ids: _CallIds, text_only_results: bool
) -> Iterator[ModelRequestPart]:
    texts: list[str] = []
    images: list[UserContent] = []
    for message in messages:
        shown = [_picture(image) for image in message.images]
        if message.role != "tool":
            texts.append(f"[System] {message.text}" if message.role == "system" else message.text)
            images += shown
            continue
        call, text = message.calls[0], message.text if message.text.strip() else "(empty)"
        if shown and text_only_results:  # pydantic-ai would give them a user's turn of their own
            images += [f"[The images in the result of {ids.of(call)}]", *shown]
            shown = []
        yield ToolReturnPart(
            _name(call),
            [text, *shown] if shown else text,
            ids.of(call),
            outcome="failed" if message.is_error else "success",
        )
    said = ["\n\n".join(texts)] if texts else []
    if said or images:
        yield UserPromptPart([*said, *images] if images else said[0])


def _picture(image: Image) -> UserContent:
    with suppress(ValueError):
        if data := b64decode(image.base64):
            return BinaryContent(data, media_type=image.media_type)
    return "[An image that cannot be read.]"


def mark_stable_prefix(messages: list[ModelMessage]) -> None:
    """Put a cache point after the last results, since what follows may differ next time."""
    *results, last = messages[-1].parts
    if results and isinstance(last, UserPromptPart):
        said = [last.content] if isinstance(last.content, str) else last.content
        last.content = [CachePoint(), *said]


def _narrated(message: PromptMessage) -> PromptMessage:
    if message.role == "tool":
        return result_as_text(message)
    if not message.calls:
        return message
    calls = [f"[Called {call.tool} with {as_text(call.args)}]" for call in message.calls]
    return PromptMessage("assistant", "\n".join([message.text, *calls]).strip())


def result_as_text(result: PromptMessage) -> PromptMessage:
    """Return a tool's result as a user message, for a request that offers no tools."""
    text = f"[Result of {result.calls[0].tool}]\n{result.text}"
    return replace(result, role="user", text=text, calls=())


def _name(call: Action) -> str:
    return _NOT_IN_NAMES.sub("_", call.tool[:64]) or "unnamed"


def _arguments(call: Action) -> dict[str, Json]:
    if isinstance(call.args, dict):
        return call.args
    return {} if call.args is None else {"malformed_arguments": as_text(call.args)}
