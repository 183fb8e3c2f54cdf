"""The console's tokens: the owner's, the exporters', and the named ones that are stored hashed."""

import hmac
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from secrets import token_urlsafe
from tempfile import NamedTemporaryFile
from typing import Literal, TypeAlias

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from backtrail.errors import BacktrailError, InvalidInput

TOKEN_VARIABLE = "BACKTRAIL_CONSOLE_TOKEN"
OWNER = "owner"
"""The name that is recorded for the owner's token, when a request gives no other."""

Role: TypeAlias = Literal["ingest", "viewer", "approver", "admin"]
_MAX_NAME_CHARS = 200


class NamedToken(BaseModel):
    """What is kept of a token. The token itself cannot be worked out from it."""

    name: str
    role: Role
    tenant: str | None
    created_at: datetime
    sha256: str


_STORED = TypeAdapter(list[NamedToken])


class TokenStore:
    """The named tokens of a home. A change holds at once, also for a console that is running."""

    def __init__(self, home: Path) -> None:
        self._path = home / "tokens.json"

    def all(self) -> list[NamedToken]:
        """Return the tokens, the oldest first."""
        try:
            return _STORED.validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return []
        except (OSError, ValidationError):
            raise BacktrailError(
                f"{self._path} cannot be read as a list of tokens. Restore it, or delete it "
                "and add the tokens again."
            ) from None

    def add(self, name: str, role: Role, tenant: str | None = None) -> str:
        """Make a token and return it. This is the only time that it is known."""
        for what, text in (("name", name), ("tenant", tenant)):
            if text is not None and not _is_name(text):
                raise InvalidInput(
                    f"Expected a {what} of 1 to {_MAX_NAME_CHARS} printable characters, with no "
                    f"space at either end; found {text!r:.80}."
                )
        if name.casefold() == OWNER:
            raise InvalidInput(f"The name {OWNER!r} stands for the owner's link. Choose another.")
        if tenant and role == "ingest":
            raise InvalidInput("Traces belong to no tenant, so an ingest token cannot have one.")
        token = f"bt_{token_urlsafe(32)}"
        with self._editing() as tokens:
            if any(each.name.casefold() == name.casefold() for each in tokens):
                raise InvalidInput(f"There is already a token for {name!r}. Revoke it first.")
            now, hashed = datetime.now(UTC).replace(microsecond=0), hash_of(token)
            tokens.append(
                NamedToken(name=name, role=role, tenant=tenant, created_at=now, sha256=hashed)
            )
        return token

    def revoke(self, name: str) -> None:
        """Remove a token, which also signs out every browser that has used it."""
        with self._editing() as tokens:
            kept = [each for each in tokens if each.name.casefold() != name.casefold()]
            if len(kept) == len(tokens):
                names = ", ".join(each.name for each in tokens) or "none"
                raise InvalidInput(f"There is no token for {name!r}. There are: {names}.")
            tokens[:] = kept

    @contextmanager
    def _editing(self) -> Iterator[list[NamedToken]]:
        with FileLock(self._path.with_suffix(".lock")):
            yield (tokens := self.all())
            with NamedTemporaryFile(dir=self._path.parent, delete=False) as draft:
                draft.write(_STORED.dump_json(tokens, indent=2))
                draft.flush()
                os.fsync(draft.fileno())
            Path(draft.name).replace(self._path)


def _is_name(text: str) -> bool:
    return 0 < len(text) <= _MAX_NAME_CHARS and text.isprintable() and text == text.strip()


def hash_of(token: str) -> str:
    """Return a token's hash. Tokens are random and long, so a quick hash with no salt will do."""
    return sha256(token.encode(errors="replace")).hexdigest()


def home_token(home: Path) -> str:
    """Return the owner's token. A home keeps the same one, since scripts are set up with it."""
    path = home / "console.token"
    if not (token := os.environ.get(TOKEN_VARIABLE)) and not path.exists():
        with NamedTemporaryFile("w", dir=home) as draft, suppress(FileExistsError):
            print(token_urlsafe(32), file=draft, flush=True)
            os.link(draft.name, path)
    source, token = (TOKEN_VARIABLE, token) if token else (path, path.read_text().strip())
    if not re.fullmatch(r"[!-~]{16,}", token):
        raise InvalidInput(f"{source} must hold a token of 16 or more ASCII characters, no spaces.")
    return token


def derived(owner_token: str, purpose: str) -> str:
    """Return a secret that follows from the owner's token, and does not give it away."""
    return hmac.new(owner_token.encode(), purpose.encode(), "sha256").hexdigest()


def ingest_token(owner_token: str) -> str:
    """Return the token that `serve` prints for trace exporters."""
    return derived(owner_token, "ingest")
