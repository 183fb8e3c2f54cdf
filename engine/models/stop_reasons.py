"""The providers' reasons for stopping. Only a reply that stops for a known good one is whole."""

from backtrail.events import Error
from backtrail.events.errors import make_error

_CALLED = {"tool_calls", "tool_call", "tool_use", "function_call"}
_ENDED = {"stop", "stop_sequence", "end", "end_turn", "eos", "eos_token", "complete", "completed"}
_CUT = {
    "length",
    "max_tokens",
    "max_output_tokens",
    "model_length",
    "model_context_window_exceeded",
}
_WITHHELD = {
    *("content_filter", "refusal", "safety", "recitation", "blocklist", "prohibited_content"),
    *("spii", "image_safety", "sensitive", "content_filtered", "guardrail_intervened"),
}
_GARBLED = {"error", "malformed_function_call", "unexpected_tool_call"}
_NOT_YET = {"null", "none", "unknown", "finish_reason_unspecified"}
"""What some servers put in each chunk before the last."""


def weight(stop: str) -> int:
    """Rank a reason. Of several in one stream the heaviest holds, so no `stop` hides a `length`."""
    reason = stop.lower()
    ranks = (("",), _NOT_YET, _ENDED, _CALLED)
    return next((rank for rank, reasons in enumerate(ranks) if reason in reasons), len(ranks))


def unfinished(stop: str, has_calls: bool) -> Error | None:
    """Return why a reply that stopped for this reason cannot be used, or None if it can."""
    reason = stop.lower()
    if reason in _ENDED or (reason in _CALLED and has_calls):
        return None
    if reason in _WITHHELD:
        return make_error("thought", "business_rule", "Refused", "The provider withheld the reply.")
    if reason in _CUT:
        message = "The reply was cut off at the limit that max_tokens sets. It must be shorter."
        return make_error("thought", "bad_output", "Truncated", message)
    if reason in _GARBLED | _CALLED:
        message = "The provider could not make sense of the reply."
        return make_error("thought", "bad_output", "MalformedReply", message)
    message = f"The reply stopped before its end, for the reason {stop[:60]}."
    return make_error("thought", "bad_output", "Unfinished", message)
