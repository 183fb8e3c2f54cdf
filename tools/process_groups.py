"""Process groups that end with this process, even if it is killed.

One small shell, in a session of its own, reads the list of groups from a pipe. The kernel closes
that pipe however this process ends, and the shell then kills the groups that were listed last.
"""

import os
import signal
import subprocess
from contextlib import suppress
from threading import Lock

_WATCHER = "exec 3<&0; (while read -r line; do last=$line; done <&3; kill -s KILL -- $last) &"

_groups: set[int] = set()
_pipes: list[int] = []
"""To the watcher, once there is one."""
_lock = Lock()


def adopt_group(leader: int) -> None:
    with _lock:
        _groups.add(leader)
        _tell_watcher()


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of zombies
        os.killpg(leader, signal.SIGKILL)
    with _lock:
        _groups.discard(leader)  # its number may soon be another's
        _tell_watcher()


def _tell_watcher() -> None:
    line = " ".join(f"-{leader}" for leader in _groups).encode() + b"\n"
    try:
        os.write(_pipe(), line)
    except BrokenPipeError:  # someone has killed it
        os.close(_pipes.pop())
        os.write(_pipe(), line)


def _pipe() -> int:
    if _pipes:
        return _pipes[0]
    theirs, ours = os.pipe()
    with os.fdopen(theirs, "rb") as listening:
        subprocess.run(
            ["/bin/sh", "-c", _WATCHER, f"backtrail watcher of {os.getpid()}"],
            stdin=listening,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
        )
    _pipes.append(ours)
    return ours


def _start_afresh() -> None:
    """A forked process that kept the pipe open would hide its parent's end from the watcher."""
    while _pipes:
        os.close(_pipes.pop())
    _groups.clear()
    _lock.release()


os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_start_afresh
)
