"""The later passes of masking: quotations and brackets, then dotted names and dates.

`re` skips ahead quickly only if every branch of a pattern opens with a literal. So these match a
character first, and then look back at what came before it. Where that cannot be done, a cheaper
test for a hint comes first.
"""

import re

from backtrail.projections.clustering.values import BOUNDARY
from backtrail.projections.clustering.vocabulary import LETTER, VALUE, Gist, gist

_OPENS = rf"(?<!{LETTER}.)"
_REST_OF_SINGLE_QUOTES = rf"[^']*+(?:'(?={LETTER}|<|\]\S)[^']*+)*+'?"
# A quotation that never closes runs to the end of the line, so no pattern ever has to back up.
_QUOTED = (
    rf'"{_OPENS}[^"]*"?',
    rf"`{_OPENS}[^`]*`?",
    rf"'{_OPENS}{_REST_OF_SINGLE_QUOTES}",
    *(rf"{prefix}'(?<!{LETTER}..){_REST_OF_SINGLE_QUOTES}" for prefix in "bu"),
    *(f"{a}[^{z}]*{z}?" for a, z in ("“”", "„“", "‘’", "«»", "「」", "『』", "【】", "《》")),
)


def _nested(opening: str, closing: str, after: str = "", depth: int = 4) -> str:
    inner = f"|{_nested(opening, closing, depth=depth - 1)}" if depth else ""
    return rf"\{opening}{after}(?:[^\{opening}\{closing}]+{inner})*\{closing}?"


_BRACKETED = (
    _nested("[", "]"),
    _nested("{", "}"),
    _nested("(", ")", after="(?<=[A-Za-z_].)"),
    r"<(?:[A-Za-z_]|<\*> )(?:[^<>]|<\*>){0,200}>",
)
_ENCLOSED = re.compile(f"({'|'.join((*_QUOTED, *_BRACKETED))})")
_TOKEN = re.compile(rf"(?:<\*>|[^{BOUNDARY}])+")
_COMPOUND = re.compile(
    r"\.(?:(?<=\w.)|(?<!..))\w|::(?<=\w..)\w|==(?<=\w..)\w"  # a.b .env a::b a==b
    r"|<\*>(?:(?<=[\w=]...)|(?<=[\w=]:...))"  # a<*> a:<*>
    r"|:(?<=\w.)\w++:|\*\*\*(?<=\w...)"  # arn:aws:iam sk***yz
)
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_DATE_WORDS = re.compile(
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?(?:<\*> )?"
    rf"(?:{_MONTHS})[a-z]{{0,6}} <\*>"
    r"|(?<=<\*> )(?:[AP]M|UTC|GMT)\b"
)
_HINT_OF_A_DATE = re.compile(f"{_MONTHS}|AM|PM|UTC|GMT")
_NAMED_IN_WORDS = re.compile(
    r"\b(?:Dr|Mrs?|Ms|Prof)\.(?: [A-Z]\w+){1,3}"
    r"|(?:(?<=status is )|(?<=state is ))(?!un|in|miss|req)[a-z]+(?=[.,;]|$)"
)
_NAME_OF_A_MODEL = re.compile(
    r"(model (?=[a-z]++-(?!specific|level|based))"  # model acme-large
    r"|model(?:_name|_id)?: (?=[\w-]++(?:[,;]| \(|$)))[\w-]++"  # model: acme
)
_VALUES = re.compile(r"<\*>(?:[\s,;+*^%'\"-]*<\*>)+")
_LITERAL = re.compile("True|False|None")


def mask_enclosed(text: str, keep: tuple[str, ...]) -> str:
    """Mask quotations and brackets, except for those that hold something in `keep`."""
    pieces = _ENCLOSED.split(text)
    if len(pieces) == 1:
        return text
    around = gist(" ".join(pieces[::2]))
    pieces[1::2] = [_opened_or_masked(enclosed, around, keep) for enclosed in pieces[1::2]]
    return "".join(pieces)


def _opened_or_masked(enclosed: str, around: Gist, keep: tuple[str, ...]) -> str:
    """Some tools quote the error itself, as in `failed: "no such user"`."""
    may_open = not around.states_cause and (inside := _inside(enclosed)) not in keep
    if may_open and (around.empty or gist(inside[:200]).complete):
        return f" {_ENCLOSED.sub(lambda inner: _masked(inner[0], keep), inside)} "
    return _masked(enclosed, keep)


def _masked(enclosed: str, keep: tuple[str, ...]) -> str:
    if keep:
        inside = _inside(enclosed)
        if inside in keep or (len(inside) < 40 and not set(keep).isdisjoint(inside.split())):
            return enclosed
    if enclosed.startswith("("):
        return "" if _inside(enclosed) == "s" else "()"
    return VALUE


def _inside(enclosed: str) -> str:
    start = 2 if enclosed[0].isalpha() else 1  # as in b'...'
    return enclosed[start:] if enclosed[-1].isalnum() else enclosed[start:-1]


def mask_words(text: str, keep: tuple[str, ...]) -> str:
    """Mask dotted names, settings, dates, and names of people and models. Join adjacent values."""

    def token(found: re.Match[str]) -> str:
        word = found[0].rstrip(".:!?")
        return (word if word in keep else _mask_word(word)) + found[0][len(word) :]

    if _COMPOUND.search(text) or "=" in text or _LITERAL.search(text):
        text = _TOKEN.sub(token, text)
    if ". " in text or " is " in text:
        text = _NAMED_IN_WORDS.sub(VALUE, text)
    if "model" in text:
        text = _NAME_OF_A_MODEL.sub(rf"\1{VALUE}", text)
    if VALUE in text:
        if _HINT_OF_A_DATE.search(text):
            text = _DATE_WORDS.sub(VALUE, text)
        text = _VALUES.sub(VALUE, text)
    return " ".join(text.split())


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
