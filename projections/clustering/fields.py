"""Finds the field that a reply lacks or gets wrong.

Each such field is a change in the outside system, with a fix of its own. A field that a request
lacks is not looked for: there the model left out an argument, and which one is only a value.
"""

import re

_NAME = r"""['"`]?(?!(?:in|from|for|is|was)\b)([A-Za-z_][\w.]{0,60})(?<!\.)['"`]?"""
_QUOTED_NAME = r"""['"`]([A-Za-z_][\w.]{0,60})['"`]"""
_FIELD = "(?:field|key|property)"
_MISSING = (
    rf"\b(?:missing|no|lacks|without)(?: the| a)?(?: required| expected)? {_FIELD}s?:? {_NAME}"
    rf"|\b{_FIELD} {_NAME} (?:is |was )?(?:missing|required|not found)"
    rf"|{_QUOTED_NAME}(?: {_FIELD})?(?: is)? (?:a )?(?:missing|required)"
    rf"|(?<![\w.]){_NAME}: (?:field )?required|\b(?:missing|has no|lacks) {_QUOTED_NAME}"
    rf"|(?:缺少|缺失)(?:必填|必需)?字段:? ?{_NAME}"
)
_IS_MISSING = re.compile(_MISSING, re.IGNORECASE | re.ASCII)
_IS_MISSING_OR_WRONG = re.compile(
    rf"{_MISSING}|(?:^|: ){_NAME}: \w+ should ", re.IGNORECASE | re.ASCII
)
_KEY = re.compile(_NAME)
_LIST_INDEX = re.compile(r"(?<=[A-Za-z_])\.\d+\b")
_ABOUT_A_REPLY = re.compile(
    r"\b(?:respon[sd]|reply|result|output|returned(?! (?:the following |an )?error))|响应|返回"
)
_ABOUT_A_REQUEST = re.compile(r"required|argument|param|input|request|必")
_ABOUT_A_LACK = re.compile(r"missing|required|field|key|property|has no \W|lacks|缺")


def faulty_field(text: str, exception: str, about_reply: bool) -> str:
    """Return the name of the field that a reply lacks or gets wrong, or "".

    `about_reply` says that the failure is known to be about a reply, whatever its words.
    """
    lower = text.lower()
    if exception == "KeyError":
        found = _KEY.fullmatch(text)
    elif about_reply:
        found = _IS_MISSING_OR_WRONG.search(text)
    elif _ABOUT_A_LACK.search(lower) and (
        _ABOUT_A_REPLY.search(lower) or not _ABOUT_A_REQUEST.search(lower)
    ):
        found = _IS_MISSING.search(text)
    else:
        found = None
    return found[found.lastindex or 0] if found else ""


def without_indexes(text: str) -> str:
    """Remove list indexes, so that `items.3.price` and `items.0.price` are one field."""
    return _LIST_INDEX.sub("", text)
