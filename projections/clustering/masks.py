"""Masks what varies between failures of one cause, and keeps the codes that tell causes apart."""

import re
from functools import lru_cache

from backtrail.projections.clustering.vocabulary import LETTER, UNSPACED, VALUE, gist

_BOUNDARY = rf"\s,;()\[\]{{}}<>\"'`“”„‘’«»、-】{UNSPACED}"
_PLAIN_VALUE = re.compile(
    rf"(?<![^{_BOUNDARY}=:])([^{_BOUNDARY}=:\d/\\@]*+[\d/\\@][^{_BOUNDARY}]*(?<![.:!?]))"
)
"""Anything with a digit, slash or @ in it: numbers, ids, times, paths, URLs and addresses."""

_ANY_CODE = re.compile(r"[A-Z]{0,5}[-_]?\d{1,6}|\d\d[\dA-Z]{2}\d")
_CALLED_A_CODE = re.compile(
    r"(?:\b(?:errno|winerror|sqlstate|signal|error|err|status|http)[ =\[(#]{1,2}"
    r"|(?:\b(?:error|err|status|exit|return|response|with)[ _]?code|(?<![a-z] )\bcode"
    r"|\bstatus|\berrno|код(?: ошибки)?|fehlercode)(?: is| was)?\W{1,4}"
    r"|(?:错误码|状态码|错误代码|コード)\W{0,2})$",
    re.IGNORECASE,
)
_HTTP_STATUS = re.compile(r"30[1-478]|40\d|41[0-8]|42[1-9]|431|451|499|5[02]\d")
# Not taken from http.HTTPStatus, whose phrases change with Python's version and would move ids.
_REASON_PHRASE = re.compile(
    r"[ :(-]{1,3}(?:Moved|Bad [RG]|Unauthori[sz]ed|Payment Req|Forbidden|Not [FAIM]|Method Not"
    r"|Request [TE]|Conflict|Gone|Precondition|\w+ Too L|Unsupported|Unprocessable|Locked|Too Many"
    r"|Internal|Service Una|Gateway|Overloaded|(?:Client |Server )?Error)",
    re.IGNORECASE,
)
_ANSWERED = re.compile(r"\b(?:returned|responded|replied|answered|(?:ed|ing) with)(?: an?)? $")
_STATUS_END = re.compile(r"$|[:),]| - |\.$| [A-Z][a-z]")
_ANSWER_END = re.compile(r"$|[:),.]| (?:[A-Z(-]|(?:for|from|on|at|after|when|while|to)\b)")
_VENDOR_CODE = re.compile(r"ERR[-_]?\d{1,5}|E\d{3,5}")

# A quotation that never closes runs to the end of the line, so no pattern ever has to back up.
_QUOTED = (
    rf"""(?<!{LETTER})(?:"[^"]*"?|[bu]?'(?:[^']|'(?={LETTER}|<|\]\S))*'?|`[^`]*`?)"""
    r"|“[^”]*”?|„[^“]*“?|‘[^’]*’?|«[^»]*»?|「[^」]*」?|『[^』]*』?|【[^】]*】?|《[^》]*》?"
)


def _nested(opening: str, closing: str, depth: int = 4) -> str:
    inner = f"|{_nested(opening, closing, depth - 1)}" if depth else ""
    return rf"\{opening}(?:[^\{opening}\{closing}]+{inner})*\{closing}?"


_ENCLOSED = re.compile(
    rf"{_QUOTED}|{_nested('[', ']')}|{_nested('{', '}')}|(?<=[A-Za-z_]){_nested('(', ')')}"
    r"|<(?:[A-Za-z_]|<\*> )(?:[^<>]|<\*>){0,200}>"
)
_TOKEN = re.compile(rf"(?:<\*>|[^{_BOUNDARY}])+")
_COMPOUND = re.compile(r"\w(?:\.|::|==)\w|[\w=]:?<\*>|^\.\w")
_DATE_WORDS = re.compile(
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?(?:<\*> )?"
    r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6} <\*>"
    r"|(?<=<\*> )(?:[AP]M|UTC|GMT)\b"
)
_NAMED_IN_WORDS = re.compile(
    r"\b(?:Dr|Mrs?|Ms|Prof)\.(?: [A-Z]\w+){1,3}"
    r"|(?:(?<=status is )|(?<=state is ))(?!un|in|miss|req)[a-z]+(?=[.,;]|$)"
)
_VALUES = re.compile(r"<\*>(?:[\s,;+*^%'\"-]*<\*>)+")
_LITERAL = re.compile("True|False|None")


