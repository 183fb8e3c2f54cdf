"""Describes a mode to people. Like the mode itself, this depends only on its set of signatures."""

import re
from collections import Counter

from backtrail.projections.clustering.providers import provider_cause
from backtrail.projections.clustering.signatures import Signature
from backtrail.projections.clustering.vocabulary import VALUE, WORD, Role, roles, words

_LONGEST_TITLE = 100
_LISTED = 3
_SAMPLE = 200
"""A large mode is described from this many of its signatures, the first in order of id."""
_SAYS_WHY = frozenset({Role.NEGATION, Role.BROAD, Role.DEFINITE, Role.OUTCOME})
_PLACEHOLDERS = re.compile(r"<\*>(?:[ ,:]*<\*>)*(?:\.\.\.|\(\))?")
_HTTP_CLIENT_ERROR = re.compile(  # as httpx and requests word it
    r"(?:HTTP\w+: )?(?:\w+ error '(?P<code>\d{3}) )?(?P<phrase>[\w ]{1,40})'? for url:? …"
    r"[:.]? ?(?P<detail>.*?)(?:\((?P<trailing_code>\d{3})\))?"
)


def title_of(mode: list[Signature]) -> str:
    """Return the mode's most typical template, with a placeholder for each word that varies."""
    if cause := _reworded_provider_cause(mode):
        return cause
    templates = _templates(mode)
    usual = _usual_words(templates)
    plainest = min(templates, key=lambda template: len(usual ^ _words_of(template)))
    title = plainest
    if not _is_reworded(_unusual_words(templates, usual)):
        title = WORD.sub(lambda word: word[0] if word[0].lower() in usual else VALUE, plainest)
    title = _without_http_wrapping(_PLACEHOLDERS.sub("…", title))
    if len(title) > _LONGEST_TITLE:
        title = title[: _LONGEST_TITLE - 2].rsplit(" ", 1)[0].rstrip(" ,.:…") + " …"
    return title if words(title) else "an error that gives no cause"


def reason_for(mode: list[Signature]) -> str:
    """Say in one sentence why these signatures are one mode."""
    templates = _templates(mode)
    differing = _unusual_words(templates, _usual_words(templates))
    reason = "These failures read the same once their values are masked"
    if _is_reworded(differing):
        reason = "These failures name one cause in different words"
    elif differing:
        reason += f", apart from words that name no cause ({_short_list(differing)})"
    if cause := _reworded_provider_cause(mode):
        reason = f"These failures say, in different words or codes, that {cause}"
    elif marks := mode[0].marks.split():
        reason += f", and all have {' and '.join(marks)}"
    if (tools := len({signature.tool for signature in mode})) > 1:
        reason += f"; {tools} tools report this cause"
    return f"{reason}."


def tools_of(mode: list[Signature]) -> str:
    """Name the mode's tools, or the first few of many."""
    return _short_list(sorted({signature.tool for signature in mode} - {""}))


def kind_of(mode: list[Signature]) -> str:
    """Return the kind that most signatures have, preferring any to "unknown"."""
    kinds = Counter(signature.kind for signature in mode)
    return min(kinds, key=lambda kind: (kind == "unknown", -kinds[kind], kind))


def _reworded_provider_cause(mode: list[Signature]) -> str:
    """The provider's cause that joined signatures which no other rule could."""
    if len({signature.marks for signature in mode}) == 1:
        return ""
    return next((cause.description for cause in map(provider_cause, mode) if cause), "")


def _is_reworded(differing: list[str]) -> bool:
    return any(roles(word) in _SAYS_WHY for word in differing)


def _without_http_wrapping(title: str) -> str:
    """The status, and whatever the reply adds to it."""
    if not (found := _HTTP_CLIENT_ERROR.fullmatch(title)):
        return title
    status = f"{found['code'] or found['trailing_code'] or ''} {found['phrase']}".lstrip()
    detail = found["detail"].strip()
    adds = not _words_of(detail) <= _words_of(status)
    return f"{status}: {detail}" if adds else status


def _templates(mode: list[Signature]) -> list[str]:
    return sorted({signature.template for signature in mode[:_SAMPLE]}, key=lambda t: (len(t), t))


def _usual_words(templates: list[str]) -> set[str]:
    counts = Counter(word for template in templates for word in _words_of(template))
    return {word for word, count in counts.items() if 2 * count > len(templates)}


def _unusual_words(templates: list[str], usual: set[str]) -> list[str]:
    return sorted({word for t in templates for word in words(t) if word.lower() not in usual})


def _words_of(template: str) -> set[str]:
    return {word.lower() for word in words(template)}


def _short_list(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
