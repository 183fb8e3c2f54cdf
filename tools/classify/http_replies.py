"""Read the HTTP reply that an exception carries, whichever library raised it."""

import json
import math
import re
import time
from contextlib import suppress
from datetime import UTC
from typing import Any, NamedTuple

from backtrail.tools.classify.known_errors import class_names
from backtrail.tools.execution.threads import start_in_thread
from backtrail.tools.secrets.http_credentials import Scrubber
from backtrail.tools.secrets.truncation import Capture

_BODY_BYTES = 65_536
_GIST_LENGTH = 500
_MESSAGE_FIELDS = ("message", "error_description", "detail", "error", "errors", "title")
_MARKUP = re.compile(r"(?is)<(script|style)\b.*?(?:</\1>|\Z)|<[^<>]*>")


class _ErrorReply(NamedTuple):
    status: int
    headers: dict[str, str]

    @property
    def retry_after(self) -> float | None:
        from email.utils import parsedate_to_datetime

        text = self.headers.get("retry-after", "")
        with suppress(ValueError):
            return max(0.0, float(text)) if math.isfinite(float(text)) else None
        with suppress(ValueError, OverflowError):
            date = parsedate_to_datetime(text)
            return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
        return None

    @property
    def is_throttled(self) -> bool:
        """Some APIs, GitHub's among them, answer 403 where others answer 429."""
        spent = self.headers.get("x-ratelimit-remaining") == "0"
        return self.status == 403 and (spent or "retry-after" in self.headers)


def reply_of(error: BaseException) -> _ErrorReply | None:
    """Return the status and headers of the HTTP error reply in an exception, if it has one."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        found = response.get("ResponseMetadata", {})
        statuses, headers = [found.get("HTTPStatusCode")], found.get("HTTPHeaders")
    else:
        names = ("status_code", "status", "http_status")
        statuses = [getattr(holder, name, None) for holder in (error, response) for name in names]
        headers = getattr(response, "headers", None) or getattr(error, "headers", None)
    for status in statuses:
        if isinstance(status, int) and 300 <= status < 600:
            pairs = headers.items() if headers and hasattr(headers, "items") else ()
            return _ErrorReply(int(status), {str(name).lower(): str(text) for name, text in pairs})
    return None


def gist_of_body(error: BaseException) -> str:
    """Return the part of the reply's body that says what was wrong, on one short line."""
    scrubber = Scrubber()
    request = getattr(getattr(error, "response", None), "request", None)
    for name, value in getattr(request, "headers", {}).items():
        scrubber.header(name, value)  # in case the reply quotes it
    text = scrubber.data(Capture(_BODY_BYTES, _body(error)).head()).decode(errors="replace").strip()
    if text.startswith("<"):
        text = _MARKUP.sub(" ", text)
    elif len(text) > _GIST_LENGTH:
        with suppress(ValueError, RecursionError):
            text = _message_in(json.loads(text))
    text = " ".join(text.split())
    return text if len(text) <= _GIST_LENGTH else text[:_GIST_LENGTH] + "…"


def _body(error: Any) -> bytes:
    if "urllib.HTTPError" in class_names(error):
        # Its body is still on the socket, and a slow server must not hold up the caller.
        with suppress(Exception):
            return start_in_thread(lambda: _drain(error), "error bodies").result(timeout=0.1)
    # In httpx and requests the public `content` would read an unread stream, or raise.
    content = getattr(getattr(error, "response", None), "_content", None)
    return content if isinstance(content, bytes) else b""


def _drain(reply: Any) -> bytes:
    with reply:
        return bytes(reply.read(4 * _BODY_BYTES))


def _message_in(value: object) -> str:
    if isinstance(value, dict):
        for field in _MESSAGE_FIELDS:
            if value.get(field):
                return _message_in(value[field])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
