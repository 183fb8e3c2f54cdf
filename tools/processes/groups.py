"""Process groups that end with this process, even if it is killed.

One small shell, in a session of its own, reads the list of groups from a pipe. The kernel closes
that pipe however this process ends, and the shell then kills the groups that were listed last.
"""

import os
import signal
import subprocess
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from threading import Lock

from backtrail.per_process import keep_from_children, per_process
from backtrail.tools.errors import ToolError

_WATCHER = "exec 3<&0; (while read -r line; do last=$line; done <&3; kill -s KILL -- $last) &"


def require_groups() -> None:
    """Refuse to start a process on a system where it could not be ended with all its children."""
    if os.name != "posix":
        message = "A tool that runs a program or uses the process pool needs Linux, macOS or WSL."
        raise ToolError(message, "internal", happened=False)


def adopt_group(leader: int) -> None:
    """Have the process group of `leader` killed when this process ends."""
    watcher = _watcher()
    with watcher.lock:
        watcher.groups.add(leader)
        watcher.send_groups()


def kill_group(leader: int) -> None:
    """Kill the process group of `leader` now, and stop watching it."""
    with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of zombies
        os.killpg(leader, signal.SIGKILL)
    watcher = _watcher()
    with watcher.lock:
        watcher.groups.discard(leader)  # its number may soon be another's
        watcher.send_groups()


class _Watcher:
    def __init__(self) -> None:
        self.lock = Lock()
        self.groups: set[int] = set()
        self.pipe: Connection | None = None

    def send_groups(self) -> None:
        line = " ".join(f"-{leader}" for leader in self.groups).encode() + b"\n"
        if self.pipe and not self.pipe.closed:
            with suppress(BrokenPipeError):  # someone has killed it
                os.write(self.pipe.fileno(), line)
                return
            self.pipe.close()
        self.pipe = _start_watcher()
        os.write(self.pipe.fileno(), line)


_watcher = per_process(_Watcher)


def _start_watcher() -> Connection:
    theirs, ours = Pipe(duplex=False)
    keep_from_children(ours)  # one that kept it open would hide this process's end
    with theirs:
        subprocess.run(
            ["/bin/sh", "-c", _WATCHER, f"backtrail watcher of {os.getpid()}"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
        )
    return ours
