"""What HTTP statuses, exit codes and the exceptions of known libraries mean.

Classes are named as `package.Class`, so that no library has to be imported to be recognised.
"""

from typing import Literal, TypeAlias

from backtrail.events import Kind

Request: TypeAlias = Literal["refused", "unanswered", "failed"]
"""What an error says of its own request: turned away, left without a clear reply, or neither."""
Meaning: TypeAlias = tuple[Kind, Request]

REFUSING_STATUSES = frozenset(range(400, 500)) - {408, 409}  # 409 can mean that it is under way

_STATUSES: dict[int, Kind] = {
    **dict.fromkeys((401, 403, 407), "auth"),
    **dict.fromkeys((402, 409, 412, 423, 451), "business_rule"),
    **dict.fromkeys((404, 410), "not_found"),
    **dict.fromkeys((408, 504, 524), "timeout"),
    429: "rate_limit",
    **dict.fromkeys((501, 505), "internal"),
}
_STATUS_CLASSES: dict[int, Kind] = {3: "bad_output", 4: "invalid_input", 5: "unavailable"}
_EXIT_CODES: dict[int, Meaning] = {  # sysexits.h, and the habits of shells and timeout(1)
    **dict.fromkeys((2, 64, 65), ("invalid_input", "failed")),
    **dict.fromkeys((66, 67, 127), ("not_found", "failed")),
    68: ("network", "failed"),
    **dict.fromkeys((69, 75), ("unavailable", "unanswered")),
    **dict.fromkeys((70, 71, 78, 126), ("internal", "failed")),
    77: ("auth", "failed"),
    124: ("timeout", "unanswered"),
}
MCP_CODES: dict[int, Kind] = {
    -32000: "network",  # the connection closed
    -32001: "timeout",
    -32603: "unavailable",  # the server broke
    -32700: "network",  # the reply was unreadable
}
"""The errors after which the tool may have run."""


def meaning_of_status(status: int) -> Meaning:
    """Return an HTTP status's error kind, and what it says of the request."""
    kind = _STATUSES.get(status) or _STATUS_CLASSES[status // 100]
    if status in REFUSING_STATUSES:
        return kind, "refused"
    says_done = status in (302, 303)  # as a form does
    return kind, "unanswered" if says_done or kind == "timeout" or status >= 500 else "failed"


def meaning_of_exit_code(code: int) -> Meaning:
    """Return an exit code's error kind, and what it says of the request."""
    killed = code < 0 or 128 < code < 160
    return ("internal", "unanswered") if killed else _EXIT_CODES.get(code, ("unknown", "failed"))


_CLASSES: dict[Meaning, str] = {
    ("network", "refused"): """
        builtins.ConnectionRefusedError socket.gaierror socket.herror ssl.SSLCertVerificationError
        httpx.ConnectError httpx.ProxyError urllib3.NewConnectionError
        aiohttp.ClientConnectorError aiohttp.ServerFingerprintMismatch""",
    ("timeout", "refused"): """
        httpx.ConnectTimeout httpx.PoolTimeout requests.ConnectTimeout urllib3.ConnectTimeoutError
        aiohttp.ConnectionTimeoutError""",
    ("network", "unanswered"): """
        builtins.ConnectionError ssl.SSLError http.HTTPException asyncio.IncompleteReadError
        httpx.TransportError requests.ChunkedEncodingError urllib3.ProtocolError
        aiohttp.ClientConnectionError aiohttp.ClientPayloadError aiohttp.ClientResponseError
        smtplib.SMTPServerDisconnected""",
    ("timeout", "unanswered"): """
        builtins.TimeoutError subprocess.TimeoutExpired httpx.TimeoutException requests.Timeout
        urllib3.TimeoutError aiohttp.ServerTimeoutError""",
    ("unavailable", "unanswered"): "requests.RetryError",
    ("internal", "unanswered"): """
        asyncio.CancelledError builtins.KeyboardInterrupt concurrent.BrokenExecutor
        concurrent.CancelledError""",
    ("invalid_input", "failed"): """
        httpx.InvalidURL httpx.UnsupportedProtocol httpx.LocalProtocolError http.InvalidURL
        requests.InvalidURL requests.MissingSchema requests.InvalidSchema aiohttp.InvalidURL""",
    ("bad_output", "unanswered"): """
        httpx.DecodingError httpx.TooManyRedirects requests.ContentDecodingError
        requests.TooManyRedirects aiohttp.TooManyRedirects""",
    ("bad_output", "failed"): "aiohttp.ContentTypeError",
}
CLASSES = {name: meaning for meaning, names in _CLASSES.items() for name in names.split()}

_VAGUE_CLASSES: dict[Kind, str] = {
    "network": """
        urllib.URLError requests.ConnectionError urllib3.MaxRetryError
        openai.APIConnectionError anthropic.APIConnectionError""",
    "timeout": "openai.APITimeoutError anthropic.APITimeoutError",
    "not_found": "builtins.FileNotFoundError",
    "auth": "builtins.PermissionError",
    "bad_output": """
        json.JSONDecodeError requests.JSONDecodeError pydantic_core.ValidationError
        xml.ParseError builtins.UnicodeDecodeError""",
    "internal": """
        builtins.TypeError builtins.AttributeError builtins.LookupError builtins.NameError
        builtins.ArithmeticError builtins.AssertionError builtins.ImportError builtins.MemoryError
        builtins.NotImplementedError builtins.RecursionError builtins.SystemExit""",
}
VAGUE_CLASSES = {name: kind for kind, names in _VAGUE_CLASSES.items() for name in names.split()}
"""These give the kind only when none of their causes says more."""

TRANSPORT_PACKAGES = frozenset(
    """aiohappyeyeballs aiohttp anyio asyncio contextlib http httpcore httpx requests socket ssl
    urllib urllib3""".split()  # noqa: SIM905
)


def package(module: str) -> str:
    """Return a module's top-level package, counting httpx2 and httpcore2 as the originals."""
    top = module.partition(".")[0]
    return {"httpx2": "httpx", "httpcore2": "httpcore"}.get(top, top)


def class_names(error: BaseException) -> list[str]:
    """Return the exception's classes as `package.Class`, the most specific first."""
    return [f"{package(cls.__module__)}.{cls.__name__}" for cls in type(error).__mro__]
