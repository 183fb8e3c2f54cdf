"""Masking text that arrives in pieces, where a secret may be split between them."""

from itertools import takewhile
from operator import eq

from backtrail.tools.secrets.masking import mask, registered_phrases

_CONTEXT_CHARS = 8192  # a shape such as a private key is known by what came before


class StreamMask:
    """Masks streamed text, holding back whatever may be the start of a secret."""

    def __init__(self) -> None:
        self._sent = self._held = ""
        self._phrases = registered_phrases()

    def add(self, piece: str) -> str:
        """Add a piece, and return the whole words that are now safe to show."""
        self._held += piece
        if not (cut := _last_break(piece)):
            return ""
        cut += len(self._held) - len(piece)
        while (start := self._phrase_across(cut)) is not None:
            cut = _last_break(self._held[:start])
        return self._release(cut)

    def rest(self) -> str:
        return self._release(len(self._held))

    def _phrase_across(self, cut: int) -> int | None:
        for phrase in self._phrases:
            for start in range(max(cut - len(phrase) + 1, 0), cut):
                if phrase.startswith(self._held[start : start + len(phrase)]):
                    return start
        return None

    def _release(self, cut: int) -> str:
        sent, new, self._held = self._sent, self._held[:cut], self._held[cut:]
        after = mask(text := sent + new)
        self._sent = text[-_CONTEXT_CHARS:]
        if after is text:
            return new
        before = mask(sent)
        same = len(before) if after.startswith(before) else _common_length(before, after)
        return after[same:]


def _common_length(first: str, second: str) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _last_break(text: str) -> int:
    """Return the index after the last character that no key holds: a space, or non-ASCII."""
    return next((i for i in range(len(text), 0, -1) if not "!" <= text[i - 1] <= "~"), 0)
