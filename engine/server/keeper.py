"""The process that starts a home's nats-server, and stops it when nobody uses it.

File locks alone tell which process is alive. The kernel frees them at any death or reboot, and a
copy of a home does not have them, so no state can go stale.

    USERS   shared, by each open `Server`
    KEEPER  exclusive, by this process
    STORE   exclusive, by nats-server itself: a second server cannot run on the store
    GATE    exclusive, by whoever is joining, starting or stopping: those never overlap

This file runs as a script, with the standard library alone, so that it starts fast and no file of
the user's can shadow a module. It runs in the server's folder and every path is relative, so the
server never reads the home's name, nor writes to a new home that has taken that name.
"""

import fcntl
import json
import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

USERS = "users.lock"
KEEPER = "keeper.lock"
GATE = "gate.lock"
STORE = "store"
CONFIG = "server.json"
LOG = "server.log"
PID = "server.pid"

LINGER_SECONDS = 3.0
STOP_SECONDS = 30.0
WATCH_SECONDS = 0.1
WAIT_SECONDS = 0.002
FULL_BYTES, ROOM_BYTES = 2 * 2**20, 4 * 2**20  # a message has up to 1 MiB


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    """Take a file lock without waiting, and return whether that succeeded."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_held(path: Path, *, by_anyone: bool = False) -> bool:
    """Tell whether `path` is locked exclusively, or at all (`by_anyone`, which needs GATE held)."""
    try:
        descriptor = os.open(path, os.O_RDWR if by_anyone else os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not try_lock(descriptor, fcntl.LOCK_EX if by_anyone else fcntl.LOCK_SH)
    finally:
        # Closing is not enough: a child that another thread forked meanwhile would keep the lock.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def open_private(path: Path) -> int:
    """Open or create a file that only this user can read, and return its descriptor."""
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def is_still_at(file: os.stat_result, path: Path) -> bool:
    """Tell whether `path` still names the same file."""
    try:
        return os.path.samestat(file, path.stat())
    except FileNotFoundError:
        return False


def write_config(folder: Path, config: dict[str, object]) -> None:
    """Replace the server's configuration file atomically."""
    draft = folder / f"{CONFIG}.new"
    draft.touch(0o600)
    draft.write_text(json.dumps(config, indent=2))
    draft.replace(folder / CONFIG)


def _start_server(binary: str) -> int:
    store = os.open(STORE, os.O_RDONLY)
    fcntl.flock(store, fcntl.LOCK_EX)
    os.set_inheritable(store, True)
    with suppress(FileNotFoundError):
        Path(LOG).replace(f"{LOG}.1")
    log = open_private(Path(LOG))
    pid = os.posix_spawn(
        binary,
        [binary, "--config", CONFIG, "--pid", PID],
        {},
        file_actions=[(os.POSIX_SPAWN_DUP2, log, 2)],
    )
    os.close(log)
    os.close(store)  # The server alone holds the lock now.
    return pid


def _record_port() -> None:
    """Wait for the server to listen, and pin its port so that a restart has the same address."""
    while is_held(Path(STORE)):
        if match := re.search(rb"client connections on [\d.]+:(\d+)\n", Path(LOG).read_bytes()):
            write_config(Path(), json.loads(Path(CONFIG).read_bytes()) | {"port": int(match[1])})
            return
        time.sleep(WAIT_SECONDS)


def _wait_for_end(gate: int, users: int) -> None:
    """Return when the server is dead, its home is deleted, or it is idle and we hold the gate.

    Also return when a disk that was full has room again, so that the users start a new server:
    on 2.15, a stream that has failed a write takes no more until then.
    """
    last_joined, last_used, was_full = 0, time.monotonic(), False
    while is_held(Path(STORE)) and is_still_at(os.fstat(users), Path(USERS)):
        disk = os.fstatvfs(users)
        free = disk.f_bavail * disk.f_frsize
        if was_full and free > ROOM_BYTES:
            return
        was_full |= free < FULL_BYTES
        if try_lock(gate):
            # Joining touches the file, so a use between two checks counts too.
            joined = os.fstat(users).st_mtime_ns
            if joined != last_joined or is_held(Path(USERS), by_anyone=True):
                last_joined, last_used = joined, time.monotonic()
            elif time.monotonic() - last_used > LINGER_SECONDS:
                return
            fcntl.flock(gate, fcntl.LOCK_UN)
        time.sleep(WATCH_SECONDS)


def _stop_server(pid: int, store: int) -> None:
    for request in (signal.SIGTERM, signal.SIGKILL):
        if try_lock(store, fcntl.LOCK_SH):
            return
        with suppress(ProcessLookupError):
            os.kill(pid, request)
        deadline = time.monotonic() + STOP_SECONDS
        while not try_lock(store, fcntl.LOCK_SH) and time.monotonic() < deadline:
            time.sleep(WAIT_SECONDS)


def _keep(binary: str, gate: int) -> None:
    """Run one server until it is idle. `gate` stays locked until the server is up or has failed."""
    os.umask(0o077)
    os.set_inheritable(gate, False)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the server.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    fcntl.flock(open_private(Path(KEEPER)), fcntl.LOCK_EX)
    users, store = open_private(Path(USERS)), os.open(STORE, os.O_RDONLY)
    # A server that outlived its keeper is taken over.
    pid = int(Path(PID).read_text()) if is_held(Path(STORE)) else _start_server(binary)
    try:
        _record_port()
        fcntl.flock(gate, fcntl.LOCK_UN)
        _wait_for_end(gate, users)
    finally:
        _stop_server(pid, store)


# The parent ends at once, so the starter has no child to wait for.
if __name__ == "__main__" and os.fork() == 0:
    _keep(sys.argv[1], int(sys.argv[2]))
