"""Causes that every model provider has, and that each words and numbers in its own way."""

import re
from typing import NamedTuple

from backtrail.projections.clustering.signatures import ENGINE_KINDS, Signature

_ABSENT = r"(?:not found|not exist|not supported|not available|is invalid|decommissioned)"
_MEDIA = r"(?:file|mime|media|content|image) (?:type|format)"
_WRONG_KEY = "the API key is wrong"
_CAUSES = {
    "the prompt is longer than the model's context": (
        r"context (?:length|window|size|limit)|(?:prompt|input) (?:is )?too long(?! for (?:col|fi))"
        r"|(?:input|prompt) token(?:s| count).{0,30} exceed|reduce the length of the messages"
    ),
    "the provider has no such model": (
        rf"\bmodel(?: id| identifier| name)?:? (?:\S+ )?(?:is |was |does |has been )?{_ABSENT}"
        r"(?! (?:for|with|in|on) (?!api))|\b(?:invalid|unknown|no such|not a valid) model"
        r"(?: id| name)?(?:$|:| [(<])|not found for api version|^model: .*not found error"
    ),
    "the model does not take this type of content": (
        rf"^(?=.*(?:\bmodel\b|content block|invalid value|unsupported file))"
        rf".*(?:(?:unsupported|invalid|valid|valid file) {_MEDIA}|{_MEDIA}.{{0,20}} not supported"
        r"|(?:not|n't) support (?:the )?(?:image|video|audio|document|vision)"
        r"|content blocks are expected to be)"
    ),
    "the provider's content filter refused": r"content (?:filter|(?:management )?policy)",
    _WRONG_KEY: (
        r"(?:invalid|incorrect|wrong) (?:x-)?api.?key|api.?key (?:is )?(?:not valid|invalid)"
    ),
}
_PATTERNS = {cause: re.compile(pattern) for cause, pattern in _CAUSES.items()}
_HINT = re.compile("context|prompt|input|model|api|content|file|messages")


class ProviderCause(NamedTuple):
    """A cause that providers share. `tool` is set where each tool needs its own fix."""

    description: str
    tool: str


def provider_cause(signature: Signature) -> ProviderCause | None:
    """Return the well-known cause that a signature names, in whichever provider's words."""
    text = signature.template.lower().replace("_", " ")
    if signature.kind in ENGINE_KINDS or not _HINT.search(text):
        return None
    for cause, pattern in _PATTERNS.items():
        if pattern.search(text):
            return ProviderCause(cause, signature.tool if cause == _WRONG_KEY else "")
    return None
