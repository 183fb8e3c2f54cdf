"""Reduces the line that matters to a template, and to the marks that must match exactly."""

import re
from functools import lru_cache
from typing import NamedTuple

from backtrail.projections.clustering.lines import EXCEPTION, LONGEST_LINE, Line
from backtrail.projections.clustering.masks import mask_enclosed, split_values
from backtrail.projections.clustering.vocabulary import VALUE, Gist, Role, gist

_LONGEST_TEMPLATE = 240

CLAUSE_END = re.compile(r"(: |[.!?;] | - |。|[:;,](?=[\u3040-\u9fff])|(?<=[\u3040-\u9fff])[:;,])")

_NAMED_EXCEPTION = re.compile(
    rf"(?<![\w'\"`])({EXCEPTION})(?: \[\w+\])?(?::|\((?=.)|\) |$)|occurred \(([A-Z][A-Za-z]+)\)"
)
_CLASS_PREFIX = re.compile(r"(?:\w+\.)*([A-Z]\w*)(?::|$)")
_ANY_EXCEPTION = frozenset({"Error", "Exception", "ToolError", "ToolException", "McpError"})
_SELF_EXPLAINING = frozenset(
    {"AssertionError", "IndentationError", "IndexError", "KeyError", "RecursionError"}
    | {"ReferenceError", "ZeroDivisionError", "ArrayIndexOutOfBoundsException"}
)
"""When a program dies of one of these, the class is the cause and the text is only its data."""

_WRAPPER = re.compile(
    r"(?:\w+ ){0,4}(?:calling|executing|invoking|running) (?:the )?\S+(?: \S+)?$"
    r"|(?:error (?:in|from) )?tool(?: \S+)?(?: call| execution)?(?: failed| error)?$",
    re.IGNORECASE,
)
_ADVICE = re.compile(
    r"\W*(?:(?:please|try|use|did you|do you|perhaps|maybe|see|note|hint|tip|available|supported"
    r"|valid|allowed|similar|make sure|ensure|for more|for further|you can|you may|if you"
    r"|visit|contact|consider|retry|request.?id|trace.?id|bitte|пожалуйста)\b|请(?!求))",
    re.IGNORECASE,
)

_NAME = r"""['"`]?(?!(?:in|from|for|is|was)\b)([A-Za-z_][\w.]{0,60})(?<!\.)['"`]?"""
_QUOTED_NAME = r"""['"`]([A-Za-z_][\w.]{0,60})['"`]"""
_FIELD = "(?:field|key|property)"
_MISSING_FIELD = re.compile(
    rf"\b(?:missing|no|lacks|without)(?: the| a)?(?: required| expected)? {_FIELD}s?:? {_NAME}"
    rf"|\b{_FIELD} {_NAME} (?:is |was )?(?:missing|required|not found)"
    rf"|{_QUOTED_NAME}(?: {_FIELD})?(?: is)? (?:a )?(?:missing|required)"
    rf"|(?<![\w.]){_NAME}: (?:field )?required|\b(?:missing|has no|lacks) {_QUOTED_NAME}"
    rf"|(?:缺少|缺失)(?:必填|必需)?字段:? ?{_NAME}",
    re.IGNORECASE | re.ASCII,
)
_ABOUT_A_REPLY = re.compile(
    r"\b(?:respon[sd]|reply|result|output|returned)|响应|返回", re.IGNORECASE
)
_ABOUT_A_REQUEST = re.compile(r"required|argument|param|input|request|必", re.IGNORECASE)


class Template(NamedTuple):
    text: str
    exception: str = ""
    codes: tuple[str, ...] = ()
    missing_field: str = ""
    """A field that a reply lacks. One that a request lacks is masked like any other argument."""


def template_of(line: Line, raised: str = "", about_reply: bool = False) -> Template:
    """`raised` is the class of the exception that carried the message, if that is known."""
    whole = line.text[:LONGEST_LINE].replace('\\"', "'")
    exception, start = _innermost_exception(whole, raised, line.from_program)
    if line.from_program and exception in _SELF_EXPLAINING:
        return Template("", exception)
    text, codes = split_values(whole[start:])
    earlier = split_values(whole[:start]).codes if start else ()
    return _template(text, exception, (*earlier, *codes, *line.codes), about_reply)


def _innermost_exception(text: str, raised: str, from_program: bool) -> tuple[str, int]:
    """Wrappers put their own words in front, so the last class that is named is the cause."""
    exception, start = raised.rpartition(".")[2], 0
    if from_program and (prefix := _CLASS_PREFIX.match(text)):
        exception, start = prefix[1], prefix.end()
    if "Error" in text or "Exception" in text or "occurred (" in text:
        for named in _NAMED_EXCEPTION.finditer(text, start):
            if (name := named[1] or named[2]) not in _ANY_EXCEPTION:
                exception, start = name, named.end()
    return "" if exception in _ANY_EXCEPTION else exception, start


@lru_cache(maxsize=1 << 14)
def _template(text: str, exception: str, codes: tuple[str, ...], about_reply: bool) -> Template:
    field = _missing_field(text.strip(), exception, about_reply)
    essence = _essence(mask_enclosed(text, keep=(*codes, field) if field else codes))
    return Template(essence, exception, tuple(dict.fromkeys(codes)), field)


def _missing_field(text: str, exception: str, about_reply: bool) -> str:
    if exception == "KeyError":
        found = re.fullmatch(_NAME, text)
    elif about_reply or _ABOUT_A_REPLY.search(text) or not _ABOUT_A_REQUEST.search(text):
        found = _MISSING_FIELD.search(text)
    else:
        return ""
    return found[found.lastindex or 0] if found else ""


def _essence(text: str) -> str:
    """The clauses that name the failure, without the wrapping before or the advice after."""
    pieces = [*CLAUSE_END.split(text), ""]
    kept = ""
    previous = Gist(())
    for clause, end in zip(pieces[::2], pieces[1::2], strict=True):
        said = gist(clause)
        if not kept and (said.empty or (_WRAPPER.match(clause) and not said.troubled)):
            continue
        if len(kept) > _LONGEST_TEMPLATE or (previous.troubled and _ADVICE.match(clause)):
            break
        introduced = kept.endswith((": ", ":"))
        if previous.complete and not (introduced and Role.DEFINITE in said.roles):
            kept += VALUE * introduced
            break
        kept += clause + end
        previous = previous if said.empty else said
    kept = (kept or text)[:_LONGEST_TEMPLATE].strip(" .:;,-。")
    return kept.rstrip(" )") if kept.count(")") > kept.count("(") else kept
