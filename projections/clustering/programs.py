"""Masks the user's own query, script or selector where a diagnostic quotes it.

Such text has quotes of its own, which nobody escaped, and may hold any words of trouble.
"""

import re

from backtrail.projections.clustering.vocabulary import VALUE, gist

_OPENING = re.compile(r"""["'`](?<![^\s(:].)""")
_NAMES_OF_A_PROGRAM = frozenset(
    {"near", "line", "query", "statement", "sql", "expression", "formula", "selector", "xpath"}
    | {"pattern", "regex", "script", "snippet", "template", "filter", "condition", "parse"}
    | {"parsing", "evaluate", "evaluating", "compile", "compiling"}
)
_PLAINLY_QUOTED = re.compile(
    r"""(?:[^"'`]++|(?<=\w)'(?=\w)|'[^']*+(?<![ (\[=,:])'(?!\w)|"[^"]*+(?<![ (\[=,:])"(?!\w))*+"""
)
_INTRODUCED_BY_A_WORD = re.compile(r"\w $")
_JSON = re.compile(r'\[?\{\s*"')
_UNQUOTED_SQL = re.compile(
    r"(?:SELECT (?=.{1,500}? FROM )|INSERT INTO |DELETE FROM |UPDATE \S+ SET )"
    r".*?(?= - [a-zA-Z]{2}|: | failed\b|$)"
)
_UNQUOTED = (
    re.compile(r"""((?:syntax|error)(?: at or)? near )[^\s"'`]+$""", re.MULTILINE),
    re.compile(r"(syntax error, unexpected ).*"),  # the tokens that a yacc parser lists
    re.compile(r"(: line \d+: )(?=[^:\n]*?(?:\$[{(]| [-+*/%] ))[^:\n]*+(?=: )"),  # a shell's words
)
_LONGEST_LEAD = 300
_LONGEST_SQL = 2_000


def without_programs(text: str) -> str:
    """Mask each program that the first line quotes, even one that goes on over more lines."""
    head = text[:_LONGEST_LEAD].partition("\n")[0].partition("{")[0]
    if " near " in head or "syntax error, " in head or ": line " in head:
        for pattern in _UNQUOTED:
            text = pattern.sub(rf"\1{VALUE}", text, count=1)
    if ("'" in head or '"' in head or "`" in head) and not (
        _NAMES_OF_A_PROGRAM.isdisjoint(head.lower().split()) and _PLAINLY_QUOTED.fullmatch(head)
    ):
        text = _without_quoted(text)
    if "SELECT " in head or "INSERT " in head or "DELETE " in head or "UPDATE " in head:
        first = text[:_LONGEST_SQL].partition("\n")[0]
        if (sql := _UNQUOTED_SQL.search(first)) and not _OPENING.search(first, 0, sql.start()):
            return f"{text[: sql.start()]}{VALUE}{text[sql.end() :]}"
    return text


def _without_quoted(text: str) -> str:
    position = 0
    while opening := _OPENING.search(text, position, _LONGEST_LEAD):
        before = text[: opening.start()]
        if "\n" in before or "{" in before or text.startswith(opening[0] * 3, opening.start()):
            break
        end, irregular = _end_of_quotation(text, opening.start())
        if before.lower().removesuffix(" ").rpartition(" ")[2] in _NAMES_OF_A_PROGRAM or (
            irregular and not _JSON.match(text, opening.end()) and _is_a_value(before, text[end:])
        ):
            text, end = f"{before}{VALUE}{text[end:]}", len(before)
        position = end
    return text


def _is_a_value(before: str, after: str) -> bool:
    """In `failed: "user "bo" not found"`, the quotation is the error itself."""
    around = gist(before + after[:_LONGEST_LEAD].partition("\n")[0])
    return around.troubled or (bool(_INTRODUCED_BY_A_WORD.search(before)) and not around.empty)


def _end_of_quotation(text: str, start: int) -> tuple[int, bool]:
    """Return where a quotation ends, and whether it holds its own kind of quote or a new line."""
    quote, depth, nested = text[start], 1, False
    last = position = start
    while (position := text.find(quote, position + 1)) > 0:
        left, right = text[position - 1], text[position + 1 : position + 2]
        if left == "\\" or (quote == "'" and left.isalpha() and right.isalpha()):
            continue
        last = position
        opens = left in " \n([{=,:" or (left == quote and position == start + 1)
        if opens and right and right not in " \n,.:;)]}":
            depth, nested = depth + 1, True
        elif not (depth := depth - 1):
            break
    line_end = len(text) if (found := text.find("\n", last)) < 0 else found
    if last == start:
        return line_end, False
    # A quote left over on the line shows that the program's own quotes were not paired.
    rest = text[last + 1 : line_end]
    if rest.count(quote) % 2 and not rest[rest.rindex(quote) + 1 :][:1].isalpha():
        return last + rest.rindex(quote) + 2, True
    return last + 1, nested or "\n" in text[start:last]
