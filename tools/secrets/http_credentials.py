"""Credentials in HTTP traffic, known by the name of the header or field that holds them.

This is stricter than `secrets.mask`, and can afford to be: it changes only records and error
messages, never a value that a tool or the model works with.
"""

import re
from typing import Any

from backtrail.tools.secrets.masking import looks_like_key, mask_bytes
from backtrail.tools.secrets.patterns import compiled, matcher

MASKED = b"[masked:credential]"

_NAME = (
    r"(?i:[\w.-]*(?:authorization|cookie|secret|passw(?:or)?d|passphrase|token|signature"
    r"|credential|assertion"
    r"|(?:api|access|app|auth|client|functions|private|secret|subscription)[-_]?key)"
    r"|(?:x-)?auth|pwd|sig)"
)
_FIELDS = (
    rf"^({_NAME}): (.+)",  # a header
    rf'"({_NAME})"\s*:\s*"((?:[^"\\]|\\.)+)',  # JSON
    rf"""(?:^|[?&#])({_NAME})=([^&#\s"'<>\\]+)""",  # a query or a form
    r"[?&](key)=([\w-]{16,})",
    rf'; name="({_NAME})"\r\n\r\n([^\r]+)',  # multipart
    rf"<(?:\w+:)?({_NAME})(?: [^<>]*)?>([^<]*[^<\s])",  # XML
    r"""(://)([^\s/?#"'<>]+)@""",
)
_CURSOR = re.compile(rb"(?i)page|next|cursor|continuation|sync|idempotency")
_REFERENCE = re.compile(rb"(?:\w+ )?\[secret:[\w.:-]+\]")
_MAX_ECHOES = 32

_matching_fields = matcher(_FIELDS)


class Scrubber:
    """Masks credentials in HTTP traffic, and remembers them, because servers quote them back."""

    def __init__(self) -> None:
        self.seen: set[bytes] = set()

    def header(self, name: str, value: str) -> str:
        return self.text(f"{name}: {value}").partition(": ")[2]

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="replace")).decode(errors="replace")

    def data(self, data: bytes) -> bytes:
        """Scrub a URL, a body of any type, or a message that quotes them."""
        for index in sorted(_matching_fields(data) or ()):
            data = compiled(_FIELDS[index]).sub(self._hide, data)
        for value in sorted(self.seen, key=len, reverse=True):
            data = data.replace(value, MASKED)
        return mask_bytes(data, note_escapes=False)

    def _hide(self, field: Any) -> bytes:
        whole: bytes = field[0]
        name, value = field.groups()
        if _CURSOR.search(name):
            return whole
        hidden = mask_bytes(value, note_escapes=False)
        if not _REFERENCE.fullmatch(hidden):
            hidden = MASKED
            token = value.partition(b";")[0].rpartition(b" ")[2]
            if looks_like_key(token.decode("latin-1")) and len(self.seen) < _MAX_ECHOES:
                self.seen.add(token)
        start, end = (at - field.start() for at in field.span(2))
        return whole[:start] + hidden + whole[end:]
