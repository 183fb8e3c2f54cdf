"""The first pass of masking: plain values go, and the codes that tell causes apart stay."""

import re
from functools import lru_cache

from backtrail.projections.clustering.vocabulary import UNSPACED, VALUE, gist

BOUNDARY = rf"\s,;()\[\]{{}}<>\"'`“”„‘’«»、-】{UNSPACED}"
_UP_TO_A_VALUE = re.compile(
    rf"((?:[^\d/\\@]*[{BOUNDARY}=:])?)([^\d/\\@]*+.[^{BOUNDARY}]*(?<![.:!?]))"
)
"""A value is anything with a digit, slash or @ in it: numbers, ids, times, paths and addresses."""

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


def split_values(line: str) -> tuple[str, tuple[str, ...]]:
    """Return the line with its plain values masked, and the codes left in it."""
    # With a value added at the end, each match starts where the last one ended, and none fails.
    pieces = _UP_TO_A_VALUE.split(f"{line} 0")
    between, values = pieces[1::3], pieces[2:-2:3]
    between[-1] = between[-1][:-1]
    text = VALUE.join(between)
    if not (any(map(_ANY_CODE.fullmatch, values)) and (places := _places_for_codes(*between))):
        return text, ()
    codes = {index: values[index] for index, shape in places if shape.fullmatch(values[index])}
    if codes:
        shown = [words + codes.get(index, VALUE) for index, words in enumerate(between[:-1])]
        text = "".join(shown) + between[-1]
    return text, tuple(codes.values())


@lru_cache(maxsize=1 << 12)
def _places_for_codes(*between: str) -> list[tuple[int, re.Pattern[str]]]:
    """Return where a code may stand, and its pattern there. Only context tells it from a number."""
    text = VALUE.join(between)
    unexplained = not gist(text).states_cause
    places = []
    position = 0
    for index, before in enumerate(between[:-1]):
        position += len(before)
        before = text[max(position - 80, 0) : position]
        position += len(VALUE)
        if _CALLED_A_CODE.search(before[-24:]):
            places.append((index, _ANY_CODE))
        elif _suits_a_status(before, text[position : position + 40]):
            places.append((index, _HTTP_STATUS))
        elif unexplained:
            places.append((index, _VENDOR_CODE))
    return places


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