def split_values(line: str) -> tuple[str, tuple[str, ...]]:
    """The quick first pass: the line with its plain values masked, and the codes left in it.

    The words between the values recur, so whatever is learned from them is cached.
    """
    pieces = _PLAIN_VALUE.split(line)
    text, places = _places_for_codes(tuple(pieces[::2]))
    if not places:
        return text, ()
    codes = {index: pieces[index] for index, shape in places if shape.fullmatch(pieces[index])}
    if codes:
        pieces[1::2] = [codes.get(index, VALUE) for index in range(1, len(pieces), 2)]
        text = "".join(pieces)
    return text, tuple(codes.values())


@lru_cache(maxsize=1 << 12)
def _places_for_codes(between: tuple[str, ...]) -> tuple[str, list[tuple[int, re.Pattern[str]]]]:
    """A code looks like any other number, so the words around it decide what it may look like."""
    text = VALUE.join(between)
    unexplained = len(between) > 1 and not gist(text).states_cause
    places = []
    position = 0
    for index, before in enumerate(between[:-1]):
        position += len(before)
        before = text[max(position - 80, 0) : position]
        position += len(VALUE)
        if _CALLED_A_CODE.search(before[-24:]):
            places.append((2 * index + 1, _ANY_CODE))
        elif _suits_a_status(before, text[position : position + 40]):
            places.append((2 * index + 1, _HTTP_STATUS))
        elif unexplained:
            places.append((2 * index + 1, _VENDOR_CODE))
    return text, places


def _suits_a_status(before: str, after: str) -> bool:
    # "404 Not Found" is a status wherever it stands, but "order 404 not found" is about an order.
    phrase = _REASON_PHRASE.match(after)
    if phrase and not (phrase[0].islower() and before[-2:-1].isalpha()):
        return True
    if _ANSWERED.search(before) and _ANSWER_END.match(after):
        return True
    # After "no such order: " a 404 is an order's number.
    opens_clause = not before or before.endswith((": ", "("))
    return opens_clause and bool(_STATUS_END.match(after)) and not gist(before).states_cause


def mask_enclosed(text: str, keep: tuple[str, ...]) -> str:
    """The second pass: quotations, brackets, dotted names and dates, except for those to keep."""

    def quoted(found: re.Match[str]) -> str:
        inside = _inside(found[0])
        if inside in keep or (len(inside) < 40 and not set(keep).isdisjoint(inside.split())):
            return found[0]
        if found[0].startswith("("):
            return "" if inside == "s" else "()"
        return VALUE

    def enclosed(found: re.Match[str]) -> str:
        # Some tools quote the error itself, as in `failed: "no such user"`.
        inside = _inside(found[0])
        if (
            inside not in keep
            and not around.states_cause
            and (around.empty or gist(inside[:200]).complete)
        ):
            return f" {_ENCLOSED.sub(quoted, inside)} "
        return quoted(found)

    def token(found: re.Match[str]) -> str:
        word = found[0].rstrip(".:!?")
        return (word if word in keep else _mask_word(word)) + found[0][len(word) :]

    outside, count = _ENCLOSED.subn(" ", text)
    if count:
        around = gist(outside)
        text = _ENCLOSED.sub(enclosed, text)
    if _COMPOUND.search(text) or "=" in text or _LITERAL.search(text):
        text = _TOKEN.sub(token, text)
    if ". " in text or " is " in text:
        text = _NAMED_IN_WORDS.sub(VALUE, text)
    if VALUE in text:
        text = _VALUES.sub(VALUE, _DATE_WORDS.sub(VALUE, text))
    return " ".join(text.split())


def _inside(enclosed: str) -> str:
    return enclosed[1:] if enclosed[-1].isalnum() else enclosed[1:-1]


def _mask_word(word: str) -> str:
    key, equals, value = word.partition("=")
    if key.isidentifier() and equals and value[:1] not in ("", "="):
        return word if key in ("code", "status", "reason", "error") else f"{key}={VALUE}"
    if _LITERAL.fullmatch(word):
        return VALUE
    if not _COMPOUND.search(word):
        return word
    last = re.split(r"\.|::", word)[-1]  # as in StatusCode.UNAVAILABLE or httpx.ReadTimeout
    names_cause = (last.isupper() and len(last) > 4) or (last[:1].isupper() and gist(last).troubled)
    return last if names_cause and VALUE not in word else VALUE
