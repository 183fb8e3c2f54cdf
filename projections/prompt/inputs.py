"""Reads a run's input as messages: one from the user, or a chat that began elsewhere."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from backtrail.events import Json
from backtrail.events.attachments import (
    Attachment,
    Document,
    labelled,
    stored_attachment,
    text_and_attachments,
)
from backtrail.events.values import Image, as_text

RESULT_HEADING = "[Result of "
_MEDIA_PARTS = "image", "image_url", "document", "file", "audio"
_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "tool": "user",
    "assistant": "assistant",
}


class InputMessage(NamedTuple):
    """One message of a run's input."""

    role: Literal["system", "user", "assistant"]
    text: str
    attachments: list[Attachment]


def input_messages(value: Json) -> list[InputMessage]:
    """Return the messages that an input stands for.

    A chat may be in OpenAI's or Anthropic's form. Its calls were made elsewhere, so they are told
    as text, which is valid whatever tools the agent has.
    """
    if value is None:
        return []
    if not (isinstance(value, list) and value and all(map(_is_message, value))):
        return [InputMessage("user", *text_and_attachments(value))]
    tools: dict[str, str] = {}
    messages = []
    for message in value:
        found: list[Attachment] = []
        text = "\n".join(filter(None, _lines(message, found, tools)))
        messages.append(InputMessage(_ROLES[message["role"]], text, found))
    return messages


def told_call(tool: str, args: Json) -> str:
    """Word a call as text."""
    return f"[Called {tool} with {as_text(args)}]"


def told_result(tool: str) -> str:
    """Word the heading of a result that is told as text."""
    return f"{RESULT_HEADING}{tool}]"


def _is_message(item: Json) -> bool:
    if not (isinstance(item, dict) and as_text(item.get("role")) in _ROLES):
        return False
    return "content" in item or "tool_calls" in item


def _lines(message: Json, found: list[Attachment], tools: dict[str, str]) -> Iterator[str]:
    if message["role"] == "tool":
        yield told_result(tools.get(as_text(message.get("tool_call_id")), "a tool"))
    for content in message.get("content"), message.get("tool_calls"):
        yield from _content(content, found, tools)


def _content(part: Json, found: list[Attachment], tools: dict[str, str]) -> Iterator[str]:
    match part:
        case None | {"type": "thinking" | "redacted_thinking"}:
            pass
        case list():
            for each in part:
                yield from _content(each, found, tools)
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            yield text
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            yield text
        case {"function": {"name": str(name), "arguments": args}} | {
            "type": "tool_use",
            "name": str(name),
            "input": args,
        }:
            tools[as_text(part.get("id"))] = name
            yield told_call(name, args)
        case {"type": "tool_result"}:
            yield told_result(tools.get(as_text(part.get("tool_use_id")), "a tool"))
            yield from _content(part.get("content"), found, tools)
        case _ if attachment := stored_attachment(part) or _attachment(part):
            yield labelled(attachment, found)
        case _:
            yield as_text(part)


def _attachment(part: Json) -> Attachment | None:
    match part:
        case {"source": {"type": "base64", "media_type": str(kind), "data": str(data)}}:
            pass
        case (
            {"image_url": {"url": str(url)} | str(url)}
            | {"file": {"file_data": str(url)}}
            | {"file_data": str(url)}
        ) if url.startswith("data:"):
            kind, _, data = url.removeprefix("data:").partition(";base64,")
        case {"type": str(kind)} if kind.removeprefix("input_") in _MEDIA_PARTS:
            data = ""  # a link or a sound, which a provider then refuses by this name
        case _:
            return None
    return Image(kind, data) if kind.startswith("image/") else Document(kind[:100], data)
