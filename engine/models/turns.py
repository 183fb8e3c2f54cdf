"""A conversation as alternating turns, in a form that the strictest server takes.

Each call has a valid name, an object of arguments, and an id that no other call has.
"""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from backtrail.engine.models.signed import Part
from backtrail.events import Action, Json
from backtrail.events.attachments import Attachment, Document
from backtrail.events.values import as_text
from backtrail.projections.prompt.inputs import RESULT_HEADING
from backtrail.projections.prompt.messages import PromptMessage
from backtrail.tools.classify import ClassifiedError, Failure

_WELL_FORMED_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_TEXT, _CALL = Part.model_construct(kind="text"), Part.model_construct(kind="call")


class Result(NamedTuple):
    """A call's result."""

    id: str
    tool: str
    text: str
    is_error: bool
    attachments: list[Attachment]


class UserTurn(NamedTuple):
    """The results of the model's calls, and then whatever else it is told."""

    results: list[Result]
    text: str
    attachments: list[Attachment]

    def after_results(self) -> list[str | Attachment]:
        """Return the user's part, for an API whose results hold only text."""
        said: list[str | Attachment] = []
        for result in self.results:
            if result.attachments:
                said += [f"[Attached to the result of {result.id}]", *result.attachments]
        return said + self.said()

    def said(self) -> list[str | Attachment]:
        """Return the user's text and attachments."""
        return [self.text, *self.attachments] if self.text else [*self.attachments]


class ReplyPart(NamedTuple):
    """A part of the model's turn: its stored fields, with its text or its call."""

    stored: Part
    text: str = ""
    call_id: str = ""
    tool: str = ""
    arguments: Json = None


class CallIds:
    """Gives calls unique ids. Each depends only on earlier calls, so the prefix stays the same."""

    def __init__(self, earlier: "CallIds | None" = None) -> None:
        self._earlier: set[str] = earlier._taken if earlier else set()
        self._taken: set[str] = set()
        self._latest: dict[str, str] = {}

    def assign(self, action: Action, is_signed: bool) -> str:
        """A signed call keeps an id of any form, since its signature may refer to it."""
        wire_id, number = action.provider_id, len(self._taken) + len(self._earlier)
        if not (is_signed or _WELL_FORMED_ID.fullmatch(wire_id)):
            wire_id = ""
        while not wire_id or wire_id in self._taken or wire_id in self._earlier:
            number += 1
            wire_id = f"call{number:05}"  # Mistral takes nine letters and digits, nothing else
        self._taken.add(wire_id)
        self._latest[action.call_id] = wire_id
        return wire_id

    def of(self, action: Action) -> str:
        return self._latest[action.call_id]


def reply_parts(
    message: PromptMessage, stored: Sequence[Part], ids: CallIds
) -> Iterator[ReplyPart]:
    """Yield an assistant's message, laid out as its `stored` parts say."""
    layout = list(stored)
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
        if part.kind == "thinking":
            yield ReplyPart(part, part.thinking)
        elif part.kind == "call":
            call = next(calls)
            call_id = ids.assign(call, is_signed=part is not _CALL)
            yield ReplyPart(part, "", call_id, _name(call), _arguments(call))
        else:
            end = len(text) if index == last_text else part.length
            piece, text = text[:end], text[end:]
            if piece.strip():
                yield ReplyPart(part, piece)


def user_turn(messages: Iterable[PromptMessage], ids: CallIds, takes: Sequence[str]) -> UserTurn:
    """Join what comes between two replies. `takes` lists the media types that the API accepts.

    A person's attachment that cannot be sent is refused. A tool's becomes a note, so that no
    result can stop a run.
    """
    results, texts, attached = [], [], []
    for message in messages:
        text, sendable = message.text, []
        attachments: tuple[Attachment, ...] = (*message.images, *message.documents)
        for attachment in attachments:
            if not (fault := _fault(attachment, takes)):
                sendable.append(attachment)
            elif message.role == "tool" or message.text.startswith(RESULT_HEADING):
                text += f"\n[{fault}]"
            else:
                accepted = ", ".join(takes)
                advice = f"{fault} It takes {accepted} and text in UTF-8, each given as data."
                raise ClassifiedError(Failure("invalid_input", "UnsupportedAttachment", advice))
        if message.role == "tool":
            call = message.calls[0]
            results.append(Result(ids.of(call), _name(call), text, message.is_error, sendable))
        else:
            texts.append(text)
            attached += sendable
    return UserTurn(results, "\n\n".join(filter(str.strip, texts)), attached)


def document_text(document: Document) -> str:
    """Return a text document's content under its name, for an API that takes no such file."""
    return f"[Document {document.name}".strip() + f"]\n{b64decode(document.base64).decode()}"


def _fault(attachment: Attachment, takes: Sequence[str]) -> str:
    is_text = isinstance(attachment, Document) and attachment.is_text
    if not (is_text or attachment.media_type in takes):
        return f"This model cannot be sent an attachment of type {attachment.media_type[:100]}."
    with suppress(ValueError):
        if data := b64decode(attachment.base64, validate=True):
            if is_text:
                data.decode()
            return ""
    return f"This model cannot be sent an empty or damaged {type(attachment).__name__.lower()}."


def _name(call: Action) -> str:
    return _NOT_IN_NAMES.sub("_", call.tool[:64]) or "unnamed"


def _arguments(call: Action) -> dict[str, Json]:
    if isinstance(call.args, dict):
        return call.args
    return {} if call.args is None else {"malformed_arguments": as_text(call.args)}
