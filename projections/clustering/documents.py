"""Reads the fields of a document: XML, or one field a line as in YAML, TOML or Markdown."""

import html
import re
from collections import defaultdict

from backtrail.projections.clustering.reprs import plain_key, unescape

_XML = re.compile(r"(?:<[?!][^<>]*>\s*){0,3}<([\w:-]++)[^<>]*+>\s*+<\w")
_LEAF = re.compile(r"<(?:[\w-]++:)?+([\w-]++)[^<>]*+>([^<]++)(?=</)")
_ATTRIBUTE = re.compile(r""" ([\w-]++)=(?:"([^"<]*+)"|'([^'<]*+)')(?=[ />])""")
_FIELD = re.compile(
    r"(?:[-*] )?[*\[]{0,2}([A-Za-z_][\w-]{0,40}+)(?<!Error)(?<!Exception)[*\]]{0,2}"
    r"(?::\*{0,2}| =>?)(?: +(.*)|$)|\*{0,2}(Error|Exception)\*{0,2}:\*{0,2} +(.*)"
)
_LAYOUT = re.compile(r"\W*+|\[[\w.]++\]|#++ .*|Array")
"""A bracket, a rule, a table's name, a heading, or how PHP opens a dump."""
_BLOCK_STYLES = frozenset({"", "|", "|-", ">", ">-"})
_MOST_LINES = 60


def fields_of(text: str) -> dict[str, list[str]] | None:
    """Return each field's values, or None if the text is not wholly such a document."""
    if text.startswith("<"):
        return _xml_fields(text)
    return _line_fields(text) if 0 < text.count("\n") < _MOST_LINES else None


def _xml_fields(text: str) -> dict[str, list[str]] | None:
    root = _XML.match(text)
    if not root or not text.endswith(f"</{root[1]}>") or root[1].lower() == "html":
        return None
    found = _LEAF.findall(text)
    found += [(name, a or b) for name, a, b in _ATTRIBUTE.findall(text, root.start(1))]
    values: dict[str, list[str]] = defaultdict(list)
    for name, value in found:
        if value := html.unescape(value).strip():
            values[plain_key(name)].append(value)
    return dict(values)


def _line_fields(text: str) -> dict[str, list[str]] | None:
    fields: list[list[str]] = []
    indent = 0
    for line in text.split("\n"):
        stripped = line.strip()
        depth = len(line) - len(line.lstrip())
        if field := _FIELD.fullmatch(stripped):
            value = field[2] or field[4] or ""
            fields.append([field[1] or field[3], "" if value in _BLOCK_STYLES else value])
            indent = depth
        elif stripped.startswith("at ") and stripped.endswith((")", "{")):
            return None  # An exception with its stack and its properties.
        elif fields and stripped and (depth > indent or stripped.startswith("- ")):
            fields[-1][1] += f" {stripped.removeprefix('- ')}"
        elif not _LAYOUT.fullmatch(stripped):
            return None
    # In `error: ...` above `hint: ...` each line is a sentence. A document also holds plain data.
    if len(fields) < 2 or not any(value and " " not in value for _, value in fields):
        return None
    values: dict[str, list[str]] = defaultdict(list)
    for name, value in fields:
        if value := value.strip():
            values[plain_key(name)].append(_unquoted(value))
    return dict(values)


def _unquoted(value: str) -> str:
    if value[0] == value[-1] == '"':
        return unescape(value[1:-1])
    return value[1:-1].replace("''", "'") if value[0] == value[-1] == "'" else value
