"""Keeps the user's code off the network while a replay runs it.

The ban follows the code into the tasks, threads and pool jobs that it starts, so other work in the
process goes on. It guards against mistakes: a C library with sockets of its own is beyond it.
"""

import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from threading import Lock, Thread
from typing import Any, TypeAlias

Method: TypeAlias = Callable[..., Any]

_CONNECTIONS = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})
_LOOKUPS = frozenset({"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"})
_PROGRAMS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.fork"})
_WATCHED = _CONNECTIONS | _LOOKUPS | _PROGRAMS
# The functions that make and use the pair of sockets through which an event loop wakes itself.
# On Windows that pair is a TCP connection like any other.
_LOOP_WAKERS = frozenset({"socketpair", "_fallback_socketpair", "_write_to_self"})


class OffRecord(Exception):
    """Code needed more than the record holds. It is no OSError, which a client would retry."""


@dataclass
class Ban:
    """The attempts to reach outside that one block of code was refused."""

    refusals: list[str] = field(default_factory=list)
    """Kept here, because the code may swallow the exception."""

    def refuse(self, what: str) -> OffRecord:
        self.refusals.append(what)
        return OffRecord(f"A replay is offline, and this code {what}.")


_ban: ContextVar[Ban | None] = ContextVar("ban", default=None)


@contextmanager
def offline(ban: Ban | None = None) -> Iterator[Ban]:
    """Run a block under a ban on connections and programs: this one, or else a new one."""
    _add_audit_hook()
    with _patches, _under(ban := ban or Ban()):
        yield ban


@contextmanager
def _under(ban: Ban | None) -> Iterator[None]:
    token = _ban.set(ban)
    try:
        yield
    finally:
        _ban.reset(token)


@cache
def _add_audit_hook() -> None:
    """Python cannot remove an audit hook, so there is one. Outside a ban, it does nothing."""
    sys.addaudithook(_audit)


class _Patches:
    """Wraps the methods that raise no audit event, for as long as any code is under a ban."""

    def __init__(self, *hooks: tuple[type, str, Method]) -> None:
        self._hooks, self._lock, self._users, self._undo = hooks, Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            for kind, name, hook in self._hooks if self._users == 1 else ():
                original, hooked = vars(kind).get(name), _hooked(getattr(kind, name), hook)
                setattr(kind, name, hooked)
                self._undo.callback(_restore, kind, name, hooked, original)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


def _restore(kind: type, name: str, hooked: Method, original: Method | None) -> None:
    if vars(kind).get(name) is not hooked:
        return  # another library has wrapped it since, and its wrapper must stay
    if original:
        setattr(kind, name, original)
    else:
        delattr(kind, name)  # it was inherited


def _hooked(method: Method, hook: Method) -> Method:
    @wraps(method)
    def hooked(*args: Any, **options: Any) -> Any:
        ban = _ban.get()
        return hook(ban, method, *args, **options) if ban else method(*args, **options)

    return hooked


def _wakes_loop(depth: int) -> bool:
    """Whether the function that is `depth` calls above the caller serves an event loop itself."""
    return sys._getframe(depth + 1).f_code.co_name in _LOOP_WAKERS


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _WATCHED and (ban := _ban.get()) and not _wakes_loop(depth=1):
        if event in _CONNECTIONS:
            args[0].close()  # its owner may not expect this error, and would leave it open
        what = "starts another program" if event in _PROGRAMS else "opens a connection of its own"
        raise ban.refuse(what)


def _send(ban: Ban, send: Method, sock: socket.socket, /, *args: Any, **options: Any) -> Any:
    if sock.getpeername() and not _wakes_loop(depth=2):  # one of a local pair has no address
        raise ban.refuse("uses a connection of its own")
    return send(sock, *args, **options)


def _start(ban: Ban, start: Method, thread: Thread, /) -> None:
    vars(thread)["run"] = offline(ban)(thread.run)
    start(thread)


def _submit(
    ban: Ban, submit: Method, pool: object, job: Method, /, *args: Any, **options: Any
) -> Any:
    with _under(None):  # the ban is on the job, for the pool's threads go on to other work
        return submit(pool, offline(ban)(job), *args, **options)


_patches = _Patches(
    # A client's pool may hold a connection that is already open.
    (socket.socket, "send", _send),
    (socket.socket, "sendall", _send),
    (ssl.SSLSocket, "send", _send),
    (Thread, "start", _start),
    (ThreadPoolExecutor, "submit", _submit),
)
