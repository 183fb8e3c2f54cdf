"""What HTTP statuses, exit codes and the exceptions of known libraries mean.

Classes are named as `package.Class`, so that no library has to be imported to be recognised.
"""

from typing import Literal, TypeAlias

from backtrail.events import Kind

WriteEffect: TypeAlias = Literal["none", "unknown", "failed", "made"]
"""What an error says of a write: provably not made, in doubt, failed, or made all the same."""
Meaning: TypeAlias = tuple[Kind, WriteEffect]

_STATUSES: dict[int, Meaning] = {
    **dict.fromkeys((302, 303), ("bad_output", "unknown")),  # how a form says "done"
    **dict.fromkeys((401, 407), ("auth", "none")),
    **dict.fromkeys((402, 409, 412, 423, 451), ("business_rule", "failed")),
    403: ("auth", "failed"),
    **dict.fromkeys((404, 410), ("not_found", "failed")),
    **dict.fromkeys((408, 504, 524), ("timeout", "unknown")),
    429: ("rate_limit", "none"),
    **dict.fromkeys((501, 505), ("internal", "unknown")),
}
_STATUS_CLASSES: dict[int, Meaning] = {
    3: ("bad_output", "failed"),
    4: ("invalid_input", "failed"),
    5: ("unavailable", "unknown"),
}
_EXIT_CODES: dict[int, Meaning] = {  # sysexits.h, and the habits of shells and timeout(1)
    **dict.fromkeys((2, 64, 65), ("invalid_input", "failed")),
    **dict.fromkeys((66, 67, 127), ("not_found", "failed")),
    68: ("network", "failed"),
    **dict.fromkeys((69, 75), ("unavailable", "unknown")),
    **dict.fromkeys((70, 71, 78, 126), ("internal", "failed")),
    77: ("auth", "failed"),
    124: ("timeout", "unknown"),
}


def meaning_of_status(status: int) -> Meaning:
    return _STATUSES.get(status) or _STATUS_CLASSES[status // 100]


def meaning_of_exit_code(code: int) -> Meaning:
    killed = code < 0 or 128 < code < 160
    return ("internal", "unknown") if killed else _EXIT_CODES.get(code, ("unknown", "failed"))


_CLASSES: dict[Meaning, str] = {
    ("network", "none"): """
        builtins.ConnectionRefusedError socket.gaierror socket.herror ssl.SSLCertVerificationError
        httpx.ConnectError httpx.ProxyError urllib3.NewConnectionError
        aiohttp.ClientConnectorError aiohttp.ServerFingerprintMismatch""",
    ("timeout", "none"): """
        httpx.ConnectTimeout httpx.PoolTimeout requests.ConnectTimeout urllib3.ConnectTimeoutError
        aiohttp.ConnectionTimeoutError""",
    ("network", "unknown"): """
        builtins.ConnectionError ssl.SSLError http.HTTPException asyncio.IncompleteReadError
        httpx.TransportError requests.ChunkedEncodingError urllib3.ProtocolError
        aiohttp.ClientConnectionError aiohttp.ClientPayloadError aiohttp.ClientResponseError
        smtplib.SMTPServerDisconnected""",
    ("timeout", "unknown"): """
        builtins.TimeoutError subprocess.TimeoutExpired httpx.TimeoutException requests.Timeout
        urllib3.TimeoutError aiohttp.ServerTimeoutError""",
    ("unavailable", "unknown"): "requests.RetryError",
    ("internal", "unknown"): """
        asyncio.CancelledError builtins.KeyboardInterrupt concurrent.BrokenExecutor
        concurrent.CancelledError""",
    ("invalid_input", "failed"): """
        httpx.InvalidURL httpx.UnsupportedProtocol httpx.LocalProtocolError http.InvalidURL
        requests.InvalidURL requests.MissingSchema requests.InvalidSchema aiohttp.InvalidURL""",
    ("bad_output", "unknown"): """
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
    top = module.partition(".")[0]
    return {"httpx2": "httpx", "httpcore2": "httpcore"}.get(top, top)


def class_names(error: BaseException) -> list[str]:
    """The most specific comes first."""
    return [f"{package(cls.__module__)}.{cls.__name__}" for cls in type(error).__mro__]
