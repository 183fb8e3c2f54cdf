"""Takes the sentence out of a structured error: JSON, a printed object, a document or a page.

Bodies are searched, not parsed, because they arrive cut short, in repr form or inside other text.
"""

import html
import re

from backtrail.projections.clustering.documents import fields_of
from backtrail.projections.clustering.reprs import (
    ECHOES_THE_CALL,
    STRING,
    find_printed,
    plain_key,
    unescape,
)
from backtrail.projections.clustering.vocabulary import UNSPACED, gist

_GIST_CHARS = 500
"""So many characters are enough to tell what a text is about."""

_BODY_START = re.compile(r"""(?:\[\s*\{|\{)\s*\\?["']""")
_TOKEN = re.compile(rf"({STRING})(\s*(?::|=>))?[ ,]*|(-?\d+)|[}}\]]")
_SHOWS_FAILURE = re.compile(r"err|fail|fault|(?:ok|success)\W{1,2}false", re.IGNORECASE)
_LITERALS = frozenset({"None", "null", "nil", "undefined", "True", "true", "False", "false"})
_SENTENCE = re.compile(rf"[^\W\d]\S* +\S|[{UNSPACED}]")

# Keys are compared in lower case without punctuation. The earlier, the better.
_MESSAGE_KEYS = (
    *("message", "msg", "errormessage", "errormsg", "errmsg", "errordescription", "detail"),
    *("details", "error", "errors", "err", "exception", "reason", "description", "title"),
    *("stderr", "text", "content", "output", "stdout", "result", "response", "body", "raw"),
)
_CODE_KEYS = ("code", "errorcode", "errcode", "errno", "statuscode", "status")
_TYPE_KEYS = ("errortype", "type", "reason")
_LABEL_KEY = re.compile(r"(?:name|id|type|role|tool|url|time|date|level)$")
_FIELD_KEYS = ("loc", "path", "field")
_NUMERIC_CODE = re.compile(r"(?!200$)[A-Z]{0,5}-?[1-9]\d{0,5}")
_NAMED_CODE = re.compile(r"[A-Za-z][A-Za-z_.-]{2,60}")

_PAGE = re.compile(r"<(?:!doctype html|html|head|body)\b", re.IGNORECASE)
_HEADING = re.compile(r"<(?:title|h1|h2|p|pre)\b[^<>]*>([^<]+)", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"</([\w:-]+)>")
_TAG = re.compile(r"<(/?)([\w:-]+)(?:\s[^<>]*)?>")
_XML_DECLARATION = re.compile(r"<\?xml[^<>]*>")

_LABEL = r"(?:(?:\w++ ){0,2}[Ee]rror(?: \w++){0,3}: )?"
"""What a framework puts before whatever a tool returned."""
_LABELLED = re.compile(rf"{_LABEL}(.*)")
_STRING_LITERAL = re.compile(rf"{_LABEL}b?({STRING})")
_HTTP_HEADERS = re.compile(_LABEL + r"HTTP/[\d.]+ (\d{3}.*)(?:\n[\w-]+:.*)++\n\n")
_FENCED_JSON = re.compile(
    r"^```(?:json)?\n(?=[\[{])([^`]*+(?:`(?!``)[^`]*+)*+)(?:```)?", re.MULTILINE
)


def without_transport(text: str) -> str:
    """Remove what only carries a body: a literal's quotes, HTTP headers or a code fence."""
    if "{" in text and (literal := _STRING_LITERAL.fullmatch(text)):
        return unescape(literal[1][1:].removesuffix(literal[1][0])).strip()
    if headers := _HTTP_HEADERS.match(text):
        return f"HTTP {headers[1].rstrip()}: {text[headers.end() :]}"
    return _FENCED_JSON.sub(r"\1", text, count=1).strip() if "```" in text else text


def without_markup(text: str) -> str:
    """Reduce an HTML page to its heading, and XML-like wrappers to the text inside them."""
    if (page := _PAGE.search(text)) and not gist(text[: page.start()][:_GIST_CHARS]).complete:
        headings = [" ".join(found.split()) for found in _HEADING.findall(text)]
        best = max(
            headings,
            key=lambda heading: gist(heading[:_GIST_CHARS]).troubled,
            default="an HTML page",
        )
        return text[: page.start()] + " ".join(html.unescape(best).split())
    closed = set(_CLOSING_TAG.findall(text))

    def unwrapped(tag: re.Match[str]) -> str:
        if tag[2] not in closed:
            return tag[0]
        return f"{tag[2]}: " if not tag[1] and tag[2].lower().endswith("code") else ""

    return _XML_DECLARATION.sub("", _TAG.sub(unwrapped, text.replace("><", ">: <")))


