"""What the errors of pydantic-ai and the SDKs mean, in the kinds that tools use."""

import re

from pydantic_ai import exceptions as known

from backtrail.events import Kind
from backtrail.events.values import as_text
from backtrail.tools.classify import Failure, classify
from backtrail.tools.secrets.masking import mask

_MEANINGS: tuple[tuple[type[Exception], Kind, str], ...] = (
    (known.ModelContextWindowExceededError, "limit", "ContextWindowExceeded"),
    (known.ModelQuotaExceededError, "limit", "QuotaExceeded"),  # a 429 that no waiting cures
    (known.ModelRateLimitError, "rate_limit", "RateLimited"),
    (known.ModelAuthenticationError, "auth", "NotAuthorized"),
    (known.ModelNotFoundError, "not_found", "UnknownModel"),
    (known.ModelTimeoutError, "timeout", "Timeout"),
    (known.ModelConnectionError, "network", "ConnectionFailed"),
    (known.ModelEmptyResponseError, "network", "ConnectionFailed"),
    (known.ModelUnavailableError, "unavailable", "Unavailable"),
    (known.ModelRequestRejectedError, "invalid_input", "RequestRefused"),
    (known.UserError, "invalid_input", "RequestRefused"),
)
_NO_TOOLS = re.compile(
    r"(?:not support|(?:unsupported|unknown|unrecognized) (?:param|field|request))"
    r"[^.]{0,40}\b(?:tools(?![\w[]|\.\d)|tool.(?:use|call|choice)|function.call)"
    r"|\b(?:tools|tool.(?:use|choice|calling)|function.calling)\b[^.]{0,40}"
    r"(?:not (?:supported|enabled|allowed|permitted|available)|unsupported|requires --)"
    r"|no endpoints found that support tool",
    re.IGNORECASE,
)
_NO_SCHEMA = re.compile(r"response_format|json.schema|grammar", re.IGNORECASE)
_NO_STREAM = re.compile(r"\b(?:stream(?:ing|_options)?|include_usage)\b", re.IGNORECASE)
_REFUSALS = 400, 404, 422, 500, 501
_COMPLAINT_CHARS = 2_000


def failure_of(error: Exception, host: str) -> Failure:
    """Classify an error from a request to the provider at `host`."""
    found = classify(error)
    kind, name = found.kind, found.type
    if isinstance(error, known.AgentRunError):
        kind, name = kind if found.status else "unavailable", "ProviderError"
    kind, name = next(((k, n) for cls, k, n in _MEANINGS if isinstance(error, cls)), (kind, name))
    if kind == "bad_output":  # of the server, so there is nothing for the model to put right
        kind = "invalid_input" if found.status else "unavailable"
    message = found.message
    if found.status and found.status < 400:
        message = (
            f"HTTP {found.status}: {host} redirects the request. Set the URL that it leads to."
        )
    elif kind == "network":
        name, message = "ConnectionFailed", f"No whole reply came from {host}: {message}"
    elif found.status and (complaint := _complaint(getattr(error, "body", None))):
        message = f"HTTP {found.status}: {mask(complaint)[:_COMPLAINT_CHARS]}"
    retry_after = getattr(error, "retry_after", None) or found.retry_after
    return Failure(kind, name, message, found.status, retry_after)


def _complaint(body: object) -> str:
    """The sentence in an error's JSON. The rest holds request ids, which say nothing."""
    if not isinstance(body, dict):
        return ""
    inner = body.get("message") or body.get("error") or body.get("detail")
    if isinstance(inner, list):  # a validator's findings; each one's `input` may be the prompt
        found = (each for each in inner if isinstance(each, dict))
        return "; ".join(f"{as_text(each.get('loc'))}: {each.get('msg')}" for each in found)
    return inner if isinstance(inner, str) else _complaint(inner)


def refuses_tools(failure: Failure) -> bool:
    """Return whether the server said that it does not support tool calls."""
    return failure.status in _REFUSALS and bool(_NO_TOOLS.search(failure.message))


def refuses_schema(failure: Failure) -> bool:
    """Return whether the server rejected the JSON Schema for the reply."""
    return failure.status in _REFUSALS and bool(_NO_SCHEMA.search(failure.message))


def refuses_streaming(failure: Failure) -> bool:
    """Return whether the server rejected streaming. A 500 more likely means a broken stream."""
    return failure.status in (400, 422, 501) and bool(_NO_STREAM.search(failure.message))
