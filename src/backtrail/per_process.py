"""Keeps pools, threads, locks and connections from passing to a child that `fork()` makes.

Such a child has copies of its parent's objects and shares its sockets, but has none of its other
threads. It must not use them, and must not close them either.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

T = TypeVar("T")


class _File(Protocol):
    def fileno(self) -> int: ...


_forks = 0
_not_inherited: dict[int, _File] = {}


def this_process() -> tuple[int, int]:
    """Identify this process. A pid alone could be that of an ancestor that has ended."""
    return os.getpid(), _forks


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but a forked child makes a value of its own.

    The parent's value is kept, because dropping it could close what the parent uses.
    """
    made: dict[tuple[int, int], T] = {}

    def get() -> T:
        process = this_process()
        return made[process] if process in made else made.setdefault(process, make())

    return get


def keep_from_children(file: _File) -> None:
    """Have each forked child let go of this socket, pipe or locked file.

    Otherwise it would stay open after this process has closed it or died.
    """
    with suppress(OSError, ValueError):  # it is closed already
        _not_inherited[file.fileno()] = file


def _after_fork() -> None:
    global _forks
    _forks += 1
    # Replaced, not closed: the file's object would later close whatever had taken its number.
    nothing = os.open(os.devnull, os.O_RDWR)
    for file in _not_inherited.values():
        with suppress(OSError, ValueError):
            os.dup2(nothing, file.fileno(), inheritable=False)
    os.close(nothing)
    _not_inherited.clear()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_after_fork)
