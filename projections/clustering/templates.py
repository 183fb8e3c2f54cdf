"""Reduces the line that matters to a template, and to the marks that must match exactly."""

import re
from typing import NamedTuple

from backtrail.projections.clustering.lines import EXCEPTION, Line
from backtrail.projections.clustering.masks import codes_in, mask
from backtrail.projections.clustering.vocabulary import VALUE, Role, gist

LONGEST_TEMPLATE = 240

CLAUSE_END = re.compile(r"(: |[.!?;] | - |[。;]|:(?=[^\x00-\x7f])|(?<=[^\x00-\x7f])[:,])")

_NAMED_EXCEPTION = re.compile(rf"(?<![\w'\"`])({EXCEPTION})(?: \[(\w+)\])?(?::|\((?=.)|$)")
_CLASS_PREFIX = re.compile(r"(?:\w+\.)*([A-Z]\w*)(?::|$)")
_ANY_EXCEPTION = frozenset({"Error", "Exception", "ToolError", "ToolException", "McpError"})
_SELF_EXPLAINING = frozenset(
    {"AssertionError", "IndentationError", "IndexError", "KeyError", "RecursionError"}
    | {"ZeroDivisionError", "ArrayIndexOutOfBoundsException", "IndexOutOfBoundsException"}
)
"""When a program dies of one of these, the class is the cause and the text is only its data."""

_ADVICE = re.compile(
    r"\W*(?:please|try|use|did you|do you|perhaps|maybe|see|note|hint|tip|available|supported"
    r"|valid|allowed|similar|make sure|ensure|for more|for further|you can|you may|run|check|if"
    r"|visit|contact|consider|retry|request.?id|trace.?id|bitte|пожалуйста)\b|请",
    re.IGNORECASE,
)

_NAME = r"""['"`]?([A-Za-z_][\w.]{0,60})(?<!\.)['"`]?"""
_QUOTED_NAME = r"""['"`]([A-Za-z_][\w.]{0,60})['"`]"""
_FIELD = "(?:field|key|property)"
_MISSING_FIELD = re.compile(
    rf"\b(?:missing|no|lacks|without)(?: the| a)?(?: required| expected)? {_FIELD}s?:? {_NAME}"
    rf"|\b{_FIELD} {_NAME} (?:is |was )?(?:missing|required)"
    rf"|{_QUOTED_NAME}(?: {_FIELD})?(?: is|:)? (?:a |field )?(?:missing|required)"
    rf"|\bmissing {_QUOTED_NAME}|(?:缺少|缺失)(?:必填|必需)?字段:? ?{_NAME}",
    re.IGNORECASE,
)


class Template(NamedTuple):
    text: str
    exception: str
    codes: tuple[str, ...]
    missing_field: str
    masked: tuple[str, ...]


def template_of(line: Line, raised: str) -> Template:
    """`raised` is the class of the exception that carried the message, if that is known."""
    exception, text = _innermost_exception(line, raised)
    if line.from_program and exception in _SELF_EXPLAINING:
        return Template("", exception, (), "", (text,) if text else ())
    masked: list[str] = []
    codes = tuple(dict.fromkeys(codes_in(line.text)))
    field = _missing_field(exception, text)
    return Template(_essence(mask(text, masked)), exception, codes, field, tuple(masked))


def _innermost_exception(line: Line, raised: str) -> tuple[str, str]:
    """Wrappers put their own words in front, so the last class that is named is the cause."""
    exception, text = raised.rpartition(".")[2], line.text
    if line.from_program and (prefix := _CLASS_PREFIX.match(text)):
        exception, text = prefix[1], text[prefix.end() :]
    whole = text
    for named in _NAMED_EXCEPTION.finditer(whole):
        if named[1] not in _ANY_EXCEPTION:
            exception, text = named[1], whole[named.end() :]
    return "" if exception in _ANY_EXCEPTION else exception, text.strip()


def _missing_field(exception: str, text: str) -> str:
    found = re.fullmatch(_NAME, text) if exception == "KeyError" else _MISSING_FIELD.search(text)
    name = found[found.lastindex or 0] if found else ""
    return "" if name in ("in", "from", "for", "named", "found", "is") else name


def _essence(text: str) -> str:
    """The clauses that name the failure, without the wrapping before or the advice after."""
    pieces = [*CLAUSE_END.split(text), ""]
    kept = ""
    finished = False
    for clause, end in zip(pieces[::2], pieces[1::2], strict=True):
        said = gist(clause)
        if not kept and said.empty:
            continue
        if kept and _ADVICE.match(clause) and gist(kept).troubled:
            break
        if finished and not (kept.endswith(": ") and Role.DEFINITE in said.roles):
            kept += VALUE if kept.endswith(": ") else ""
            break
        kept += clause + end
        finished = said.complete or len(kept) > LONGEST_TEMPLATE
    return (kept or text)[:LONGEST_TEMPLATE].strip(" .:;,-。")
