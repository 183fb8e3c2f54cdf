"""What secrets look like, as RE2 patterns over UTF-8 bytes.

Every pattern that matches a text also matches the text's JSON encoding. That lets one scan of an
encoded event prove that none of its strings holds a secret.
"""

import html
import json
import math
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import re2

_OPTIONS = re2.Options()
_OPTIONS.encoding = re2.Options.Encoding.LATIN1  # so that any bytes can be searched
_OPTIONS.max_mem = 256 << 20  # a ceiling, which only thousands of secrets come near
_ONE_PASS = 16
"""So few patterns are always one set, since every stored event is searched."""

Matcher: TypeAlias = Callable[[bytes], list[int] | None]


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    """Return the pattern compiled by RE2, for searching bytes."""
    return re2.compile(pattern.encode(), _OPTIONS)


def matcher(patterns: Iterable[str]) -> Matcher:
    """Return a function that finds, in one pass, which of the patterns occur in some bytes."""
    together = re2.Set.SearchSet(_OPTIONS)
    for pattern in patterns:
        together.Add(pattern.encode())
    together.Compile()
    return together.Match  # type: ignore[no-any-return]


class PatternSet(NamedTuple):
    """Patterns that are searched for together, and to which more can be added cheaply.

    RE2 cannot add to a compiled set. So new patterns get a set of their own, which joins the one
    before it when it nears that one's size. Sets and compilations both grow as the logarithm.
    """

    parts: tuple[tuple[int, Matcher], ...] = ()
    """Each compiled set, after the index of its first pattern."""
    size: int = 0

    def grown_to(self, patterns: Sequence[str]) -> "PatternSet":
        """Return the set of these patterns, which must begin with those that this one has."""
        parts, first, size = list(self.parts), self.size, len(patterns)
        if size == first:
            return self
        while parts and (size <= _ONE_PASS or first - parts[-1][0] <= 2 * (size - first)):
            first, _ = parts.pop()
        return PatternSet((*parts, (first, matcher(patterns[first:]))), size)

    def found_in(self, data: bytes) -> list[int]:
        """Return the indexes of the patterns that occur in the bytes."""
        found: list[int] = []
        for first, match in self.parts:
            if indexes := match(data):
                found += (first + index for index in indexes)
        return found


class Rule(NamedTuple):
    """A pattern that finds a secret, and the marker that replaces it."""

    replacement: bytes
    pattern: str
    """Its last group is the secret."""
    confirm: Callable[..., bool] = lambda *groups: True
    value: bytes = b""
    """The secret in its plain form, if it is known."""


def rule_for_value(value: str, reference: str) -> Rule:
    """Return a rule that finds the value in hex, base64, or URL, JSON, repr and HTML escapes."""
    data = value.encode(errors="surrogatepass")
    forms = (b64encode(data).decode(), *(_base64_core(data, offset) for offset in range(3)))
    encoded = (re.sub("[+/=]", lambda sign: _BASE64_SIGNS[sign[0]], form) for form in forms)
    pattern = "|".join(("".join(map(_spellings, value)), *encoded, f"(?i:{data.hex()})"))
    return Rule(reference.encode(), f"({pattern})", value=data)


_BASE64_SIGNS = {"+": "(?:[+-]|%2[Bb])", "/": "(?:[/_]|%2[Ff])", "=": "(?:=|%3[Dd])"}


def _base64_core(data: bytes, offset: int) -> str:
    """The characters that depend on `data` alone, when it starts `offset` bytes into a triple."""
    first, last = math.ceil(offset * 4 / 3), (offset + len(data)) * 4 // 3
    return b64encode(bytes(offset) + data).decode()[first:last]


