"""What a provider's errors mean, in the kinds that tools use."""

import re
from collections.abc import Mapping

from backtrail.events import Json, Kind
from backtrail.events.values import as_text
from backtrail.tools.classify import ClassifiedError, Failure, classify
from backtrail.tools.secrets.masking import mask

_NAMES: dict[Kind, str] = {
    "rate_limit": "RateLimited",
    "auth": "NotAuthorized",
    "not_found": "UnknownModel",
    "timeout": "Timeout",
    "network": "ConnectionFailed",
    "unavailable": "Unavailable",
    "invalid_input": "RequestRefused",
}
_LIBRARY_ERRORS: dict[str, tuple[Kind, str]] = {
    "ModelContextWindowExceededError": ("limit", "ContextWindowExceeded"),
    "ModelQuotaExceededError": ("limit", "QuotaExceeded"),
    "ModelRateLimitError": ("rate_limit", ""),
    "ModelAuthenticationError": ("auth", ""),
    "ModelNotFoundError": ("not_found", ""),
    "ModelTimeoutError": ("timeout", ""),
    "ModelConnectionError": ("network", ""),
    "ModelEmptyResponseError": ("network", ""),
    "ModelUnavailableError": ("unavailable", ""),
    "ModelRequestRejectedError": ("invalid_input", ""),
    "UserError": ("invalid_input", ""),
    "AgentRunError": ("unavailable", "ProviderError"),
}
_PHRASES: dict[str, tuple[Kind, str]] = {
    r"context_length_exceeded|exceed_context_size|(?:maximum|max) context length"
    r"|(?:prompt|input) is too long|input token count|exceeds? (?:the )?context (?:window|limit)": (
        "limit",
        "ContextWindowExceeded",
    ),
    # Some are a 429 that no waiting cures.
    r"insufficient_(?:quota|balance)|billing_(?:error|hard_limit)|credit balance is too low"
    r"|credit_balance_exhausted|(?:spend|usage)_limit_(?:exceeded|reached)|exceeded_current_quota"
    r"|reached your specified[^.]{0,20} usage limits"
    r'|"quotaId":"\w*PerDay': ("limit", "QuotaExceeded"),
    r'"code":"content_filter"': ("business_rule", "Refused"),
    r"API_KEY_INVALID|invalid_api_key": ("auth", ""),
    r"model_not_found|model identifier is invalid": ("not_found", ""),
    # Groq checks the model's calls itself.
    r"tool_use_failed|output_parse_failed": ("bad_output", "MalformedReply"),
}
_STATUS_IN_STREAM = {
    **dict.fromkeys(("invalid_request_error", "invalid_prompt"), 400),
    **dict.fromkeys(("authentication_error", "permission_error"), 401),
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded"), 429),
}
_RETRY_DELAY = re.compile(r'"retryDelay":"(\d+(?:\.\d+)?)s"')
_REFUSED = {
    "signatures": r"bound to a different conversation|(?:invalid|corrupted)[^.]{0,20}signature"
    r"|signature is not valid|invalid .data. in .redacted_thinking"
    r"|thinking. blocks[^.]{0,60}cannot be modified"
    r"|encrypted.content[^.]{0,80}not be (?:verified|decrypted)"
    r"|provided without its required",
    "thinking": r"(?s)^(?!.*(?:missing|must be passed|is required))"
    r".*\b(?:reasoning(?:_content)?|extra_content)\b",
    "no_thinking": r"missing .?reasoning_content|reasoning_content[^.]{0,40}(?:missing|passed)",
    "unsigned_calls": r"missing a .?thought_signature",
    "user_after_results": r"unexpected role .user. after role .tool",
    "stream": r"\b(?:stream(?:ing|_options)?|include_usage)\b",
    "tools": r"(?:not support|(?:unsupported|unknown|unrecognized) (?:param|field|request))"
    r"[^.]{0,40}\b(?:tools(?![\w[]|\.\d)|tool.(?:use|call|choice)|function.call)"
    r"|\b(?:tools|tool.(?:use|choice|calling)|function.calling)\b[^.]{0,40}"
    r"(?:not (?:supported|enabled|allowed|permitted|available)|unsupported|requires --)"
    r"|no endpoints found that support tool",
    "schema": r"response_format|json.schema|grammar",
}
_COMPLAINT_CHARS = 2_000


