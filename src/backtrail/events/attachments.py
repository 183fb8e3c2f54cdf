"""Pictures and documents inside a value: an input, a message or a tool's result."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Literal, TypeAlias

from backtrail.errors import InvalidInput
from backtrail.events.base import Json
from backtrail.events.values import Image, as_text

_DOCUMENT_FIELDS = {"media_type", "base64", "name", "type"}


@dataclass(frozen=True)
class Document:
    """A PDF or a text file. The model is given it whole, as a file."""

    media_type: str
    base64: str
    name: str = ""
    type: Literal["document"] = "document"
    """Tells its stored form from other objects."""

    @classmethod
    def of(cls, data: bytes, media_type: str = "application/pdf", name: str = "") -> "Document":
        """Return the document with these bytes."""
        return cls(media_type, b64encode(data).decode(), name)

    @property
    def is_text(self) -> bool:
        """Whether the media type is one of text, which any model can read."""
        kind = self.media_type.partition(";")[0]
        return kind.startswith("text/") or kind.endswith(("/json", "/xml", "/yaml"))


Attachment: TypeAlias = Image | Document


def stored_attachment(value: Json) -> Attachment | None:
    """Return the picture or document that a stored value stands for, if it is one."""
    if not (isinstance(value, dict) and "base64" in value and "media_type" in value):
        return None
    if not all(isinstance(item, str) for item in value.values()):
        return None
    if value.get("type") == "document" and value.keys() <= _DOCUMENT_FIELDS:
        return Document(**value)
    return Image(**value) if len(value) == 2 and value["media_type"].startswith("image/") else None


def detached(value: Json, found: list[Attachment]) -> Json:
    """Return the value with a label in place of each attachment, and add those to `found`."""
    if attachment := stored_attachment(value):
        return labelled(attachment, found)
    if isinstance(value, dict):
        return {key: detached(item, found) for key, item in value.items()}
    return [detached(item, found) for item in value] if isinstance(value, list) else value


def labelled(attachment: Attachment, found: list[Attachment]) -> str:
    """Add an attachment to `found`, and return its label, such as `[image 2]`."""
    found.append(attachment)
    number = sum(type(each) is type(attachment) for each in found)
    if isinstance(attachment, Image):
        return f"[image {number}]"
    return f"[document {number}{attachment.name and ': '}{attachment.name}]"


def text_and_attachments(value: Json) -> tuple[str, list[Attachment]]:
    """Return what a person sent as text, with its attachments labelled and listed beside it."""
    found: list[Attachment] = []
    rest = detached(value, found)
    if found and isinstance(rest, list):
        return "\n".join(map(as_text, rest)), found
    return as_text(rest), found


def message_fields(content: Json) -> dict[str, Json]:
    """Return the `text` and `attachments` of a message: one of those, or a list of them."""
    parts = content if isinstance(content, list) else [content]
    attachments = tuple(part for part in parts if not isinstance(part, str))
    if not all(map(stored_attachment, attachments)):
        raise InvalidInput(
            "A message must be a valid string, Image or Document, or a list of them."
        )
    text = "\n".join(part for part in parts if isinstance(part, str))
    return {"text": text, "attachments": attachments}
