"""Masks what varies between failures of one cause, and keeps the codes that tell causes apart."""

import re
from http import HTTPStatus

from backtrail.projections.clustering.vocabulary import UNSPACED, VALUE, gist

_W = rf"[^\W{UNSPACED}]"
_RUN = rf"[^\s,;()\[\]{{}}<>\"'`{UNSPACED}、。]"

# A quotation that never closes runs to the end of the line, so no pattern ever has to back up.
_QUOTED = (
    rf"""(?<!{_W})(?:"(?:[^"\\]|\\.?)*"?|[bu]?'(?:[^']|'(?={_W}|\]\S))*'?|`[^`]*`?)"""
    r"|“[^”]*”?|„[^“]*“?|‘[^’]*’?|«[^»]*»?|「[^」]*」?|『[^』]*』?|【[^】]*】?|《[^》]*》?"
)


def _nested(opening: str, closing: str, depth: int = 4) -> str:
    inner = f"|{_nested(opening, closing, depth - 1)}" if depth else ""
    return rf"\{opening}(?:[^\{opening}\{closing}]+{inner})*\{closing}?"


_ENCLOSED = re.compile(
    rf"{_QUOTED}|{_nested('[', ']')}|{_nested('{', '}')}|(?<=[A-Za-z_]){_nested('(', ')')}"
    r"|<(?!\*>)[A-Za-z_/][^<>]*>"
)
_TOKEN = re.compile(rf"{_RUN}+")
_VARIES = re.compile(r"[\d/\\@=]|\w\.\w|\w::\w")
_DATE_WORDS = re.compile(
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?(?:<\*> )?"
    r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6} <\*>"
    r"|(?<=<\*> )(?:[AP]M|UTC|GMT)\b"
)
_VALUES = re.compile(r"<\*>(?:[\s,:;+*^%()\]}'\"-]*<\*>)+")
_LITERALS = frozenset({"True", "False", "true", "false"})

_STATUSES = "|".join(str(status.value) for status in HTTPStatus if status >= 300)
_REASONS = "|".join(sorted({status.phrase.split()[0] for status in HTTPStatus if status >= 300}))
_CODE = re.compile(
    # A number or code word that the text calls one: "errno 2", "error TS2304", "code=E42".
    r"(?:\b(?:errno|winerror|sqlstate|signal|error|err|status|http(?:/[\d.]+)?"
    r"|(?:error|err|status|exit|return|response|with)[ _]?code)[ =\[(#]{1,2}"
    r"|(?:\b(?:error|err|status|exit|return|response)[ _]?code|(?<![a-z] )\bcode|\bstatus|\berrno"
    r"|错误码|状态码|错误代码|コード|код(?: ошибки)?|fehlercode) ?[:= ] ?|错误码|状态码)"
    r"((?-i:-?[A-Z]{0,5}-?\d[\dA-Z]{0,5}))(?![\w/-]|[.:]\d)"
    # An HTTP status, known by its place or by the phrase that follows it.
    rf"|(?:^|(?<=: )|(?<=returned )|(?<=with )|(?<=\())({_STATUSES})"
    r"(?=$|[:),]| ?[-{]|\.(?!\d)| (?-i:[A-Z][a-z]))"
    rf"|(?<![\w./#-])({_STATUSES})(?=[ :(-]{{1,3}}(?-i:{_REASONS}|Client|Server)\b)"
    r"|\b((?-i:(?:ERR|ORA|PLS)[-_]?\d{2,5}))\b",
    re.IGNORECASE,
)


def codes_in(line: str) -> list[str]:
    """Status and error codes, which look like any other number once they are masked."""
    return [found[found.lastindex or 0] for found in _CODE.finditer(line)]


def mask(line: str, masked: list[str]) -> str:
    """The line with its values replaced. What was taken out is added to `masked`."""

    def hide(value: str) -> str:
        masked.append(value)
        return VALUE

    def enclosed(found: re.Match[str]) -> str:
        inside = found[0][1:].removesuffix(found[0][-1])
        if found[0] == "(s)":
            return ""
        if _is_the_message(inside, outside):
            return f" {_ENCLOSED.sub(lambda inner: hide(inner[0]), inside.replace(chr(92), ''))} "
        return hide(found[0])

    def token(found: re.Match[str]) -> str:
        word = found[0].rstrip(".:!?")
        key, equals, value = word.partition("=")
        if equals and key.isidentifier() and not _VARIES.search(key):
            kept = value if key in ("code", "reason", "error") and not _VARIES.search(value) else ""
            return f"{key}={kept or (value and hide(value))}{found[0][len(word) :]}"
        if word in _LITERALS or (_VARIES.search(word) and word != "="):
            return hide(word) + found[0][len(word) :]
        return found[0]

    outside = _ENCLOSED.sub(" ", line)
    text = _TOKEN.sub(token, _ENCLOSED.sub(enclosed, line))
    return " ".join(_VALUES.sub(VALUE, _DATE_WORDS.sub(VALUE, text)).split())


def _is_the_message(quoted: str, outside: str) -> bool:
    """Some tools quote the error itself, as in `failed: "no such user"`."""
    around = gist(outside)
    if around.states_cause:
        return False
    return (around.empty and len(quoted) < 200) or gist(quoted[:200]).states_cause
