"""Guesses the kind of an error that arrived as text alone."""

import re

from backtrail.events import Kind

_CUES: dict[Kind, str] = {
    "rate_limit": r"\b429\b|rate.?limit|too many requests",
    "timeout": r"timed? ?out|deadline",
    "auth": r"\b40[13]\b|unauthori|forbidden|permission denied",
    "network": r"connection|certificate verify",
    "not_found": r"\b404\b|not found|no such|does not exist",
    "unavailable": r"\b50[23]\b|unavailable",
    "invalid_input": r"\b4(00|22)\b|invalid|required|(syntax|type|value|name)error",
}


def guess_kind(message: str) -> Kind:
    """The kind that the message's wording suggests, or "unknown"."""
    text = message[-2000:].lower()
    return next((kind for kind, cue in _CUES.items() if re.search(cue, text)), "unknown")
