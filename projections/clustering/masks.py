"""Masks what varies between failures of one cause, and keeps the codes that tell causes apart."""

import re
from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple

from backtrail.projections.clustering.vocabulary import UNSPACED, VALUE, gist

_LETTER = rf"[^\W{UNSPACED}]"
_BOUNDARY = rf"\s,;()\[\]{{}}<>\"'`“”„‘’«»、-】{UNSPACED}"
_PLAIN_VALUE = re.compile(
    rf"(?<![^{_BOUNDARY}=:])([^{_BOUNDARY}=:\d/\\@]*+[\d/\\@][^{_BOUNDARY}]*(?<![.:!?]))"
)
"""Anything with a digit, slash or @ in it: numbers, ids, times, paths, URLs and addresses."""

_CODE_SHAPE = re.compile(r"-?[A-Z]{0,5}-?\d[\dA-Z]{0,5}(?<!\d[A-Z])|\d{3}[A-Z]\d")
_CALLED_A_CODE = re.compile(
    r"(?:\b(?:errno|winerror|sqlstate|signal|error|err|status|http)[ =\[(#]{1,2}"
    r"|(?:\b(?:error|err|status|exit|return|response|with)[ _]?code|(?<![a-z] )\bcode"
    r"|\bstatus|\berrno|код(?: ошибки)?|fehlercode)\W{1,4}"
    r"|(?:错误码|状态码|错误代码|コード)\W{0,2})$",
    re.IGNORECASE,
)
_HTTP_STATUSES = frozenset(str(status.value) for status in HTTPStatus if status >= 300) | {"529"}
_REASONS = "|".join(sorted({status.phrase for status in HTTPStatus if status >= 300}))
_AFTER_STATUS = re.compile(
    rf"[ :(-]{{1,3}}(?:{_REASONS}|Unprocessable|(?:Client |Server )?Error)", re.IGNORECASE
)
_ANSWERED = re.compile(r"\b(?:returned|responded|replied|answered|(?:ed|ing) with)(?: an?)? $")
_CLAUSE_START = re.compile(r"(?:^|: |\()$")
_STATUS_END = re.compile(r"$|[:),]| - |\.$| [A-Z][a-z]")
_ANSWER_END = re.compile(r"$|\W*$|[:),.]| (?:[A-Z(-]|(?:for|from|on|at|after|when|while|to)\b)")
_VENDOR_CODE = re.compile(r"(?:ERR|ORA|PLS)[-_]?\d{2,5}")

# A quotation that never closes runs to the end of the line, so no pattern ever has to back up.
_QUOTED = (
    rf"""(?<!{_LETTER})(?:"[^"]*"?|[bu]?'(?:[^']|'(?={_LETTER}|<|\]\S))*'?|`[^`]*`?)"""
    r"|“[^”]*”?|„[^“]*“?|‘[^’]*’?|«[^»]*»?|「[^」]*」?|『[^』]*』?|【[^】]*】?|《[^》]*》?"
)


def _nested(opening: str, closing: str, depth: int = 4) -> str:
    inner = f"|{_nested(opening, closing, depth - 1)}" if depth else ""
    return rf"\{opening}(?:[^\{opening}\{closing}]+{inner})*\{closing}?"


_ENCLOSED = re.compile(
    rf"{_QUOTED}|{_nested('[', ']')}|{_nested('{', '}')}|(?<=[A-Za-z_]){_nested('(', ')')}"
    r"|<[A-Za-z_](?:[^<>]|<\*>){0,200}>"
)
_TOKEN = re.compile(rf"(?:<\*>|[^{_BOUNDARY}])+")
_COMPOUND = re.compile(r"\w(?:\.|::|==)\w|[\w=]:?<\*>|^\.\w")
_DATE_WORDS = re.compile(
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?(?:<\*> )?"
    r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6} <\*>"
    r"|(?<=<\*> )(?:[AP]M|UTC|GMT)\b"
)
_VALUES = re.compile(r"<\*>(?:[\s,;+*^%'\"-]*<\*>)+")
_LITERALS = frozenset({"True", "False", "None"})


class Split(NamedTuple):
    text: str
    """The line with its plain values masked, and its codes in place."""
    codes: tuple[str, ...]


def split_values(line: str) -> Split:
    """The quick first pass. What it leaves is the same for most failures, and so can be cached."""
    pieces = _PLAIN_VALUE.split(line)
    codes = []
    for index in range(1, len(pieces), 2):
        value = pieces[index]
        if len(value) < 12 and _is_code(pieces, index):
            codes.append(value)
        else:
            pieces[index] = VALUE
    return Split("".join(pieces), tuple(codes))


def _is_code(pieces: list[str], index: int) -> bool:
    """A code looks like any other number, so the words around it decide."""
    value = pieces[index]
    before = pieces[index - 1] if index == 1 else pieces[index - 2][-1] + pieces[index - 1]
    if value in _HTTP_STATUSES:
        after = pieces[index + 1] + VALUE * (index + 2 < len(pieces))
        if (
            _AFTER_STATUS.match(after)
            or (_ANSWERED.search(before[-20:]) and _ANSWER_END.match(after))
            or (_CLAUSE_START.search(before[-2:]) and _STATUS_END.match(after) and _is_lead(before))
        ):
            return True
    if _calls_it_a_code(before[-24:]):
        return bool(_CODE_SHAPE.fullmatch(value))
    return bool(_VENDOR_CODE.fullmatch(value))


def _is_lead(before: str) -> bool:
    """After "no such order:" a 404 is an order's number."""
    return not gist(before).states_cause


@lru_cache(maxsize=1 << 14)
def _calls_it_a_code(before: str) -> bool:
    return bool(_CALLED_A_CODE.search(before))


def mask_enclosed(text: str, keep: tuple[str, ...]) -> str:
    """The second pass: quotations, brackets, dotted names and dates, except for those to keep."""
    around = gist(_ENCLOSED.sub(" ", text))

    def enclosed(found: re.Match[str]) -> str:
        inside = found[0][1:-1] if not found[0][-1].isalnum() else found[0][1:]
        if inside in keep or (len(inside) < 40 and not set(keep).isdisjoint(inside.split())):
            return found[0]
        # Some tools quote the error itself, as in `failed: "no such user"`.
        if not around.states_cause and (around.empty or gist(inside[:200]).complete):
            return f" {_ENCLOSED.sub(VALUE, inside)} "
        if found[0].startswith("("):
            return "" if inside == "s" else "()"
        return VALUE

    def token(found: re.Match[str]) -> str:
        word = found[0].rstrip(".:!?")
        return (word if word in keep else _mask_word(word)) + found[0][len(word) :]

    text = _TOKEN.sub(token, _ENCLOSED.sub(enclosed, text))
    return " ".join(_VALUES.sub(VALUE, _DATE_WORDS.sub(VALUE, text)).split())


def _mask_word(word: str) -> str:
    key, equals, value = word.partition("=")
    if key.isidentifier() and equals and value[:1] not in ("", "="):
        return word if key in ("code", "status", "reason", "error") else f"{key}={VALUE}"
    if word in _LITERALS:
        return VALUE
    if not _COMPOUND.search(word):
        return word
    constant = re.split(r"\.|::", word)[-1]  # as in StatusCode.UNAVAILABLE
    return constant if constant.isupper() and len(constant) > 4 and VALUE not in word else VALUE
