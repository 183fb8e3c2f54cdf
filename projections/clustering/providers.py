"""Causes that every model provider has, and that each words and numbers in its own way."""

import re
from typing import NamedTuple

from backtrail.projections.clustering.signatures import ENGINE_KINDS, Signature

_ABSENT = r"(?:not found|not exist|not supported|not available|is invalid|decommissioned)"
_MEDIA = r"(?:file|mime|media|content|image) (?:type|format)"
_WRONG_KEY = "the API key is wrong"
_RATE_LIMIT = "the provider's rate limit is reached"
_NO_CREDIT = "the provider's account is out of credit"
_OF_ONE_ACCOUNT = frozenset({_WRONG_KEY, _RATE_LIMIT, _NO_CREDIT})
_CAUSES = {
    "the prompt is longer than the model's context": (
        r"context (?:length|window|size|limit)|(?:prompt|input) (?:is )?too long(?! for (?:col|fi))"
        r"|(?:input|prompt) token(?:s| count).{0,30} exceed|reduce the length of the messages"
    ),
    "the provider has no such model": (
        rf"\bmodel(?: id| identifier| name)?:? (?:\S+ )?(?:is |was |does |has been )?{_ABSENT}"
        r"(?! (?:for|with|in|on) (?!api))|\b(?:invalid|unknown|no such|not a valid) model"
        r"(?: id| name)?(?:$|:| [(<])|not found for api version|(?:^|> )model: .*not found error"
    ),
    "the model does not take this type of content": (
        rf"^(?=.*(?:\bmodel\b|content block|invalid value|unsupported file))"
        rf".*(?:(?:unsupported|invalid|valid|valid file) {_MEDIA}|{_MEDIA}.{{0,20}} not supported"
        r"|(?:not|n't) support (?:the )?(?:image|video|audio|document|vision)"
        r"|content blocks are expected to be)"
    ),
    "the provider's content filter refused": r"content (?:filter|(?:management )?policy)",
    "the model cannot call tools": (
        r"(?:not|n't) support (?:tools|tool (?:use|calling)|function calling)(?! (?:in|with|for) )"
        r"|(?:tool use|(?:tool|function) calling) is not (?:supported|enabled)(?! with )"
    ),
    "a tool call in the prompt has no result": (
        r"no tool output found for|ids were found without|must be followed by tool messages"
        r"|number of function (?:response parts|calls and responses)"
    ),
    _RATE_LIMIT: r"rate limit.*\b(?:tokens|requests) per (?:min|hour|day)",
    _NO_CREDIT: r"credit balance is too low|exceeded your current quota|insufficient credits",
    _WRONG_KEY: (
        r"(?:invalid|incorrect|wrong) (?:x-)?api.?key|api.?key (?:is )?(?:not valid|invalid)"
    ),
}
_PATTERNS = {cause: re.compile(pattern) for cause, pattern in _CAUSES.items()}
_HINT = re.compile(
    "context|prompt|input|model|api|content|file|messages|tools|tool [cou]|function|ids were"
    "|rate limit|credit|quota"
)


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
            return ProviderCause(cause, signature.tool if cause in _OF_ONE_ACCOUNT else "")
    return None
