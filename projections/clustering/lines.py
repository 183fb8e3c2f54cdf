"""Finds the line that matters in a traceback, a program's output or an error body."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from backtrail.projections.clustering.bodies import (
    open_body,
    open_document,
    open_printed,
    without_markup,
    without_transport,
)
from backtrail.projections.clustering.programs import without_programs
from backtrail.projections.clustering.values import split_values
from backtrail.projections.clustering.vocabulary import VALUE, gist

_READ_AT_EACH_END = 16_000
"""Errors stand at the start or the end of long output, so the middle is never read."""
LONGEST_LINE = 2_000
_DEEPEST_BODY = 4

CLASS_NAME = r"(?:(?:\w+\.)+\w+|[A-Z]\w*)"
_EXCEPTION = r"(?:[A-Z]\w{0,60})?(?:Error|Exception)\b"

_WHOLE = "it is the whole message"
_STRUCTURE = re.compile(r"[\n<={(\\]")
"""A text with none of these, as most are, has no lines to choose from and no body to open."""
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z])?")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_TRACEBACK = "Traceback (most recent call last)"
_RAISED = re.compile(rf"\n({CLASS_NAME}(?::.*|$))\n?(.*)", re.MULTILINE)
_RAISED_IN_NOTEBOOK = re.compile(rf"\n({_EXCEPTION}(?::.*|$))\n?(.*)", re.MULTILINE)
_EXCEPTION_LINE = re.compile(
    r"(?:\| |<ref \*\d+> |Uncaught |Caused by: |\[cause\]: |Exception in thread \"[^\"]*\" )?"
    rf"((?:[\w$]++\.)*{_EXCEPTION}(?: \[\w+\])?(?::.*|$))"
)
_PYTEST_LINE = re.compile(r"E {3,}(.*)")
_FRAME = re.compile(
    r"at \S.*[\d)]( \{)?$|File (?:\"|\S+:\d+$)|Cell In|Input In|-+> *\d|[\^~ ]+$|\d+ +\|"
)
_CARET = re.compile(r"(?:.{0,60}:\d+: )?[\s|.~-]*+\^[\^~-]*+(?: +(\w.*))?")
_ERROR_LINE = re.compile(
    r"(?:^|[:\])] |\d )(?:fatal error|error|fatal|panic|critical)(?:\[\w+\]| [A-Z]*\d+)?[:\]]"
    r"|^(?-i:E: |FAIL|(?:\S++ ){0,3}\[?(?:ERROR|FATAL)\b)|^npm (?:err!|error) |^\d+:\d+ +error "
    r"|^(?:error|fatal)\b| panicked at ",
    re.IGNORECASE,
)
_HINT_OF_AN_ERROR = re.compile("err|e: |exception|fa[it]|panic|critical")
_NOISE = re.compile(
    r"(?:\S++ ){0,2}\[?(?:\w*warn(?:ing)?|notice|note|hint|(?-i:INFO|DEBUG))[:\]]"
    r"|(?:\S++ ){0,2}(?-i:WARN|WARNING|INFO|DEBUG) |npm (?:warn|notice)|usage:|Traceback ",
    re.IGNORECASE,
)
_EXIT = re.compile(
    r"\W*+(?:\w++ ){0,4}(?:exit|return)(?:ed with|ed)?[ _]?(?:code|status)\W{1,3}(\d{1,3})\W*",
    re.IGNORECASE,
)
_LABEL = re.compile(r"(?:\w++ ){0,3}(?:error|exception|failed)[:.] +(.+)", re.IGNORECASE)
_STACK_IN_A_REPR = re.compile(r"\\n +(?:File|at) ")
_DIAGNOSTIC = re.compile(r"[\w./-]+: \S")
_WRAPS_ANOTHER = re.compile(r"\b(?:fail|error|could not|unable)", re.IGNORECASE)
_VALIDATION = re.compile(r"\d validation errors? for .{1,200}\n(?:(\S.*)\n)? +(.+)")


class Line(NamedTuple):
    """The line of an error message that names its cause."""

    text: str
    reason: str
    """Why this line was chosen, as the end of a sentence."""
    from_program: bool = False
    """It is the exception of a program that the tool ran, and not the tool's own."""
    codes: tuple[str, ...] = ()
    """Codes that stood beside it in an error body."""