def _spellings(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    data = char.encode(errors="surrogatepass")
    escapes = {json.dumps(char)[1:-1], ascii(char)[1:-1], repr(data)[2:-1], html.escape(char)}
    escapes |= {f"\\u{ord(char):04x}", f"&#{ord(char)};"}
    escapes |= {"'": {"\\'"}, "/": {"\\/"}, " ": {"+"}}.get(char, set())
    # Each further round of escaping doubles the backslashes.
    escaped = sorted(re.escape(form).replace(r"\\", r"\\+") for form in escapes if form.isascii())
    percent = "".join(f"%(?:25)?{byte:02x}" for byte in data)
    plain = "".join(rf"\x{byte:02x}" for byte in data)
    return f"(?:(?i:{'|'.join(escaped)}|{percent})|{plain})"


_WORD = re.compile(rb"[A-Za-z]{0,15}[0-9]{0,4}|[A-Z]?[a-z]{,18}|x+|X+")
_STAND_IN = re.compile(
    rb"(?i)(?:(?:my|your|db)[-_]?)?(?:pass(?:word|wd)?|pwd?|secret|token)|x+|[*.]+"
    rb"|\$(?-i:[A-Z_]+|[a-z_]+)|\$[({].*|#?\{.*\}|\[.*\]|%s|%\(.*"
    rb"|[0-9]+[,;|)&?#].*"  # a port, and text that goes on to an email address
)
_GAP = r"(?:\s|\\+[fnrt])"
_KEY_BODY = re.compile(
    rb"[A-Za-z0-9+/]{40}|\A(?:\s|\\+[nr])*+[A-Za-z0-9+/]{8}[\sA-Za-z0-9+/=\\]*\Z"
)


def _is_not_words(token: bytes) -> bool:
    """Tells a key from `sk-folding-cube-grid` and `YOUR_ACCESS_TOKEN_HERE`."""
    return not all(_WORD.fullmatch(part) for part in re.split(rb"[-_./]", token))


def _is_password(user: bytes, password: bytes) -> bool:
    return password != user and not _STAND_IN.fullmatch(password)


def _is_login(token: bytes) -> bool:
    with suppress(ValueError):
        login = b64decode(token).decode()
        return ":" in login and login.isprintable()
    return False


def _is_key_block(block: bytes) -> bool:
    return bool(_KEY_BODY.search(block.split(b"-----")[2]))


_START = r"(?:^|[^\w-]|\\[bfnrt]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2})-?"
_KEY_LABEL = "[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_API_KEYS = (
    r"sk-[\w-]{20,}",  # OpenAI, Anthropic, OpenRouter, DeepSeek
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{24,}",  # Stripe
    r"gh[oprsu]_[A-Za-z0-9]{30,}|github_pat_\w{40,}|glpat-[\w-]{20,}",
    r"xox[abeprs]-[0-9][A-Za-z0-9-]{16,}|xapp-[0-9][A-Za-z0-9-]{16,}",  # Slack
    r"A[KS]IA[A-Z0-9]{16}\b",  # AWS
    r"AIza[\w-]{35}\b|ya29\.[\w-]{30,}|GOCSPX-[\w-]{24,}",  # Google
    r"(?:hf_|gsk_|npm_|r8_|xai-|pplx-|shpat_|dop_v1_)[A-Za-z0-9]{30,}",
    r"pypi-AgE[\w-]{40,}|SG\.[\w-]{22}\.[\w-]{43}",
)

SHAPES = (
    Rule(b"[masked:api_key]", f"{_START}({'|'.join(_API_KEYS)})", _is_not_words),
    Rule(
        b"[masked:api_key]",
        r"[?&](?i:api[-_]?key|access_token|client_secret)=([\w.~%+-]{8,})",
        _is_not_words,
    ),
    Rule(b"[masked:token]", _START + r"(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})"),
    Rule(b"[masked:token]", r"(?i:bearer) +([\w.~+/-]{15,}[\w+/-]=*)", _is_not_words),
    Rule(b"[masked:password]", r"Basic ([A-Za-z0-9+/]{10,}=*)", _is_login),
    Rule(
        b"[masked:password]",
        r"""://([^\s/:"'<>\[]*):([^\s\v/@"'<>]+(?:@[\w!$%*+.^~-]*)*)@[\w\[]""",
        _is_password,
    ),
    Rule(
        b"[masked:private_key]",
        f"(-----BEGIN {_KEY_LABEL}(?:-?[^-])*-----END {_KEY_LABEL})",
        _is_key_block,
    ),
    Rule(  # a block whose end was cut off
        b"[masked:private_key]",
        f"(-----BEGIN {_KEY_LABEL}(?:{_GAP}+[A-Za-z0-9+/=]{{16,}})+)",
    ),
)
