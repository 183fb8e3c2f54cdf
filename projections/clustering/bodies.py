"""Takes the sentence out of a structured error: JSON, a Python dict, XML or an HTML page.

Bodies are searched, not parsed, because they arrive cut short, in repr form or inside other text.
"""

import html
import re

from backtrail.projections.clustering.vocabulary import gist

_BODY_START = re.compile(r"""(?:\[\s*)?\{\s*\\?["']""")
_STRING = r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?"""
_TOKEN = re.compile(rf"({_STRING})(\s*:)?|(-?\d+)|[}}\]]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_ESCAPED = {"n": "\n", "t": " ", "r": ""}

# Keys are compared in lower case without punctuation. The earlier, the better.
_MESSAGE_KEYS = (
    *("message", "msg", "errormessage", "errormsg", "errmsg", "errordescription", "detail"),
    *("details", "error", "errors", "err", "exception", "reason", "description", "title"),
    *("stderr", "text", "content", "output", "stdout", "result", "response", "body"),
)
_CODE_KEYS = frozenset({"code", "errorcode", "errcode", "errno", "status", "statuscode"})
_TYPE_KEYS = frozenset({"type", "errortype", "reason", "error"})
_FIELD_KEYS = frozenset({"loc", "path", "field"})
_CODE = re.compile(r"-?[1-9]\d{0,5}|[A-Za-z][\w.-]{2,60}")

_PAGE = re.compile(r"<(?:!doctype html|html|head|body)\b", re.IGNORECASE)
_HEADING = re.compile(r"<(?:title|h1|h2|p|pre)\b[^<>]*>([^<]+)", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"</([\w:-]+)>")
_TAG = re.compile(r"</?([\w:-]+)(?:\s[^<>]*)?>|<\?xml[^<>]*>")


def without_markup(text: str) -> str:
    """The heading of an HTML page, or the text inside XML-like wrappers."""
    if (page := _PAGE.search(text)) and not gist(text[: page.start()]).complete:
        headings = [" ".join(found.split()) for found in _HEADING.findall(text)]
        best = max(headings, key=lambda heading: gist(heading).troubled, default="an HTML page")
        return text[: page.start()] + html.unescape(best)
    closed = {None, *_CLOSING_TAG.findall(text)}
    return _TAG.sub(lambda tag: " " if tag[1] in closed else tag[0], text)


def without_body(text: str) -> str:
    """The text with the JSON body of its error replaced by that body's message and codes."""
    start = _BODY_START.search(text)
    if not start or gist(lead := text[: start.start()]).complete:
        return text
    body = text[start.start() :]
    values = _values_by_key(_unescape(body) if "\\" in start[0] else body)
    messages = [value for key in _MESSAGE_KEYS for value in values.get(key, [])]
    codes = [
        value
        for key, found in values.items()
        for value in found[:1]
        if _CODE.fullmatch(value)
        and not (gist(value).empty or value == "200")
        and (key in _CODE_KEYS or (key in _TYPE_KEYS and value.lower().count("_")))
    ]
    if not messages and not codes:
        if not gist(lead).empty:
            return text
        # No key is known, as in {"email": ["is taken"]}: the complaints speak for themselves.
        said = [f"{key} {v}" for key, found in values.items() for v in found if gist(v).troubled]
        return lead + (said[0] if said else " ".join(values))
    message = max(messages, key=_informativeness, default="").strip()
    if fields := [found[-1] for key, found in values.items() if key in _FIELD_KEYS]:
        message = f"'{fields[0]}': {message}"
    tags = "".join(f"code={code}: " for code in dict.fromkeys(codes) if code != message)
    if "\n" in message:
        return f"{lead}\n{message}"
    return f"{lead.rstrip(' -:=')}: {tags}{message}".lstrip(": ")


def _informativeness(message: str) -> tuple[bool, bool]:
    said = gist(message[:500])
    return said.troubled and said.subjects > 0, not said.empty


def _values_by_key(body: str) -> dict[str, list[str]]:
    """Each key's strings and integers, at any depth. Of a repeated key, the first with a value."""
    values: dict[str, list[str]] = {}
    current: list[str] = []
    for token in _TOKEN.finditer(body):
        string, is_key, number = token.groups()
        if is_key:
            key, current = "".join(filter(str.isalnum, string.lower())), []
            if not values.get(key) or key in _MESSAGE_KEYS:
                current = values.setdefault(key, current)
        elif string or number:
            current.append(number or _unescape(string[1:].removesuffix(string[0])))
        else:
            current = []
    return values


def _unescape(text: str) -> str:
    return _ESCAPE.sub(
        lambda e: chr(int(e[1][1:], 16)) if len(e[1]) > 1 else _ESCAPED.get(e[1], e[1]), text
    )
