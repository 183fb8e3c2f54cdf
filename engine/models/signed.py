"""What a provider wants back with its own replies: thinking, signatures and item ids.

They are stored in `Thought.provider`, in this schema, so no library's types enter the log.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

from pydantic import ValidationError

from backtrail.engine.models.draft import Piece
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

    def detail(self, name: str) -> Json:
        """Return one of the provider's own fields, or None."""
        return self.details.get(name) if self.details else None


class Signed(Record):
    """The stored parts of one reply, with the model and server that they came from."""

    model: str
    server: str
    parts: tuple[Part, ...]
    digest: str
    """Of the parts as they came, which shows whether masking has changed them since."""
    prefix: str | None = None
    """The digest of the prompt that the reply was to. Version 0.1 stored none."""


@dataclass(frozen=True)
class Signer:
    """Stores a reply's signed parts, and gives them back only to the provider that made them."""

    name: str
    server: str
    one_vendor: bool
    """False for a server that may front the models of many providers."""

    def keep(self, pieces: Sequence[Piece], prefix: str) -> Json:
        """Return what to store of a reply, or None if its events say it all."""
        if not any(p.kind == "thinking" or p.id or p.signature or p.details for p in pieces):
            return None
        parts = storable([_stored(piece) for piece in pieces])
        # A digest of text that held a secret would let a reader of the log test guesses at it.
        if map_text(parts, mask) != parts:
            return None
        origin = {"model": self.name, "server": self.server, "prefix": prefix}
        return origin | {"parts": parts, "digest": _digest(parts)}

    def own(self, stored: Json) -> Signed | None:
        """Return the stored parts, or None if they are another provider's or have changed."""
        if stored is None:
            return None
        try:
            signed = Signed.model_validate(stored)
        except ValidationError:
            return None  # a function model's, or an imported run's
        is_own = signed.model == self.name or (self.one_vendor and signed.server == self.server)
        return signed if is_own and signed.digest == _digest(stored["parts"]) else None


def is_first_release(stored: Json) -> bool:
    """Return whether a reply's parts were stored before prompts' digests were."""
    return isinstance(stored, dict) and "digest" in stored and "prefix" not in stored


def _stored(piece: Piece) -> dict[str, Json]:
    fields = {
        "kind": piece.kind,
        "thinking": piece.kind == "thinking" and piece.text,
        "length": piece.kind == "text" and len(piece.text),
        "id": piece.id,
        "signature": piece.signature,
        "provider": piece.provider,
        "details": piece.details,
    }
    return {name: value for name, value in fields.items() if value}


def _digest(parts: Json) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
