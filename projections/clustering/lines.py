"""Finds the line that matters in a traceback, a program's output or an error body."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from backtrail.projections.clustering.bodies import without_body, without_markup
from backtrail.projections.clustering.vocabulary import VALUE, gist

READ_AT_EACH_END = 16_000
"""Errors stand at the start or the end of long output, so the middle is never read."""
LONGEST_LINE = 2_000
_DEEPEST_BODY = 3

EXCEPTION = r"(?:[A-Z]\w{0,60})?(?:Error|Exception|Fault|Interrupt|Exit)\b"

_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z])?|[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION_LINE = re.compile(
    r"(?:E +|\| |<ref \*\d+> |Uncaught |Caused by: |\[cause\]: |Exception in thread \"[^\"]*\" )?"
    rf"((?:[\w$]+\.)*{EXCEPTION}(?: \[\w+\])?(?::.*|$))"
)
_RAISED = re.compile(r"(?:\w+\.)*[A-Z]\w*(?::|$)")
_FRAME = re.compile(r"at \S.*[\d)]( \{)?$|File \"|Cell In|Input In|-+> *\d|[\^~ ]+$|\d+ +\|")
_ERROR_LINE = re.compile(
    r"(?:^|[:\])] |\d )(?:fatal error|error|fatal|panic|err!|critical)(?:\[\w+\]| [A-Z]*\d+)?[:\]]"
    r"|^(?-i:E: |FAILED|(?:\S+ ){0,3}\[?(?:ERROR|FATAL)\b)|^npm (?:err!|error) |^\d+:\d+ +error "
    r"|^(?:error|fatal)\b| panicked at ",
    re.IGNORECASE,
)
_NOISE = re.compile(
    r"(?:\S+ )?\[?(?:\w*warn(?:ing)?|notice|note|hint|info|debug|deprecat\w+)\b|usage:|Traceback ",
    re.IGNORECASE,
)
_EXIT = re.compile(
    r"\W*(?:\w+ ){0,4}(?:exit|return)(?:ed with|ed)?[ _]?(?:code|status)\W{1,3}(\d{1,3})\W*",
    re.IGNORECASE,
)
_VALIDATION = re.compile(r"\d+ validation errors? for [^\n]*\n(?:(\S[^\n]*)\n)? +([^\n]+)")


class Line(NamedTuple):
    text: str
    reason: str
    """Why this line was chosen, as the end of a sentence."""
    from_program: bool = False
    """It was printed by a program that the tool ran, and not raised by the tool itself."""


def key_line(message: str) -> Line:
    if len(message) > 2 * READ_AT_EACH_END:
        message = f"{message[:READ_AT_EACH_END]}\n{message[-READ_AT_EACH_END:]}"
    if not (message.isascii() and message.isprintable()):
        message = _TERMINAL_CODES.sub("", message.replace("\r", "\n").replace("\n\n", "\n"))
        message = unicodedata.normalize("NFKC", message)[: 3 * READ_AT_EACH_END]
    line = _choose(without_markup(message) if "</" in message else message, _DEEPEST_BODY)
    return line._replace(text=line.text[:LONGEST_LINE]) if len(line.text) > LONGEST_LINE else line


def _choose(text: str, depth: int) -> Line:
    text = text.strip()
    line = _choose_among_lines(text) if "\n" in text else Line(text, "it is the whole message")
    if depth and "{" in text:
        # A body may run over many lines, from the chosen line or from just above it.
        opens = not line.from_program and "{" in "".join(text.split("\n", 3)[:3])
        source = text if opens and _is_mostly_body(text) else line.text
        if (inner := without_body(source)) != source:
            return _choose(inner, depth - 1)._replace(reason="it is the error body's message")
    return line


def _is_mostly_body(text: str) -> bool:
    return not gist(text[: text.index("{")].rpartition("\n")[0]).troubled


def _choose_among_lines(text: str) -> Line:
    if invalid := _VALIDATION.search(text):
        field, complaint = invalid.groups("")
        said = f"ValidationError: '{field}': {complaint.partition(' [type=')[0]}"
        return Line(said, "it is the first complaint of a failed validation")
    raw = [line[:LONGEST_LINE] for line in _join_quotation(text).split("\n") if line.strip()]
    lines = [line.strip() for line in raw]
    best = None
    for index, reason, from_program in _candidates(raw, lines):
        line = Line(_with_continuation(lines, index), reason, from_program)
        said = gist(line.text)
        if said.troubled or said.subjects or (from_program and not _is_wrapper(line.text)):
            return line
        best = best or line
    exit_code = next(filter(None, map(_EXIT.fullmatch, lines)), None)
    rest = [line for line in lines if not (_EXIT.fullmatch(line) or _NOISE.match(line))]
    rest = [line for line in rest if not gist(line).empty]
    if exit_code and not 0 < len(rest) <= 2:
        return Line(f"exit code {exit_code[1]}", "the output shows no error, only an exit code")
    if best and not rest:
        return best
    return Line((rest or lines)[0], "it is the first line that says anything")


def _is_wrapper(line: str) -> bool:
    """An exception such as `RuntimeError: request failed`, whose cause says more."""
    return ": " in line or line.startswith(("Error", "Exception"))


def _candidates(raw: list[str], lines: list[str]) -> Iterator[tuple[int, str, bool]]:
    """Lines that may hold the error, likeliest first."""
    framed = any(_TRACEBACK in line or _FRAME.match(line) for line in lines)
    for index in reversed(list(_python_exceptions(raw))):
        yield index, "it is the traceback's last exception that names a cause", True
    exceptions = [
        index
        for index, line in enumerate(lines)
        if _EXCEPTION_LINE.match(line) and (framed or line.startswith("E "))
    ]
    for index in reversed(exceptions):
        if lines[index].startswith(("Caused by", "[cause]")):
            yield index, "it is the root cause in a chain of exceptions", True
    for index in exceptions:
        yield index, "it is the first exception in the output", True
    prose = [i for i, line in enumerate(lines) if not (_NOISE.match(line) or _FRAME.match(line))]
    prose = [i for i in prose if not _EXIT.fullmatch(lines[i])]
    if prose and prose[0] == 0 and gist(lines[0]).complete:
        yield 0, "the message opens with it, and it names a cause", False
    for index in prose:
        if _ERROR_LINE.search(lines[index]) or _EXCEPTION_LINE.match(lines[index]):
            yield index, "it is the first line that is marked as an error", False
    gists = {index: gist(lines[index][:300]) for index in prose}
    for index, said in gists.items():
        if said.states_cause or (said.troubled and index == 0):
            yield index, "it is the first line that names a cause", False


def _python_exceptions(raw: list[str]) -> Iterator[int]:
    """The line that ends each traceback, whatever its class is called."""
    inside = plain = False
    for index, line in enumerate(raw):
        if _TRACEBACK in line:
            inside, plain = True, line.rstrip().endswith(":")
        elif inside and (_RAISED.match(line) if plain else _EXCEPTION_LINE.match(line)):
            inside = False
            yield index


def _with_continuation(lines: list[str], index: int) -> str:
    """A line, with the next one where it is only a heading."""
    line = lines[index]
    if exception := _EXCEPTION_LINE.match(line):
        return exception[1]
    following = lines[index + 1] if index + 1 < len(lines) else ""
    if line.endswith(":") and not _FRAME.match(following) and not gist(line).complete:
        return f"{line} {following}"
    return line


def _join_quotation(text: str) -> str:
    """Masks code that the first line starts to quote, so that none of it is taken for an error."""
    first = text.partition("\n")[0]
    if first.count("`") % 2 and "```" not in first:
        opening = first.index("`")
        closing = text.rfind("`")
        if closing > len(first):
            return f"{text[:opening]}{VALUE}{text[closing + 1 :]}"
    return text