def key_line(message: str) -> Line:
    """Return the line of a message that is likeliest to name the cause."""
    if len(message) > 2 * _READ_AT_EACH_END:
        message = f"{message[:_READ_AT_EACH_END]}\n{message[-_READ_AT_EACH_END:]}"
    line = _choose(message, _DEEPEST_BODY)
    if line.text.isprintable():
        return line
    return line._replace(text=_UNPRINTABLE.sub("", line.text).strip())


def _choose(text: str, depth: int) -> Line:
    if "\r" in text or "\x1b" in text:
        text = _TERMINAL_CODES.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    text = text.strip()
    if not _STRUCTURE.search(text):
        return Line(without_programs(text), _WHOLE)
    if may_be_wrapped := depth and not ("\n" in text and _TRACEBACK in text):
        text = without_transport(text)
        if body := open_document(text):
            return _inside(body, depth)
    text = without_markup(text).strip() if "</" in text else text
    if may_be_wrapped and (body := open_printed(text)):
        return _inside(body, depth)
    text = without_programs(text)
    line, body = Line(text, _WHOLE), None
    if "\n" in text:
        line = _choose_among_lines(text)
        body = open_printed(line.text) if depth and _STRUCTURE.search(line.text) else None
        if (masked := without_programs(line.text)) != line.text:
            line = line._replace(text=masked)
    if depth and not body and "{" in text:
        body = open_body(_body_source(text, line))
    if not body and depth and "\\" in line.text and _STACK_IN_A_REPR.search(line.text):
        return _choose(line.text.replace("\\n", "\n").strip("'\""), depth - 1)
    return _inside(body, depth) if body else line


def _inside(body: tuple[str, list[str]], depth: int) -> Line:
    inner = _choose(body[0], depth - 1)
    codes = (*body[1], *inner.codes)
    return Line(inner.text, "it is the message in the error's body", inner.from_program, codes)


def _body_source(text: str, line: Line) -> str:
    """A body may be spread over many lines, starting at the top or in the chosen line."""
    if line.text.endswith(("{", "[")):
        return text[max(text.find(line.text.partition(":")[0]), 0) :]
    if line.from_program:
        return line.text
    lead = text[: text.index("{")]
    above = lead.rpartition("\n")[0][:LONGEST_LINE]
    at_top = lead.count("\n") < 3 and not gist(above).troubled
    return text if at_top else line.text


def _choose_among_lines(text: str) -> Line:
    if " validation error" in text and (invalid := _VALIDATION.search(text)):
        field, complaint = invalid.groups("")
        said = f"ValidationError: '{field}': {complaint.partition(' [type=')[0]}"
        return Line(said, "it is the first complaint of a failed validation")
    if _TRACEBACK in text and (chain := list(_python_exceptions(text))):
        reason = "it is the traceback's last exception that names a cause"
        return Line(_first_with_cause(chain), reason, True)
    lines = _join_quotation(text).split("\n")
    lines = [kept for line in lines if (kept := line[:LONGEST_LINE].strip())]
    lines[0] = _without_label(lines[0])
    if chain := list(_other_exceptions(text, lines)):
        return Line(_first_with_cause(chain), "it is the exception at the root of the output", True)
    return _line_of_output(lines)


def _without_label(opening: str) -> str:
    """In `Error: Exit code 1`, the label marks the whole output, and not that line."""
    if not (labelled := _LABEL.match(opening)):
        return opening
    rest = labelled[1]
    leads_in = "Traceback" in rest or _EXIT.fullmatch(rest) or _FRAME.match(rest)
    return rest if leads_in or not _says_something(rest) else opening


def _python_exceptions(text: str) -> Iterator[str]:
    """The line that ends each traceback, from the last to the first."""
    pieces = text.split(_TRACEBACK)
    for index in range(len(pieces) - 1, 0, -1):
        if pieces[index].startswith(":"):
            raised = _RAISED.search(pieces[index])
        else:  # A notebook also names the class before the heading, which outlasts truncation.
            heading = pieces[index - 1].rpartition("\n")[2].strip()
            raised = _RAISED_IN_NOTEBOOK.search(pieces[index]) or _RAISED.match(f"\n{heading}")
        if raised:
            yield _with_next_line(*raised.groups())


def _with_next_line(exception: str, following: str) -> str:
    """An exception's text may go on below it. After a bare `AssertionError:` it does not."""
    exception = exception.rstrip()
    goes_on = exception.endswith(":") and (": " in exception or following.startswith((" ", "\t")))
    return f"{exception} {following.strip()}" if goes_on else exception


