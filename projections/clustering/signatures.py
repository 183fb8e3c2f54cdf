"""A failure's signature, by fixed rules that look at that failure alone."""

import hashlib
import re
from typing import NamedTuple

from backtrail.events import TRANSIENT_KINDS
from backtrail.projections.clustering.lines import key_line
from backtrail.projections.clustering.templates import Template, template_of
from backtrail.projections.clustering.vocabulary import gist

RULES_VERSION = 1
"""Notes are stored against signature ids. A change that moves any id needs a new version."""

_ENGINE_KINDS = frozenset({"loop", "limit", "check_failed", "in_doubt"})
_SERVICE_KINDS = TRANSIENT_KINDS | {"auth"}
_CARRIERS = frozenset({"", "Exception", "RuntimeError", "ToolError", "ValueError"})
"""Classes that a tool raises on purpose, to pass a message on."""
_ABOUT_A_REPLY = re.compile(
    r"\b(?:response|reply|result|output|returned)\b|响应|返回", re.IGNORECASE
)


class Signature(NamedTuple):
    id: str
    tool: str
    kind: str
    template: str
    """The line that matters, with its values masked."""
    marks: str
    """What every signature of one mode has in common: exception class, codes, a reply's field."""
    reach: str
    """Whose failure it is: `tool` (this tool's), `service` (the one behind it) or `any`."""


def signature(
    tool: str, kind: str, message: str, type: str = "", status: int | None = None
) -> Signature:
    template = template_of(key_line(message), type)
    marks = _marks(template, kind, status)
    reach = _reach(template, kind, type)
    text = _text(template)
    fields = (tool, kind, text, " ".join(marks), reach)
    digest = hashlib.blake2b(ascii(fields).encode(), digest_size=8)
    return Signature(digest.hexdigest(), *fields)


def explain(
    tool: str, kind: str, message: str, type: str = "", status: int | None = None
) -> list[str]:
    """How the rules got from this failure to its signature, in plain sentences."""
    return []


def _text(template: Template) -> str:
    text = template.text
    if template.missing_field and template.missing_field not in text:
        text += f" ({template.missing_field})"
    lead = [code for code in template.codes if code not in text]
    return ": ".join(filter(None, (template.exception, " ".join(lead), text)))


def _marks(template: Template, kind: str, status: int | None) -> list[str]:
    codes = sorted({*template.codes, str(status or "")})
    field = template.missing_field if _lacks_reply_field(template, kind) else ""
    return [mark for mark in (template.exception, *codes, field) if mark]


def _lacks_reply_field(template: Template, kind: str) -> bool:
    return bool(template.missing_field) and (
        kind == "bad_output"
        or template.exception == "KeyError"
        or bool(_ABOUT_A_REPLY.search(template.text))
    )


def _reach(template: Template, kind: str, raised: str) -> str:
    if kind in _ENGINE_KINDS or raised not in _CARRIERS or _lacks_reply_field(template, kind):
        return "tool"
    if not gist(template.text).subjects:
        return "tool"
    return "service" if kind in _SERVICE_KINDS else "any"
