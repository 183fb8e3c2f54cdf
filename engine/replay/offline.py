"""Keeps the user's code off the network while a replay runs it.

The ban follows the code into the tasks, threads and pool jobs that it starts, so other work in the
process goes on. It guards against mistakes: a C library with sockets of its own is beyond it.
"""

import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from threading import Thread
from typing import Any, TypeAlias

Method: TypeAlias = Callable[..., Any]

_CONNECTIONS = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})
_LOOKUPS = frozenset({"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"})
_PROGRAMS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.fork"})
_WATCHED = _CONNECTIONS | _LOOKUPS | _PROGRAMS


class OffRecord(Exception):
    """No OSError, which a client would take for a passing fault, and wait or try again."""


@dataclass
class Ban:
    refusals: list[str] = field(default_factory=list)
    """Kept here, because the code may swallow the exception."""

    def refuse(self, what: str) -> OffRecord:
        self.refusals.append(what)
        return OffRecord(f"A replay is offline, and this code {what}.")


_ban: ContextVar[Ban | None] = ContextVar("ban", default=None)


@contextmanager
def offline() -> Iterator[Ban]:
    _install()
    with _under(ban := Ban()):
        yield ban


@contextmanager
def _under(ban: Ban | None) -> Iterator[None]:
    token = _ban.set(ban)
    try:
        yield
    finally:
        _ban.reset(token)


@cache
def _install() -> None:
    """For the life of the process. Outside a ban, each hook only passes the call on."""
    sys.addaudithook(_audit)
    for kind, name, hook in (
        # Sending raises no audit event, and a client's pool may hold a connection that is open.
        (socket.socket, "send", _send),
        (socket.socket, "sendall", _send),
        (ssl.SSLSocket, "send", _send),
        (Thread, "start", _start),
        (ThreadPoolExecutor, "submit", _submit),
    ):
        setattr(kind, name, _hooked(getattr(kind, name), hook))


def _hooked(method: Method, hook: Method) -> Method:
    @wraps(method)
    def hooked(*args: Any, **options: Any) -> Any:
        ban = _ban.get()
        return hook(ban, method, *args, **options) if ban else method(*args, **options)

    return hooked


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _WATCHED and (ban := _ban.get()):
        if event in _CONNECTIONS:
            args[0].close()  # its owner may not expect this error, and would leave it open
        what = "starts another program" if event in _PROGRAMS else "opens a connection of its own"
        raise ban.refuse(what)


def _send(ban: Ban, send: Method, sock: socket.socket, /, *args: Any, **options: Any) -> Any:
    if sock.getpeername():  # an event loop wakes itself through a pair with no address
        raise ban.refuse("uses a connection of its own")
    return send(sock, *args, **options)


def _start(ban: Ban, start: Method, thread: Thread, /) -> None:
    vars(thread)["run"] = _under(ban)(thread.run)
    start(thread)


def _submit(
    ban: Ban, submit: Method, pool: object, job: Method, /, *args: Any, **options: Any
) -> Any:
    with _under(None):  # the ban is on the job, for the pool's threads go on to other work
        return submit(pool, _under(ban)(job), *args, **options)