def _other_exceptions(text: str, lines: list[str]) -> Iterator[str]:
    """Exceptions as pytest, Java and JavaScript print them, root causes first."""
    for failed in filter(None, map(_PYTEST_LINE.match, lines if "E   " in text else ())):
        yield "AssertionError" if failed[1].startswith("assert ") else failed[1]
        return
    if names_a_class(text) and any(map(_FRAME.match, lines)):
        found = [
            (line, _with_next_line(exception[1], following))
            for line, following in pairwise([*lines, ""])
            if "E" in line and (exception := _EXCEPTION_LINE.match(line))
        ]
        causes = [pair for pair in found if pair[0].startswith(("Caused by", "[cause]"))]
        members = found[1:2] if found and found[0][0].startswith("AggregateError") else []
        yield from (exception for _, exception in causes[::-1] + members + found[:1])


def names_a_class(text: str) -> bool:
    """Return whether the text may name an exception class."""
    return "Error" in text or "Exception" in text


def _first_with_cause(chain: list[str]) -> str:
    """The first exception that is more than a wrapper, such as `RuntimeError: request failed`."""
    for exception in chain if chain[1:] else ():
        said = exception[:LONGEST_LINE].partition(": ")[2]
        if not _WRAPS_ANOTHER.search(said) or gist(said).states_cause or split_values(said)[1]:
            return exception
    return chain[0]


def _line_of_output(lines: list[str]) -> Line:
    exit_code, prose = None, []
    for line in _without_echoes(lines):
        if exited := _EXIT.fullmatch(line):
            exit_code = exit_code or exited
        elif not (_NOISE.match(line) or _FRAME.match(line)):
            prose.append(line)
    for index, reason in _candidates(prose, is_program_output=exit_code is not None):
        line = " ".join(prose[index : index + 1 + _is_heading(prose[index])])
        if _says_something(line):
            return Line(line, reason)
    said = list(islice(filter(_says_something, prose), 3))
    if exit_code and not 0 < len(said) < 3:
        return Line(f"exit code {exit_code[1]}", "the output shows no error, only an exit code")
    return Line((said or lines)[0], "it is the first line that says anything")


def _without_echoes(lines: list[str]) -> list[str]:
    """The line above a caret repeats the user's program, and words beside the caret explain it."""
    kept: list[str] = []
    for line in lines:
        caret = _CARET.fullmatch(line) if "^" in line else None
        if caret and kept and (len(kept) > 1 or caret[1]):
            kept[-1:] = [caret[1]] if caret[1] else []
        else:
            kept.append(line)
    return kept


def _candidates(lines: list[str], is_program_output: bool) -> Iterator[tuple[int, str]]:
    """Lines that may hold the error, likeliest first."""
    if lines and not is_program_output and gist(lines[0]).complete:
        yield 0, "the message opens with it, and it names a cause"
    for index, line in enumerate(lines):
        may_be = _HINT_OF_AN_ERROR.search(line.lower())
        if may_be and (_ERROR_LINE.search(line) or _EXCEPTION_LINE.match(line)):
            yield index, "it is the first line that is marked as an error"
    if lines and lines[-1].startswith("[") and gist(lines[-1]).troubled:
        yield len(lines) - 1, "it is the note that ends the output"
    for index, line in enumerate(lines if is_program_output else ()):
        if _DIAGNOSTIC.match(line) and gist(line[:300]).complete:
            yield index, "a program says there what went wrong"
    for index, line in enumerate(lines):
        said = gist(line[:300])
        if said.states_cause or said.negated or (index == 0 and said.troubled):
            yield index, "it is the first line that tells of trouble"


def _is_heading(line: str) -> bool:
    said = gist(line) if line.endswith(":") else None
    return said is not None and not (said.complete or (said.states_cause and said.subjects > 3))


def _says_something(line: str) -> bool:
    return not gist(line).empty or bool(split_values(line)[1])


def _join_quotation(text: str) -> str:
    """Masks code that the opening starts to quote, so that none of it is taken for an error."""
    opening, closing = text.find("`"), text.rfind("`")
    if opening == closing or text.count("\n", 0, opening) > 1 or text.startswith("```", opening):
        return text
    if text[opening:].partition("\n")[0].count("`") % 2 == 0:
        return text
    return f"{text[:opening]}{VALUE}{text[closing + 1 :]}"
