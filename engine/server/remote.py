"""A server or cluster of the user's own: its addresses, credentials and TLS."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from nats.aio.client import RawCredentials
from pydantic import ByteSize, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from backtrail.engine.server.client import Endpoint
from backtrail.errors import InvalidInput

PREFIX = "BACKTRAIL_NATS_"
SEED = r"SU[A-Z2-7]{56}"
ADVICE = (
    f"Check that the server runs, and check {PREFIX}URL, the credentials "
    f"({PREFIX}USER, _PASSWORD, _TOKEN, _CREDS, _NKEY) and TLS ({PREFIX}CA, _CERT, _KEY)."
)


class Settings(BaseSettings):
    """What the environment says about a server of the user's own."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    user: str | None = None
    password: SecretStr | None = None
    token: SecretStr | None = None
    creds: Path | None = None
    nkey: Path | None = None
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    tls_first: bool = False
    domain: Annotated[str | None, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = None
    max_bytes: Annotated[ByteSize | None, Field(ge=2**20, lt=2**63)] = None


def read_settings() -> Settings:
    """Return the environment's settings, or raise `InvalidInput` with the name of a bad one."""
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidInput(f"{PREFIX}{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None


def remote_endpoint(urls: str, settings: Settings) -> Endpoint:
    """Return the endpoint for comma-separated URLs, with the settings' credentials and TLS."""
    parsed = [_split_url(url.strip()) for url in urls.strip(", \t\r\n").split(",")]
    in_urls = [login for _, login in parsed if login]
    if any(login != in_urls[0] for login in in_urls):
        raise InvalidInput("The NATS URLs hold different credentials. Give one set for all.")
    login = in_urls[0] if in_urls else _login_options(settings)
    return Endpoint(
        {"servers": [url for url, _ in parsed]} | login | _tls_options(settings), ADVICE
    )


def _split_url(url: str) -> tuple[str, dict[str, str]]:
    """Return an address that is safe to print, and the credentials that it held."""
    try:
        parts = urlsplit(url if "://" in url or "@" in url else f"nats://{url}")
        is_valid = parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0
        if not is_valid or parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError
    except ValueError:
        # The text is not quoted: a password may be anywhere in a URL that does not parse.
        raise InvalidInput(
            f"The NATS URL ({PREFIX}URL) is not valid. Expected nats://HOST:PORT or "
            "tls://HOST:PORT, with commas between servers. Percent-encode any of , / ? # [ ] in a "
            f"password, or put it in {PREFIX}PASSWORD."
        ) from None
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    if parts.password is not None:
        return address, {"user": unquote(parts.username or ""), "password": unquote(parts.password)}
    return address, {"token": unquote(parts.username)} if parts.username else {}


def _login_options(settings: Settings) -> dict[str, Any]:
    ways = [name for name in ("user", "token", "creds", "nkey") if getattr(settings, name)]
    if len(ways) > 1:
        names = " and ".join(PREFIX + name.upper() for name in ways)
        raise InvalidInput(f"{names} are different ways to log in. Set only one.")
    if settings.user and settings.password:
        return {"user": settings.user, "password": settings.password.get_secret_value()}
    if settings.user or settings.password:
        raise InvalidInput(f"{PREFIX}USER and {PREFIX}PASSWORD go together. Set both.")
    if settings.token:
        return {"token": settings.token.get_secret_value()}
    if settings.creds:
        # nats-py loops for ever on a file without these blocks, and misreads Windows line ends.
        jwt = _find_in_file("CREDS", settings.creds, r"BEGIN NATS USER JWT-+\n\S+", "a user JWT")
        seed = _find_in_file("CREDS", settings.creds, SEED, "a user's seed (SU...)")
        return {"user_credentials": RawCredentials(f"{jwt}\nBEGIN USER NKEY SEED\n{seed}\n")}
    if settings.nkey:
        return {
            "nkeys_seed_str": _find_in_file("NKEY", settings.nkey, SEED, "a user's seed (SU...)")
        }
    return {}


def _find_in_file(name: str, path: Path, pattern: str, expected: str) -> str:
    # The path is not quoted, since it may be the secret itself, pasted in by mistake.
    problem = f"{PREFIX}{name} must name a file that holds {expected}"
    try:
        match = re.search(pattern, path.expanduser().read_text("ascii", errors="replace"))
    except OSError as error:
        raise InvalidInput(f"{problem}: {error.strerror}.") from None
    if not match:
        raise InvalidInput(f"{problem}, and {path} has none.")
    return match[0]


def _tls_options(settings: Settings) -> dict[str, Any]:
    ca, cert, key = (
        path.expanduser() if path else None for path in (settings.ca, settings.cert, settings.key)
    )
    if not (ca or cert or key or settings.tls_first):
        return {}
    if key and not cert:
        raise InvalidInput(f"{PREFIX}KEY is set without its certificate. Set {PREFIX}CERT.")
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise InvalidInput(f"{PREFIX}CA must name a PEM file: {error.strerror}.") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")  # Else OpenSSL prompts for one.
    except OSError as error:
        raise InvalidInput(
            f"{PREFIX}CERT and {PREFIX}KEY must name PEM files with a certificate and its "
            f"unencrypted key: {error.strerror}."
        ) from None
    return {"tls": context, "tls_handshake_first": settings.tls_first}
