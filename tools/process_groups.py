"""Process groups that end with this process, even if it is killed.

One small shell, in a session of its own, reads the list of groups from a pipe. The kernel closes
that pipe however this process ends, and the shell then kills the groups that were listed last.
"""

import os
import signal
import subprocess
from contextlib import suppress
from functools import cache
from threading import Lock

_WATCHER = "exec 3<&0; (while read -r line; do last=$line; done <&3; kill -s KILL -- $last) &"

_groups: set[int] = set()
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
    pipe = _watcher(os.getpid())
    try:
        os.write(pipe, line)
    except BrokenPipeError:  # someone has killed it
        os.close(pipe)
        _watcher.cache_clear()
        os.write(_watcher(os.getpid()), line)


@cache
def _watcher(owner: int) -> int:
    """The pipe to it. A forked process has another `owner`, and so a watcher of its own."""
    theirs, ours = os.pipe()
    with os.fdopen(theirs, "rb") as listening:
        subprocess.run(
            ["/bin/sh", "-c", _WATCHER, f"backtrail watcher of {owner}"],
            stdin=listening,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
        )
    return ours


os.register_at_fork(after_in_child=_groups.clear)
