"""The error that a tool raises to say what went wrong."""

import math
from typing import get_args

from backtrail.events import Kind


class ToolError(Exception):
    """Raised by a tool to say what went wrong.

    `happened` says whether its write took effect: False (no part did) allows a retry, and True
    rules one out.
    """

    def __init__(
        self,
        message: str,
        kind: Kind = "unknown",
        *,
        status: int | None = None,
        retry_after: float | None = None,
        happened: bool | None = None,
    ) -> None:
        if kind not in get_args(Kind):
            raise ValueError(f"kind is {kind!r}, but must be one of {', '.join(get_args(Kind))}")
        if retry_after is not None and not math.isfinite(retry_after := float(retry_after)):
            raise ValueError(f"retry_after is {retry_after}, but must be a number of seconds")
        super().__init__(message)
        self.kind = kind
        self.status = None if status is None else int(status)
        self.retry_after = retry_after
        self.happened = happened
