"""What a provider wants back with its own replies: thinking, signatures and item ids.

They are stored in `Thought.provider`, in this schema, so pydantic-ai's types stay out of the log.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

from pydantic import ValidationError
from pydantic_ai import ModelResponsePart, TextPart, ThinkingPart, ToolCallPart

from backtrail.engine.models.settings import Endpoint
from backtrail.events.base import Json, Record
from backtrail.events.values import map_text, storable
from backtrail.tools.secrets.masking import mask


class Part(Record):
    """One part of a reply. Text and calls are stored in events, so here they are placeholders."""

    kind: Literal["thinking", "text", "call"]
    thinking: str = ""
    length: int = 0
    """Of a text part."""
    id: str | None = None
    signature: str | None = None
    provider: str | None = None
    details: dict[str, Json] | None = None


class Signed(Record):
    """The stored parts of one reply, with the model and server that they came from."""

    model: str
    server: str
    parts: tuple[Part, ...]
    digest: str
    """Of the parts as they came, which shows whether masking has changed them since."""


@dataclass(frozen=True)
class Signer:
    """Stores a reply's signed parts, and gives them back only to the provider that made them."""

    name: str
    endpoint: Endpoint

    @property
    def _server(self) -> str:
        return f"{self.endpoint.api.name} {self.endpoint.host}"

    def keep(self, parts: Sequence[ModelResponsePart]) -> Json:
        kept = [part.model_dump(exclude_defaults=True) for p in parts if (part := _kept(p))]
        stored = storable(kept)
        # A digest of text that held a secret would let a reader of the log test guesses at it.
        if map_text(stored, mask) != stored:
            return None
        server = self._server
        return {"model": self.name, "server": server, "parts": stored, "digest": _digest(stored)}

    def own_parts(self, stored: Json) -> tuple[Part, ...] | None:
        """Return the stored parts, or None if they are another provider's or have changed."""
        if stored is None:
            return None
        try:
            signed = Signed.model_validate(stored)
        except ValidationError:
            return None  # a function model's, or an imported run's
        # One compatible server may front the models of many providers.
        same_vendor = signed.server == self._server and not self.endpoint.api.compatible
        is_own = signed.model == self.name or same_vendor
        return signed.parts if is_own and signed.digest == _digest(stored["parts"]) else None


def _kept(part: ModelResponsePart) -> Part | None:
    fields: dict[str, Json]
    if isinstance(part, ThinkingPart):
        fields = {"kind": "thinking", "thinking": part.content, "signature": part.signature}
    elif isinstance(part, TextPart):
        fields = {"kind": "text", "length": len(part.content)}
    elif isinstance(part, ToolCallPart):
        fields = {"kind": "call"}
    else:
        return None
    return Part(id=part.id, provider=part.provider_name, details=part.provider_details, **fields)


def _digest(parts: Json) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
