"""Splits a docstring into a tool's description and the notes on its parameters.

Only those notes are taken out. All else, wherever it stands, is for the model.
"""

import re
from collections.abc import Container

_HEADING = re.compile(r"(Args|Arguments|Parameters|Params|Keyword Args|Attributes):?")
_RULE = re.compile(r"-{3,}")
_ENTRIES = {
    "google": re.compile(r"\**(?P<name>\w+) *(\(.*?\))?:(?P<note>.*)"),
    "numpy": re.compile(r"\**(?P<name>\w+)( *:.*)?(?P<note>)"),
    "sphinx": re.compile(r"[:@](param|arg|keyword) ([^:]* )?\**(?P<name>\w+):(?P<note>.*)"),
}
_TYPE = re.compile(r"[:@]r?type\b")
_RETURNS = re.compile(r"^(?:Returns:\n +|Returns\n-+\n.*\n +|[:@]returns?: *)(?=\S)", re.MULTILINE)


def split_docstring(text: str, parameters: Container[str]) -> tuple[str, dict[str, str]]:
    """Return the description, and each parameter's note in Google, NumPy or Sphinx style."""
    lines, notes = text.splitlines(), {}
    kept: list[str] = []
    style, heading, at = "sphinx", [], 0
    while at < len(lines):
        line, words = lines[at], lines[at].strip()
        is_ruled = at + 1 < len(lines) and bool(_RULE.fullmatch(lines[at + 1].strip()))
        if _HEADING.fullmatch(words) and (is_ruled or words.endswith(":")):
            style, heading = "numpy" if is_ruled else "google", lines[at : at + 1 + is_ruled]
            at += len(heading)
            continue
        entry = _ENTRIES[style].fullmatch(words)
        if entry and entry["name"] in parameters:
            end = _end_of_entry(lines, at)
            note = "\n".join([entry["note"].strip(), *map(str.strip, lines[at + 1 : end])]).strip()
            notes[entry["name"]], at = note, end
            continue
        if entry and style == "google" and _indent(line):  # it names no parameter
            kept, heading = [*kept, *heading], []
        elif is_ruled or (style == "google" and words and not _indent(line)):
            style, heading = "sphinx", []
        if not _TYPE.match(words):
            kept.append(line)
        at += 1
    description = _RETURNS.sub("\nReturns: ", "\n".join(kept))
    description = re.sub(r"\n{3,}", "\n\n", description).strip()
    return description, {name: note for name, note in notes.items() if note}


def _end_of_entry(lines: list[str], start: int) -> int:
    end = start + 1
    for at in range(start + 1, len(lines)):
        if lines[at].strip():
            if _indent(lines[at]) <= _indent(lines[start]):
                break
            end = at + 1
    return end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
