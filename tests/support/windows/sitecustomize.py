"""With this folder on PYTHONPATH, Backtrail's own modules find what they would on Windows.

Other libraries keep the real names, since they know that they are on Unix.
"""

import asyncio
import builtins
import errno
import fcntl
import os
import re
import socket
import sys
import warnings
import zoneinfo
from pathlib import Path

NO_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty", "uvloop"}
NO_NAMES = {
    "os": r"fork.*|register_at_fork|killpg|[gs]et(e?[ug]id|sid|pgid|pgrp|loadavg|priority)|nice"
    r"|[fl]?chown|fchmod|fdatasync|lockf|mkfifo|p(read|write)|posix_.*|sched_.*|sysconf|uname"
    r"|statvfs|wait(id|3|4)?|WNOHANG|O_(CLOEXEC|DIRECTORY|NOFOLLOW|NONBLOCK|D?SYNC)",
    "signal": r"SIG(?!(ABRT|FPE|ILL|INT|SEGV|TERM|_DFL|_IGN)$).*|alarm|pause|pthread_.*|.etitimer",
    "select": r"e?poll|kqueue",
    "socket": r"AF_UNIX|SO_REUSEPORT|MSG_DONTWAIT|TCP_(CORK|QUICKACK|USER_TIMEOUT)",
    "time": r"tzset|clock_.*|CLOCK_.*",
    "sys": r"abiflags",
}


def open_only_files(path, *arguments, **options):
    if Path(path).is_dir():
        raise PermissionError(errno.EACCES, "Permission denied", path)
    return os.open(path, *arguments, **options)


def sync_only_writable(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Bad file descriptor")
    os.fsync(descriptor)


CHANGED = {
    "os": {"name": "nt", "open": open_only_files, "fsync": sync_only_writable},
    "sys": {"platform": "win32"},
}


class OnWindows:
    def __init__(self, module):
        vars(self).update(CHANGED.get(module.__name__, {}), _module=module)

    def __getattr__(self, name):
        if re.fullmatch(NO_NAMES[self._module.__name__], name):
            raise AttributeError(f"On Windows, {self._module.__name__} has no {name}.")
        return getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def import_on_windows(name, globals=None, *arguments, real=builtins.__import__, **options):
    module = real(name, globals, *arguments, **options)
    if not str((globals or {}).get("__package__")).startswith("backtrail"):
        return module
    if name in NO_MODULES:
        raise ModuleNotFoundError(f"Windows has no {name}.")
    return OnWindows(module) if name in NO_NAMES else module


def socketpair(*_):
    """Windows makes the pair through which an event loop wakes itself over TCP."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (client := socket.socket()).connect(listener.getsockname())
        return listener.accept()[0], client


def not_implemented(*_):
    raise NotImplementedError


builtins.__import__ = import_on_windows
socket.socketpair = socketpair
asyncio.SelectorEventLoop.add_signal_handler = not_implemented
zoneinfo.reset_tzpath([])
sys.stdout.reconfigure(encoding="cp1252")
warnings.filterwarnings("ignore", category=EncodingWarning)
warnings.filterwarnings("error", category=EncodingWarning, module="backtrail")