class ProviderError(Exception):
    """An error that a provider sent, as a reply of its own or inside a stream."""

    def __init__(
        self, body: Json, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        self.body, self.headers = body, headers
        self.status_code = status or _status_in_stream(body)


def _status_in_stream(error: Json) -> int | None:
    codes = (error.get("code"), error.get("type")) if isinstance(error, dict) else ()
    known = (_STATUS_IN_STREAM.get(code) if isinstance(code, str) else code for code in codes)
    return next((code for code in known if isinstance(code, int) and 400 <= code < 600), None)


def failure_of(error: Exception, host: str) -> Failure:
    """Classify an error from a request to the provider at `host`."""
    found = classify(error)
    if isinstance(error, ClassifiedError):
        return found
    body = getattr(error, "body", None)
    text = as_text(body) if isinstance(body, dict | list | str) else ""
    kind, name = _meaning(error, found, text)
    complaint = mask(_complaint(body) or text)[:_COMPLAINT_CHARS]
    message = found.message
    if found.status and found.status < 400:
        message = (
            f"HTTP {found.status}: {host} redirects the request. Set the URL that it leads to."
        )
    elif kind == "network":
        message = f"No whole reply came from {host}: {message}"
    elif complaint or isinstance(error, ProviderError):
        source = f"HTTP {found.status}" if found.status else f"{host} gave up on the reply"
        message = f"{source}: {complaint}"
    retry_after = getattr(error, "retry_after", None) or found.retry_after
    if not retry_after and (delay := _RETRY_DELAY.search(text)):
        retry_after = float(delay[1])
    return Failure(kind, name or _NAMES.get(kind, found.type), message, found.status, retry_after)


def _meaning(error: Exception, found: Failure, body: str) -> tuple[Kind, str]:
    for pattern, meaning in _PHRASES.items():
        if re.search(pattern, body, re.IGNORECASE):
            return meaning
    if found.status == 402:
        return "limit", "QuotaExceeded"
    bases = (base for base in type(error).__mro__ if base.__module__.startswith("pydantic_ai"))
    names = {base.__name__ for base in bases} - ({"AgentRunError"} if found.status else set())
    for name, meaning in _LIBRARY_ERRORS.items():
        if name in names:
            return meaning
    if found.kind == "bad_output":  # of the server, so there is nothing for the model to put right
        return "invalid_input" if found.status else "unavailable", ""
    return "unavailable" if isinstance(
        error, ProviderError
    ) and not found.status else found.kind, ""


def _complaint(body: object) -> str:
    """The sentence in an error's JSON. The rest holds request ids, which say nothing."""
    if isinstance(body, list):  # a validator's findings; each one's `input` may be the prompt
        found = (each for each in body if isinstance(each, dict))
        return "; ".join(_complaint(e) or f"{as_text(e.get('loc'))}: {e.get('msg')}" for e in found)
    if not isinstance(body, dict):
        return ""
    upstream = body["metadata"].get("raw") if isinstance(body.get("metadata"), dict) else None
    inner = upstream or body.get("message") or body.get("error") or body.get("detail")
    return inner if isinstance(inner, str) else _complaint(inner)


def refuses(failure: Failure, feature: str) -> bool:
    """Return whether the server said that it does not take this feature of a request."""
    # Of a stream, a 500 more likely means that it broke.
    statuses = (400, 404, 422, 500, 501) if feature in ("tools", "schema") else (400, 422, 501)
    if failure.status not in statuses or failure.kind == "bad_output":
        return False
    return bool(re.search(_REFUSED[feature], failure.message, re.IGNORECASE))