def open_body(text: str) -> tuple[str, list[str]] | None:
    """Return the text with its JSON error body replaced by the message, and the body's codes."""
    start = _BODY_START.search(text)
    if not start:
        return None
    lead = _lead(text[: start.start()])
    if gist(lead).complete:
        return None  # The sentence is finished, so the JSON is a value that it quotes.
    body = text[start.start() :]
    values = _values_by_key(unescape(body) if "\\" in start[0] else body)
    messages, codes = _named_messages(values), _codes(values)
    if not messages and gist(lead).empty:
        # No key is known, as in {"email": ["is taken"]}: the complaints speak for themselves.
        messages = [
            f"{key} {v}" for key in values for v in values[key] if gist(v[:_GIST_CHARS]).troubled
        ] or ([] if codes else _other_messages(values))
    elif not messages and not codes:
        return None
    return _joined(lead, _best(messages, values)), codes


def open_printed(text: str) -> tuple[str, list[str]] | None:
    """Like `open_body`, for a printed object such as `Result(ok=False, text='quota spent')`."""
    if not (printed := find_printed(text)):
        return None
    before, values = text[: printed.start], printed.values
    lead, after = _lead(before), text[printed.end :][:_GIST_CHARS].partition("\n")[0]
    if before.count("\n") > 2 or "{" in before or gist(lead).states_cause or not gist(after).empty:
        return None  # The object is a value in a sentence.
    message, codes = _message_and_codes(values)
    failed = printed.exception or _SHOWS_FAILURE.search(text, printed.start, printed.end)
    if gist(lead).troubled and not (failed or gist(message[:_GIST_CHARS]).troubled):
        return None  # As in `could not send: Mail(text='hello')`.
    return _joined(lead.rstrip("(["), _joined(printed.exception, message)), codes


def open_document(text: str) -> tuple[str, list[str]] | None:
    """Like `open_body`, for a text that is wholly XML, or fields on lines of their own."""
    opening = _LABELLED.match(text)
    if opening and opening.start(1) and not gist(opening[1][:_GIST_CHARS]).states_cause:
        text = text[opening.start(1) :]
    if not (fields := fields_of(text)):
        return None
    values = {key: found for key, found in fields.items() if not ECHOES_THE_CALL.fullmatch(key)}
    message, codes = _message_and_codes(values)
    return (message, codes) if message else None


def _message_and_codes(values: dict[str, list[str]]) -> tuple[str, list[str]]:
    messages, codes = _named_messages(values), _codes(values)
    if all(gist(message[:_GIST_CHARS]).empty for message in messages):
        messages += [m for m in _other_messages(values) if m not in codes]
    return _best(messages, values), codes


def _lead(before: str) -> str:
    return " ".join(before[:_GIST_CHARS].split()).rstrip(" -:=")


def _joined(lead: str, message: str) -> str:
    return ("\n" if "\n" in message else ": ").join(filter(None, (lead, message)))


def _named_messages(values: dict[str, list[str]]) -> list[str]:
    found = (value for key in _MESSAGE_KEYS if key in values for value in values[key])
    return [value for value in found if value not in _LITERALS]


def _other_messages(values: dict[str, list[str]]) -> list[str]:
    """Sentences under any other key, or else single words that tell of trouble or name a state."""
    found = [v for key in values if not _LABEL_KEY.search(key) for v in values[key]]
    found = [value for value in found if value not in _LITERALS]
    if sentences := [value for value in found if _SENTENCE.search(value[:_GIST_CHARS])]:
        return sentences
    names = [value.rpartition(".")[2] for value in found if _NAMED_CODE.fullmatch(value)]
    exits = [f"exit code {v}" for key in ("returncode", "exitcode") for v in values.get(key, ())]
    return [name for name in names if gist(name).troubled or name.isupper()] + exits


def _best(messages: list[str], values: dict[str, list[str]]) -> str:
    message = (max(messages, key=_informativeness) if messages[1:] else "".join(messages)).strip()
    if fields := [found[-1] for key, found in values.items() if key in _FIELD_KEYS and found]:
        message = f"'{fields[0]}': {message}"
    return message


def _codes(values: dict[str, list[str]]) -> list[str]:
    """The first number and the first word that the body gives as its code."""
    found = [listed[0] for listed in map(values.get, _CODE_KEYS) if listed]
    found += [listed[0] for listed in map(values.get, _TYPE_KEYS) if listed and "_" in listed[0]]
    numbers = [value for value in found if _NUMERIC_CODE.fullmatch(value)]
    names = [value for value in found if _NAMED_CODE.fullmatch(value) and not gist(value).empty]
    return numbers[:1] + names[:1]


def _informativeness(message: str) -> tuple[bool, bool, bool]:
    said = gist(message[:_GIST_CHARS])
    return said.troubled and said.subjects > 0, not said.empty, said.troubled or " " in message


def _values_by_key(body: str) -> dict[str, list[str]]:
    """Each key's strings and integers, at any depth. Of a repeated key, the first with a value."""
    values: dict[str, list[str]] = {}
    current: list[str] = []
    for string, is_key, number in _TOKEN.findall(body):
        if is_key:
            key, current = plain_key(string[1:-1]), []
            if not values.get(key) or key in _MESSAGE_KEYS:
                current = values.setdefault(key, current)
        elif string or number:
            current.append(number or unescape(string[1:].removesuffix(string[0])))
        else:
            current = []
    return values
