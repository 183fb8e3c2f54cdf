"""A reply as it streams in. Every API's stream is folded into one of these, once."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

from backtrail.engine.models import lenient, stop_reasons
from backtrail.events import Json

_OPENINGS = "{", '"{', "```"
_SURROGATE = re.compile("[\ud800-\udfff]")
_RANDOM_ID_CHARS = 20
_ECHO_CHARS = 20
"""Shorter text may repeat itself by chance, as `666` does."""


@dataclass(eq=False)
class Piece:
    """Some thinking, some text, or a call. `fragments` add up to its text or its arguments."""

    kind: Literal["thinking", "text", "call"]
    fragments: list[str] = field(default_factory=list)
    id: str | None = None
    signature: str | None = None
    details: dict[str, Json] | None = None
    provider: str | None = None
    tool: str = ""
    call_id: str = ""
    index: object = None
    announced_again: bool = False
    """A call's name came once more after its arguments, so more arguments are another call's."""

    @property
    def text(self) -> str:
        text = "".join(self.fragments)
        if text.isascii() or not _SURROGATE.search(text):
            return text
        # A server that counts in UTF-16 may cut a character in two.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    @property
    def is_whole(self) -> bool:
        """Whether a call's arguments so far are an object."""
        ends = self.fragments and self.fragments[-1].rstrip()[-1:] in '}"`'
        return bool(ends and self.text.strip()) and isinstance(lenient.arguments(self.text), dict)

    @property
    def arguments(self) -> dict[str, Json] | str:
        """A call's arguments, or their text if it has no single reading."""
        found = lenient.arguments(self.text)
        if isinstance(found, dict):
            return found
        if (repeated := lenient.repeated_object(self.text)) is not None:
            return repeated
        if all(later.startswith(each) for each, later in pairwise(self.fragments)):
            return lenient.arguments(self.fragments[-1])  # each held all the text so far
        *earlier, last = self.fragments
        before = lenient.arguments("".join(earlier))
        is_sent_again = isinstance(before, dict) and lenient.arguments(last) in (before, {})
        return before if is_sent_again else found


@dataclass
class Tokens:
    """What a reply used. `input` includes the tokens read from the cache and written to it."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int | None = None
    """Those of the writes that are kept for an hour, which costs more."""


class Draft:
    """Gathers a reply's parts in order, and mends the ways in which servers garble calls."""

    def __init__(self, on_text: Callable[[str], None], tools: Collection[str] = ()) -> None:
        self.pieces: list[Piece] = []
        self.stop = ""
        """Why the reply ended, in the provider's word. Empty until it has."""
        self.refusal = ""
        self.model = ""
        self.tokens = Tokens()
        self.tier: object = None
        """The service tier or speed that the reply is billed at, such as `flex` or `fast`."""
        self.tools = tools
        self._on_text = on_text
        self._by_index: dict[object, Piece] = {}
        self._last_call: Piece | None = None

    def stop_for(self, reason: object) -> None:
        """Note a reason for stopping, if there is one. A stream may give several."""
        if reason:
            self.stop = max(self.stop, str(reason), key=stop_reasons.weight)

    def open(self, piece: Piece) -> Piece:
        """Add a new piece at the end."""
        self.pieces.append(piece)
        return piece

    def write(self, kind: Literal["thinking", "text"], text: str, id: str | None = None) -> Piece:
        """Add to the last piece if it is of this kind and id, or else to a new one."""
        last = self.pieces[-1] if self.pieces else None
        if last is None or last.kind != kind or last.id != id:
            last = self.open(Piece(kind, id=id))
        self.extend(last, text)
        return last

    def extend(self, piece: Piece, text: str) -> None:
        """Add to a piece of thinking or text."""
        if not isinstance(text, str):
            raise TypeError("expected text")
        piece.fragments.append(text)
        if text and piece.kind == "text":
            self._on_text(text)

    def call(self, index: object, call_id: object, name: object, arguments: Json) -> Piece:
        """Add a fragment of a call. Any of its fields may be missing, repeated or reused."""
        call_id, name = str(call_id or ""), str(name or "")
        text = arguments or ""
        if not isinstance(text, str):
            text = json.dumps(arguments)
        call = self._owner(index, call_id, name)
        if call and name and name != call.tool and self._goes_on_naming(call, call_id, name):
            call.tool = name = call.tool + name
        if call is None or _starts_another(call, call_id, name, text):
            earlier, call = call, self.open(Piece("call", index=index))
            if earlier and not name:
                call.tool, call.call_id = earlier.tool, earlier.call_id
        elif name and not text and call.is_whole:
            call.announced_again = True
        self._by_index[index] = self._last_call = call
        call.call_id, call.tool = call.call_id or call_id, call.tool or name
        if call.fragments == ["{}"] and text.strip():  # it stood in for the arguments to come
            call.fragments.clear()
        if text:
            call.fragments.append(text)
        return call

    def _owner(self, index: object, call_id: str, name: str) -> Piece | None:
        call, last = self._by_index.get(index), self._last_call
        if name or last is None:
            return call
        if call_id and not (call and call.call_id == call_id):
            return next((p for p in reversed(self.pieces) if p.call_id == call_id), call)
        return call or (None if last.is_whole else last)

    def _goes_on_naming(self, call: Piece, call_id: str, name: str) -> bool:
        if call.fragments or call_id not in ("", call.call_id) or call.tool in self.tools:
            return False
        return any(tool.startswith(call.tool + name) for tool in self.tools)

    def forget_calls(self) -> None:
        """Drop the calls so far, since the server has now listed them all."""
        self.pieces = [piece for piece in self.pieces if piece.kind != "call"]
        self._by_index, self._last_call = {}, None

    def finished(self) -> list[Piece]:
        """Return the pieces, without empty calls, and without what was only sent again."""
        kept: list[Piece] = []
        calls: dict[str, list[Piece]] = {}
        for piece in self.pieces:
            if piece.kind == "call":
                alike = calls.setdefault(piece.tool, [])
                if not (piece.tool or piece.fragments) or any(_repeats(piece, c) for c in alike):
                    continue
                alike.append(piece)
            elif piece.kind == "text":
                piece.fragments = _without_echo(list(filter(None, piece.fragments)))
            kept.append(piece)
        return kept if calls else _without_commentary(kept)


