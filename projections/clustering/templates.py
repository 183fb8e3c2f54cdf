"""Reduces the line that matters to a template, and to the marks that must match exactly."""

import re
from functools import lru_cache
from typing import NamedTuple

from backtrail.events.base import GAVE_UP
from backtrail.projections.clustering.fields import faulty_field, without_indexes
from backtrail.projections.clustering.lines import CLASS_NAME, LONGEST_LINE, Line, names_a_class
from backtrail.projections.clustering.masks import mask_enclosed, mask_words
from backtrail.projections.clustering.values import split_values
from backtrail.projections.clustering.vocabulary import VALUE, gist

_LONGEST_TEMPLATE = 240

_IN_CJK = r"(?:(?=[\u3040-\u9fff])|(?<=[\u3040-\u9fff].))"
CLAUSE_END = re.compile(
    rf"(: |\. |! |\? |; | - |。|:{_IN_CJK}|;{_IN_CJK}|,{_IN_CJK}|, (?=please |try |make sure ))"
)

# It opens with a character class, which lets the search skip ahead.
_NAMED_EXCEPTION = re.compile(
    r"([A-Z](?<![\w'\"`].)\w{0,70}+)(?:(?<=Error)|(?<=Exception))(?: \[\w+\])?(?::|\((?=.)|\) |$)"
)
_NAMED_BY_A_CLOUD_SDK = re.compile(r"error occurred \(([A-Z][A-Za-z]+)\)")
_CLASS_PREFIX = re.compile(rf"({CLASS_NAME})(?::|$)")
_QUOTED_KEY = re.compile(r"""\s*('[^' ]*')(?:\)|\.? )""")
_BARE_KEY = re.compile(r"'\w[\w-]*'")
_ANY_EXCEPTION = frozenset({"Error", "Exception", "ToolError", "ToolException", "McpError"})
_SELF_EXPLAINING = frozenset(
    {"AssertionError", "IndentationError", "IndexError", "KeyError", "RecursionError"}
    | {"ReferenceError", "ZeroDivisionError", "ArrayIndexOutOfBoundsException"}
)
"""When a program dies of one of these, the class is the cause and the text is only its data."""
_FREE_TEXT = frozenset({GAVE_UP, "Rejected", "DidNotHappen"})
"""Backtrail's own causes whose text is a model's or a person's remark."""

_WRAPPER = re.compile(
    r"(?:\w++ ){0,4}(?:calling|executing|invoking|running) |.{0,60} the following"
    r"|(?:error (?:in|from) |the )?tool(?: \S+)?(?: call| execution)?(?: failed| error)?$",
    re.IGNORECASE,
)
_ANNOUNCES = re.compile(r"(?:error|exception|failed|failure): $", re.IGNORECASE)
_ADVICE = re.compile(
    r"\W*(?:(?:please|try|use|did you|do you|perhaps|maybe|see|note|hint|tip|available|supported"
    r"|valid|allowed|similar|make sure|ensure|for more|for further|you can|you may|if you"
    r"|visit|contact|consider|retry|request.?id|trace.?id|bitte|пожалуйста)\b|请(?!求))",
    re.IGNORECASE,
)


class Template(NamedTuple):
    """An error's masked text, with the marks that tell its cause from others."""

    text: str
    exception: str = ""
    codes: tuple[str, ...] = ()
    reply_field: str = ""
    """The field that is missing from a reply, or wrong in it."""


def template_of(line: Line, raised: str = "", about_reply: bool = False) -> Template:
    """Mask a line's values. `raised` is the class of the exception that carried it, if known."""
    if raised in _FREE_TEXT:
        return Template("", raised)
    whole = line.text[:LONGEST_LINE].replace('\\"', "'")
    exception, start = _innermost_exception(whole, raised, line.from_program)
    if line.from_program and exception in _SELF_EXPLAINING:
        return Template("", exception)
    if not exception and whole.endswith("'") and (bare := _bare_key(whole)) is not None:
        exception, start = "KeyError", bare
    said = whole[start:]
    if exception == "KeyError" and (key := _QUOTED_KEY.match(said)):
        said = key[1]  # Frameworks add their own words after it.
    said = without_indexes(said) if about_reply else said
    text, codes = split_values(said)
    earlier = split_values(whole[:start])[1] if start else ()
    return _template(text, exception, (*earlier, *codes, *line.codes), about_reply)


def _bare_key(text: str) -> int | None:
    """Where the key starts in `Error: 'sku'`, which is how a `KeyError` reads without its class."""
    *wrapping, key = CLAUSE_END.split(text)[::2]
    if not _BARE_KEY.fullmatch(key) or gist(key).troubled:
        return None
    return len(text) - len(key) if all(map(_is_wrapping, wrapping)) else None


def _is_wrapping(clause: str) -> bool:
    said = gist(clause)
    return said.empty or (not said.states_cause and bool(_WRAPPER.match(clause)))


def _innermost_exception(text: str, raised: str, from_program: bool) -> tuple[str, int]:
    """Wrappers put their own words in front, so the last class that is named is the cause."""
    exception, start = raised.rpartition(".")[2], 0
    if from_program and (prefix := _CLASS_PREFIX.match(text)):
        exception, start = prefix[1].rpartition(".")[2], prefix.end()
    if "occurred (" in text and (named := _NAMED_BY_A_CLOUD_SDK.search(text, start)):
        exception, start = named[1], named.end()
    if names_a_class(text[start:]):
        for named in _NAMED_EXCEPTION.finditer(text, start):
            before = text[: named.start()]
            if before.count("`") % 2 or before.lower().endswith(
                ("raise ", "throw ")
            ):  # only quoted
                continue
            if named[1] not in _ANY_EXCEPTION:
                exception, start = named[1], named.end()
            elif named.start() == 0 and named[0].endswith(":"):
                start = named.end()
    return "" if exception in _ANY_EXCEPTION else exception, start


@lru_cache(maxsize=1 << 12)
def _template(text: str, exception: str, codes: tuple[str, ...], about_reply: bool) -> Template:
    field = faulty_field(text.strip(), exception, about_reply)
    keep = (*codes, field) if field else codes
    clauses = _cause_clauses(mask_enclosed(text, keep), keep)
    return Template(clauses, exception, tuple(dict.fromkeys(codes)), field)


@lru_cache(maxsize=1 << 12)
def _cause_clauses(text: str, keep: tuple[str, ...]) -> str:
    """The clauses that name the failure, without the wrapping before or the advice after."""
    text = mask_words(text, keep)
    pieces = [*CLAUSE_END.split(text), ""]
    kept = ""
    previous = gist("")
    complaints = 0
    for clause, end in zip(pieces[::2], pieces[1::2], strict=True):
        said = gist(clause)
        if not kept and _is_wrapping(clause):
            continue
        if kept.endswith((": ", ":")):
            if previous.complete and not (said.definite or _ANNOUNCES.search(kept)):
                kept += VALUE
                break
        elif previous.complete or complaints > 1 or (complaints and _ADVICE.match(clause)):
            break
        kept += clause + end
        complaints += said.troubled
        previous = previous if said.empty else said
    kept = (kept or text)[:_LONGEST_TEMPLATE].strip(" .:;,-。")
    unclosed = kept.count("(") - kept.count(")")
    return kept + ")" if unclosed > 0 else kept.rstrip(" )") if unclosed else kept
