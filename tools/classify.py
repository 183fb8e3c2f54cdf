"""The one mapping from exceptions, HTTP statuses and exit codes to error kinds."""

from typing import Literal, NamedTuple

from backtrail.events import Kind
from backtrail.tools.errors import ToolError


class Failure(NamedTuple):
    kind: Kind
    type: str
    message: str
    status: int | None = None
    retry_after: float | None = None
    effect: Literal["none", "unknown", "failed", "made"] = "failed"


def classify(error: BaseException) -> Failure:
    name = type(error).__name__
    try:
        failure = Failure("unknown", name, str(error))
    except Exception:
        failure = Failure("unknown", name, name)
    if isinstance(error, ToolError):
        failure = Failure(error.kind, name, failure.message, error.status, error.retry_after)
        if error.happened is not None:
            return failure._replace(effect="made" if error.happened else "none")
        if error.kind in ("timeout", "network", "unavailable", "in_doubt"):
            return failure._replace(effect="unknown")
        return failure._replace(effect="none" if error.kind == "rate_limit" else "failed")
    if isinstance(error, TimeoutError):
        return failure._replace(kind="timeout", effect="unknown")
    if isinstance(error, ConnectionError):
        refused = isinstance(error, ConnectionRefusedError)
        return failure._replace(kind="network", effect="none" if refused else "unknown")
    return failure
