"""Works out who sent a request: from a token, a trusted proxy's header, or a cookie."""

import hmac
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Annotated, TypeVar, get_args
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Request
from pydantic import BaseModel

from backtrail.observability.console.tokens import (
    OWNER,
    Role,
    TokenStore,
    derived,
    hash_of,
    ingest_token,
)

_Body = TypeVar("_Body", bound=BaseModel)


@dataclass(frozen=True)
class Caller:
    """Who is asking, with their role, and the one tenant that they are limited to, if any."""

    name: str
    role: Role
    tenant: str | None = None
    is_owner: bool = False
    by_proxy: bool = False

    def has(self, role: Role) -> bool:
        """Tell whether the caller has this role or a higher one. Only admins share `ingest`."""
        if role == "ingest":
            return self.role in ("ingest", "admin")
        return get_args(Role).index(self.role) >= get_args(Role).index(role)

    def signed(self, body: _Body) -> _Body:
        """Return a request's body with `by` set. Only the owner may choose the name."""
        chosen = vars(body)["by"].strip() if self.is_owner else ""
        is_seen = any(char.isprintable() and not char.isspace() for char in chosen)
        return body.model_copy(update={"by": chosen if is_seen else self.name})


@dataclass(frozen=True)
class Proxy:
    """A proxy that signs people in, and names them in a header."""

    addresses: Sequence[IPv4Network | IPv6Network] = ()
    header: str = "X-Forwarded-Email"
    role: Role | None = None
    """For a user whose name no token has. With none, such a user is refused."""

    def user(self, request: Request) -> str:
        """Return the name in the header, if the request came straight from the proxy."""
        names = request.headers.getlist(self.header)
        with suppress(ValueError):
            peer = ip_address(request.client.host if request.client else "")
            if len(names) == 1 and any(peer in network for network in self.addresses):
                return names[0].encode("latin-1").decode().strip()
        return ""


class Authenticator:
    """Finds the caller that a request's credentials stand for."""

    def __init__(self, owner_token: str, store: TokenStore, proxy: Proxy) -> None:
        self._owner_token, self._store, self._proxy = owner_token, store, proxy
        # Cookies ignore ports, so each console on a machine needs a name of its own.
        self.cookie = f"backtrail_{derived(owner_token, 'name')[:8]}"

    def caller(self, request: Request) -> Caller | None:
        """Return the caller, or None if nothing in the request is valid."""
        # Some exporters leave the %20 of OTEL_EXPORTER_OTLP_HEADERS as it is.
        header = request.headers.get("authorization", "").replace("%20", " ")
        scheme, _, bearer = header.partition(" ")
        if scheme.lower() == "bearer" and (
            found := self.holder(bearer) or self.holder(unquote(bearer))
        ):
            return found
        # A browser adds the other two by itself, so a change must also show its origin.
        if request.method not in ("GET", "HEAD") and "origin" not in request.headers:
            return None
        if name := self._proxy.user(request):
            return self._proxy_user(name)
        given = request.cookies.get(self.cookie, "")
        return next((who for key, who in self._known() if _same(given, self._session(key))), None)

    def holder(self, token: str) -> Caller | None:
        """Return the caller whose token this is."""
        given = hash_of(token)
        return next((who for key, who in self._known() if _same(given, key)), None)

    def session(self, token: str) -> str:
        """Return the cookie's value for a token. It is valid for as long as the token is."""
        return self._session(hash_of(token))

    def _session(self, token_hash: str) -> str:
        return derived(self._owner_token, f"session {token_hash}")

    def _known(self) -> Iterator[tuple[str, Caller]]:
        yield hash_of(self._owner_token), Caller(OWNER, "admin", is_owner=True)
        yield hash_of(ingest_token(self._owner_token)), Caller("exporter", "ingest")
        for each in self._store.all():
            yield each.sha256, Caller(each.name, each.role, each.tenant)

    def _proxy_user(self, name: str) -> Caller:
        for each in self._store.all():
            if each.name.lower() == name.lower():
                return Caller(each.name, each.role, each.tenant, by_proxy=True)
        if not self._proxy.role:
            raise HTTPException(403, f"{name} has no role here. Ask the console's owner for one.")
        return Caller(name, self._proxy.role, by_proxy=True)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CurrentCaller = Annotated[Caller, Depends(_caller)]