def _without_commentary(pieces: list[Piece]) -> list[Piece]:
    """OpenAI's models may remark on their work, or give the answer twice, before the final one."""
    phases = [piece.details and piece.details.get("phase") for piece in pieces]
    if "commentary" not in phases or "final_answer" not in phases:
        return pieces
    # Without its id, which is refused when the items before it are missing.
    final = zip(pieces, phases, strict=True)
    return [replace(piece, id=None) for piece, phase in final if phase == "final_answer"]


def _without_echo(fragments: list[str]) -> list[str]:
    """Some servers end with all of the text again, and some send all so far in each chunk."""
    if len(fragments) < 3 or len(last := fragments[-1]) < _ECHO_CHARS:
        return fragments
    grows = len(fragments[0]) < len(last) and all(b.startswith(a) for a, b in pairwise(fragments))
    return [last] if grows or last == "".join(fragments[:-1]) else fragments


def _starts_another(call: Piece, call_id: str, name: str, text: str) -> bool:
    if name and call.tool and name != call.tool:
        return True
    if not ((name and call.tool) or call.announced_again):
        return False
    if text and not text.lstrip().startswith(_OPENINGS):
        return False
    if call_id and call.call_id and call_id != call.call_id:
        return True
    is_filler = call_id == call.call_id != "" and "{}" in (text.strip(), call.text)
    return bool(text) and not is_filler and call.is_whole


def _repeats(call: Piece, earlier: Piece) -> bool:
    """Whether a call is an earlier one, sent again.

    With one index and id, equal calls are the same. So they are with one random id, where a short
    one may be a constant. Otherwise a server that streams its calls gives a repeat away by sending
    it whole.
    """
    if call.call_id and earlier.call_id and call.call_id != earlier.call_id:
        return False
    same_index, same_id = call.index == earlier.index, call.call_id == earlier.call_id != ""
    is_random = len(call.call_id.replace(call.tool, "")) >= _RANDOM_ID_CHARS
    came_whole = len(call.fragments) == 1 < len(earlier.fragments)
    if not ((same_id and (same_index or is_random)) or (came_whole and (same_index or same_id))):
        return False
    return lenient.canonical(call.arguments) == lenient.canonical(earlier.arguments)
