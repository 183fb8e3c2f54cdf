"""Reads the fields of a printed object, as Python, Java, JavaScript, Rust, Go or Ruby print it.

Like a JSON body, it is scanned and not parsed, because it may be cut short.
"""

import re
from collections import defaultdict
from typing import NamedTuple

STRING = "|".join(rf"{q}[^{q}\\]*+(?:\\.[^{q}\\]*+)*+{q}?" for q in "\"'")
_LONGEST_LEAD = 300
_CLASS = r"[A-Za-z_][\w.$]{0,80}+(?:::\w{1,80}+){0,5}+"
_FIRST_FIELD = r"\s{0,20}+\w{1,40}+(?:=(?!=)|:(?![:/]))"
_HINT = re.compile(r"""[={(](?:(?<==)\S|(?<=\{)\s*+\w|(?<=\()["'A-Z]|(?<=\()\d++,)""")
_START = re.compile(
    r"[\n(:-](?:(?<=[\n(])|(?<=[:-]) )(?P<object>)[\[(]?(?:"
    rf"{_CLASS}(?:\((?=\s{{0,20}}+\w{{1,40}}+=)| ?\{{|\[){_FIRST_FIELD}"  # Result(ok=
    rf"|#?<(?:struct )?{_CLASS} \w{{1,40}}+=|&?\{{{_FIRST_FIELD}"  # <Result ok=   { ok:
    rf"""|(?=[A-Z]){_CLASS}(?<!Error)(?<!Exception)\((?:["']|[A-Z]\w*+ ?[({{])"""  # Err("
    rf"""|(?:{_CLASS}(?:\(\[)?)?\((?:\d++|True|False|None|'\w++'),"""  # (False, '
    r"""(?=.*?['"]\w[^'"]*?[^!-~])"""
    rf"""|(?P<bare>(?:\w{{1,40}}+=[^\s'"]{{1,80}}+,? ){{0,8}}?"""  # ok=False text='
    r"""\w{1,40}+=(?:["'\[]|None|True|False)))"""
)
_TOKEN = re.compile(
    rf"(?<!\w)[bu]?(?P<string>{STRING})(?P<as_key>\s?(?::|=>))?"
    r"|(?P<key>\w++)(?:=>?|:(?!:)) ?"
    rf"|(?P<opens>(?:{_CLASS} ?)?[(\[{{]|<(?:struct )?{_CLASS} (?=\w+=))|(?P<closes>[)\]}}>])"
    r"|<[\w.]+: [^<>]{0,80}>|\w++"
)
_OPENS_A_VALUE = re.compile(
    rf"""[bu]?["']|[&#]?(?:{_CLASS}(?: (?=\{{))?)?[(\[{{]|#?<{_CLASS} \w+="""
)
_UNQUOTED = re.compile(
    r"<[\w.]+(?=: )|[\w.-]{1,80}+(?=[)\]}])"
    r"|.{0,500}?(?=,? \w+=|, \w+: | [A-Z]\w*:\S|,?\n|$| ?[)\]}>]+(?:,|\n|$| \w+=))|.{500}"
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_ESCAPED = {"n": "\n", "t": " ", "r": ""}
_NOT_IN_A_KEY = re.compile(r"[\W_]+")
ECHOES_THE_CALL = re.compile(
    r"(?:raw|tool)?(?:args|arguments|kwargs|input|params|cmd|command|query|request|prompt|headers)"
)
_EXCEPTION = re.compile(r"(?:[\w$]+\.)*([A-Z]\w*(?:Error|Exception))(?: ?[(\[{])?")


class Printed(NamedTuple):
    """An object that was printed into an error message."""

    start: int
    end: int
    values: dict[str, list[str]]
    """Each field's values, at any depth, less those that repeat the call's own arguments."""
    exception: str
    """The last exception class that it names."""


def find_printed(text: str) -> Printed | None:
    """Return the first printed object that opens a line or a clause near the start of the text."""
    head = text[:_LONGEST_LEAD]
    if not (_HINT.search(head) and (start := _START.search(f"\n{head}"))):
        return None
    values: dict[str, list[str]] = defaultdict(list)
    keys, echo_depth = [""], 0  # the current key at each depth
    exception, position = "", start.start("object") - 1
    first = position
    while token := _TOKEN.search(text, position):
        position, value = token.end(), ""
        if token["key"] or token["as_key"]:
            keys[-1] = plain_key(token["key"] or token["string"])
            if echo_depth in (0, len(keys)):
                echo_depth = len(keys) if ECHOES_THE_CALL.fullmatch(keys[-1]) else 0
            bare = token["key"] and not _OPENS_A_VALUE.match(text, position)
            if bare and (unquoted := _UNQUOTED.match(text, position)):
                value = unquoted[0].lstrip("<")
                position = position if unquoted[0].startswith("<") else unquoted.end()
        elif string := token["string"]:
            value = unescape(string[1:].removesuffix(string[0]))
        elif token["opens"]:
            is_raised = not keys[-1] and _EXCEPTION.fullmatch(token["opens"])
            keys.append("exception" if is_raised else keys[-1])
        elif token["closes"] and len(keys) > 1:
            keys.pop()
            echo_depth = echo_depth if echo_depth <= len(keys) else 0
            if len(keys) == 1 and not start["bare"]:
                break
        if echo_depth:
            continue
        if named := _EXCEPTION.fullmatch(token["opens"] or value[:200]):
            exception = named[1]
        elif value:
            values[keys[-1]].append(value)
    return Printed(first, position if token else len(text), dict(values), exception)


def plain_key(key: str) -> str:
    """Return a field's name in lower case and without punctuation, as names are compared."""
    return key.lower() if key.isalnum() else _NOT_IN_A_KEY.sub("", key.lower())


def unescape(text: str) -> str:
    """Replace the backslash escapes of JSON and of Python's `repr`."""
    if "\\" not in text:
        return text
    return _ESCAPE.sub(
        lambda e: chr(int(e[1][1:], 16)) if len(e[1]) > 1 else _ESCAPED.get(e[1], e[1]), text
    )
